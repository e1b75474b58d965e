import copy

import torch
import torch.distributed as dist
from torch import nn

from guess_solo.models.synced_norm import with_synced_norms
from tests.helpers import Waits
from tests.processes import on_two_ranks

SHARES = [slice(0, 3), slice(3, 8)]


def compare_with_one_rank(shape, dtype, settings, tolerance, is_compiled=False):
    torch.manual_seed(0)
    whole = (nn.BatchNorm2d if len(shape) > 1 else nn.BatchNorm1d)(shape[0], **settings)
    for parameter in whole.parameters():
        nn.init.normal_(parameter)
    synced, share = with_synced_norms(copy.deepcopy(whole)), SHARES[dist.get_rank()]
    call = torch.compile(synced, fullgraph=True, backend="aot_eager") if is_compiled else synced

    for _ in range(2):
        values, gradient = (3 * torch.randn(2, 8, *shape) + 1).to(dtype).unbind()
        if len(shape) > 1:
            values = values.contiguous(memory_format=torch.channels_last)
        all_rows, own_rows = values.float().clone().requires_grad_(), values[share].requires_grad_()
        expected = whole(all_rows)
        expected.backward(gradient.float())
        if is_compiled:
            (found := call(own_rows)).backward(gradient[share])
        else:
            with Waits() as waits:
                (found := call(own_rows)).backward(gradient[share])
            assert not waits.seen
        assert found.dtype == own_rows.grad.dtype == dtype
        close = {"rtol": tolerance, "atol": tolerance}
        torch.testing.assert_close(found.float(), expected[share], **close)
        torch.testing.assert_close(own_rows.grad.float(), all_rows.grad[share], **close)

    torch.testing.assert_close(synced.state_dict(), whole.state_dict())
    for ours, theirs in zip(synced.parameters(), whole.parameters(), strict=True):
        dist.all_reduce(ours.grad)
        torch.testing.assert_close(ours.grad, theirs.grad, rtol=tolerance, atol=10 * tolerance)


def compare_all(rank=-1, device="cpu", meeting="env://"):
    dist.init_process_group("gloo", meeting, rank=rank, world_size=2)
    torch.set_default_device(device)
    # On a GPU, gloo crashes in the kind of all_gather that a compiled graph uses.
    for is_compiled in (False, True) if device == "cpu" else (False,):
        compare_with_one_rank((4, 5, 3), torch.float32, {}, 1e-5, is_compiled)
        compare_with_one_rank((4, 5, 3), torch.bfloat16, {}, 0.02, is_compiled)
        compare_with_one_rank((6,), torch.float32, {"affine": False}, 1e-5, is_compiled)
        compare_with_one_rank((6,), torch.float32, {"momentum": None}, 1e-5, is_compiled)


def test_two_ranks_with_unequal_shares_normalise_as_one_and_never_wait():
    on_two_ranks(compare_all)
