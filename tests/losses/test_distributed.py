from types import SimpleNamespace

import pytest
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel

from examples.new_loss import AlignAndSpread
from guess_solo.losses import whitening
from guess_solo.losses.batch import correlation_over_batches
from guess_solo.losses.reconstruction import algorithm_1_reconstruction_error
from guess_solo.losses.whitening import correlation_of as of
from tests.processes import on_two_ranks


def own_loss(z):
    method = SimpleNamespace(options=AlignAndSpread.Options())
    return sum(AlignAndSpread.loss(method, SimpleNamespace(projections=z)).values())


LOSSES = {
    "a users": lambda z, h, x, form: own_loss(z),
    "equation_1": lambda z, h, x, form: whitening.barlow_terms(*z, 0.1, of(*h), form).total(),
    "algorithm_1": lambda z, h, x, form: whitening.algorithm_1_terms(*z, 0.1, of(*h), form).total(),
    "guess_e": lambda z, h, x, form: whitening.guess_e_terms(*z, 0.1, of(h[0]), form).total(),
    "barlow": lambda z, h, x, form: whitening.barlow_terms(*z, 0.1, form=form).total(),
    "many_views": lambda z, h, x, form: whitening.many_view_terms(*z, *h, lamb=0.1).total(),
    "public": lambda z, h, x, form: whitening.pseudo_whitening_loss(*z, *h),
    "reconstruction": lambda z, h, x, form: algorithm_1_reconstruction_error(h[0], x[0]),
}
CASES = [(name, form) for name in LOSSES for form in ("nxn", "dxd")]


def measure(rows, wrap):
    """Each loss and its gradients, for a network without BatchNorm on some rows of one batch."""
    results = {}
    for name, form in CASES:
        torch.manual_seed(0)
        views = torch.randn(2, 12, 6, dtype=torch.float64)[:, rows]
        network = wrap(nn.Sequential(nn.Linear(6, 9), nn.Tanh(), nn.Linear(9, 12)).double())
        z, h = network(views).chunk(2, dim=2)
        loss = LOSSES[name](z, h, views, form)
        loss.backward()
        results[name, form] = [loss.detach(), *(p.grad for p in network.parameters())]
    results["target"] = correlation_over_batches([tuple(views)])
    return results


def on_one_of_two_ranks(folder):
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    rows = slice(6 * rank, 6 * rank + 6)
    torch.save(measure(rows, DistributedDataParallel), folder / f"{rank}.pt")
    dist.destroy_process_group()


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    on_two_ranks(on_one_of_two_ranks, folder)
    return [torch.load(folder / f"{rank}.pt") for rank in range(2)]


@pytest.mark.parametrize("case", [*CASES, "target"], ids=str)
def test_two_ranks_equal_one_with_the_whole_batch(ranks, case):
    expected = measure(slice(None), lambda network: network)[case]
    for result in ranks:
        torch.testing.assert_close(result[case], expected, rtol=1e-10, atol=1e-10)
