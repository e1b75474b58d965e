"""Statistics over the whole batch, wherever its rows are."""

import functools
from collections.abc import Callable, Iterable
from typing import Any, ParamSpec, TypeVar

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor

from guess_solo.errors import InputError

EPS = 1e-5
WHITENING_FLOOR = 1e-4
"""Added to each direction's variance, as a share of their mean, so that none is blown up."""

P = ParamSpec("P")
R = TypeVar("R")


def world_size() -> int:
    return dist.get_world_size() if dist.is_available() and dist.is_initialized() else 1


class _Gather(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        rows = rows.contiguous()
        parts = [torch.empty_like(rows) for _ in range(world_size())]
        dist.all_gather(parts, rows)
        return torch.cat(parts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        # Every rank holds the same loss, so the sum of their gradients needs no communication.
        return grad.chunk(world_size())[dist.get_rank()] * world_size()


def gather(rows: Tensor) -> Tensor:
    """Concatenate all ranks' equally many rows, for a loss that every rank then computes alike.

    Once DDP has averaged them, the gradients are those of one rank holding the whole batch.
    """
    return _Gather.apply(rows) if world_size() > 1 else rows


def at_least_fp32(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


def outside_autocast(loss: Callable[P, R]) -> Callable[P, R]:
    @functools.wraps(loss)
    def wrapped(*args: P.args, **kwargs: P.kwargs) -> R:
        device = next(arg.device for arg in args if isinstance(arg, Tensor))
        with torch.autocast(device.type, enabled=False):
            return loss(*args, **kwargs)

    return wrapped


def standardise(x: Tensor) -> Tensor:
    """Gather N x D rows and give each column mean 0 and (biased) variance 1, in fp32 or more."""
    x = gather(at_least_fp32(x))
    if len(x) < 2:
        raise InputError(f"Correlations need a batch of at least 2 images, but got {len(x)}.")
    # The shift keeps a constant column at exactly 0, however large its value.
    return F.batch_norm(x - x[:1].detach(), None, None, training=True, eps=EPS)


@outside_autocast
def whiten(*views: Tensor) -> list[Tensor]:
    """Map each N x D matrix by the one ZCA transform that decorrelates all their rows together.

    The transform is that of all ranks' rows, and no gradient passes through it.
    """
    rows = torch.cat([gather(at_least_fp32(view.detach())) for view in views])
    mean = rows.mean(dim=0)
    centred = rows - mean
    variances, axes = torch.linalg.eigh(centred.T @ centred / (len(rows) - 1))
    variances = variances.clamp(min=0) + WHITENING_FLOOR * variances.mean() + EPS**2
    transform = axes * variances.rsqrt() @ axes.T
    return [(view - mean) @ transform for view in views]


@torch.no_grad()
def correlation_over_batches(pairs: Iterable[tuple[Tensor, Tensor]]) -> Tensor:
    """`corr(a, b)` as if all ranks' batches were one, from running sums in fp64 on the CPU."""
    count, products, sums, squares = 0, torch.zeros(()), torch.zeros(()), torch.zeros(())
    for pair in pairs:
        both = torch.stack([gather(rows).cpu().double() for rows in pair])
        count += both.shape[1]
        products = products + both[0].T @ both[1]
        sums = sums + both.sum(dim=1)
        squares = squares + both.square().sum(dim=1)
    means = sums / count
    deviations = (squares / count - means.square() + EPS).sqrt()
    return (products / count - torch.outer(*means)) / torch.outer(*deviations)
