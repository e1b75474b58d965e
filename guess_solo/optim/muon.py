"""Muon (Jordan and others, 2024) for convolutions, and AdamW for all other weights."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

QUINTIC = (3.4445, -4.775, 2.0315)
ROUNDS = 3


class Muon(torch.optim.AdamW):
    """A step changes a convolution by `conv_factor` times the rate, as a share of its norm.

    torch's takes no convolutions. It and timm's work in bf16, which many CPUs only emulate.
    """

    def __init__(
        self, groups: Any, conv_factor: float = 15, momentum: float = 0.9, **settings: Any
    ) -> None:
        if settings.get("fused"):
            raise ValueError("it cannot be fused.")
        super().__init__(groups, **settings)
        self.conv_factor, self.momentum = conv_factor, momentum

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = closure() if closure else None
        for group in self.param_groups:
            for weight in group["params"]:
                if weight.ndim == 4 and weight.grad is not None:
                    self._move(weight, weight.grad, self.conv_factor * group["lr"])
                    weight.grad = None  # AdamW leaves it alone.
        super().step()
        return loss

    @torch.no_grad()
    def _move(self, weight: Tensor, gradient: Tensor, share: float) -> None:
        if not (state := self.state[weight]):  # AdamW reads every state's step when it is loaded.
            state.update(step=torch.zeros(()), velocity=torch.zeros_like(weight))
        velocity = state["velocity"].mul_(self.momentum).add_(gradient)
        direction = orthogonalised((gradient + self.momentum * velocity).flatten(1))
        length = share * weight.norm().clamp(min=0.1)
        weight.sub_((length * _of_norm_one(direction)).reshape(weight.shape))


def orthogonalised(matrix: Tensor) -> Tensor:
    """The matrix with its singular values brought near one, by Newton-Schulz rounds."""
    if matrix.shape[0] > matrix.shape[1]:
        return orthogonalised(matrix.T).T
    matrix, (a, b, c) = _of_norm_one(matrix), QUINTIC
    for _ in range(ROUNDS):
        gram = matrix @ matrix.T
        matrix = a * matrix + (b * gram + c * gram @ gram) @ matrix
    return matrix


def _of_norm_one(matrix: Tensor) -> Tensor:
    return matrix / matrix.norm().clamp(min=1e-12)
