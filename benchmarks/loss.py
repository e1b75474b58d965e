"""A loss's forward and backward pass, in fp32."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
from lightly.loss import BarlowTwinsLoss
from torch import Tensor

from benchmarks.peers import solo_loss
from benchmarks.race import Race, Ratio, Trial, timed
from benchmarks.workload import device
from guess_solo.losses import barlow_twins_loss, pseudo_whitening_loss

LOSSES: dict[str, Callable[..., Tensor]] = {
    "Eq. 1": pseudo_whitening_loss,
    "our Barlow Twins": lambda z_a, z_b, *_: barlow_twins_loss(z_a, z_b),
    "solo-learn": lambda z_a, z_b, *_: solo_loss(z_a, z_b, scale_loss=1),
    "lightly": lambda z_a, z_b, *_: BarlowTwinsLoss()(z_a, z_b),
}
TARGETS = {(256, 2048): 10, (256, 8192): 40, (1024, 1024): 1, (1024, 2048): 1}


def races() -> Iterator[Race]:
    for (n, d), target in TARGETS.items():
        yield Race(
            f"Loss, N = {n}, D = {d}",
            {name: partial(passes, name, n, d) for name in LOSSES},
            [
                Ratio(("solo-learn",), "Eq. 1", at_least=target),
                Ratio(("lightly",), "Eq. 1", at_least=1 if n == 256 else None),
            ],
        )


def passes(name: str, n: int, d: int) -> Trial:
    z_a, z_b, h_a, h_b = (torch.randn(n, d, device=device()) for _ in range(4))
    z = (z_a.requires_grad_(), z_b.requires_grad_())
    repeats = 100 if z_a.is_cuda else 1 if d > 2048 else 10
    return timed(lambda: torch.autograd.grad(LOSSES[name](*z, h_a, h_b), z), repeats)
