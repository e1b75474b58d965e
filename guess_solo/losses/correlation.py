"""Correlation matrices kept as two factors, so that D x D need not be built."""

from typing import Any, Literal, NamedTuple

import torch
from torch import Tensor

Form = Literal["auto", "nxn", "dxd"]


class _Gram(torch.autograd.Function):
    """`x xᵀ`, with one product in the backward pass where autograd would take two."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        ctx.save_for_backward(x)
        return x @ x.T

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        [x] = ctx.saved_tensors
        return (grad + grad.T) @ x


def _row_products(x: Tensor, y: Tensor) -> Tensor:
    return _Gram.apply(x) if x is y else x @ y.T


class Correlation(NamedTuple):
    """The D x D matrix `leftᵀ right / N` of two standardised N x D matrices."""

    left: Tensor
    right: Tensor

    def matrix(self) -> Tensor:
        return self.left.T @ (self.right / len(self.right))

    def diagonal(self) -> Tensor:
        return (self.left * self.right).mean(dim=0)

    def detach(self) -> "Correlation":
        return Correlation(self.left.detach(), self.right.detach())

    def inner(self, other: "Correlation | Tensor") -> Tensor:
        """The Frobenius inner product with another matrix, by `⟨aᵀb, pᵀq⟩ = ⟨apᵀ, bqᵀ⟩`."""
        n = len(self.left)
        if isinstance(other, Tensor):
            return ((self.left @ other) * self.right).sum() / n
        left = _row_products(self.left, other.left)
        is_symmetric = self.left is self.right and other.left is other.right
        right = left if is_symmetric else _row_products(self.right, other.right)
        return (left * right).sum() / n**2


Matrix = Correlation | Tensor | None
"""A D x D matrix, of which None is zero."""


def cheaper_form(n: int, d: int, target: Matrix) -> Form:
    """Pick the form with fewer multiplications in a forward and backward pass."""
    if target is None:
        nxn, dxd = 4 * n, 3 * d
    elif isinstance(target, Correlation):
        nxn, dxd = (5 if target.left is target.right else 10) * n, 4 * d
    else:
        nxn, dxd = 4 * n + 2 * d, 3 * d
    return "nxn" if nxn <= dxd else "dxd"


def off_diagonal_error(c: Correlation, target: Matrix, form: Form = "auto") -> Tensor:
    """`Σ_{i≠j} (C_ij − T_ij)²`, where a target of None is zero. Both forms are exact."""
    if form == "auto":
        form = cheaper_form(len(c.left), c.left.shape[1], target)
    return {"nxn": _through_nxn, "dxd": _through_dxd}[form](c, target)


def _through_dxd(c: Correlation, target: Matrix) -> Tensor:
    error = c.matrix()
    if target is not None:
        error = error - (target if isinstance(target, Tensor) else target.matrix())
    return error.fill_diagonal_(0).square().sum()


def _through_nxn(c: Correlation, target: Matrix) -> Tensor:
    total, diagonal = c.inner(c), c.diagonal()
    if target is not None:
        total = total - 2 * c.inner(target) + _squared_norm(target)
        diagonal = diagonal - target.diagonal()
    return total - diagonal.square().sum()


def _squared_norm(matrix: Correlation | Tensor) -> Tensor:
    return matrix.square().sum() if isinstance(matrix, Tensor) else matrix.inner(matrix)


def off_diagonal_rms(target: Correlation | Tensor) -> Tensor:
    norm, diagonal = _squared_norm(target), target.diagonal()
    entries = max(1, len(diagonal) * (len(diagonal) - 1))
    return ((norm - diagonal.square().sum()).clamp(min=0) / entries).sqrt()


def invariance_error(c: Correlation) -> Tensor:
    """`Σ_i (1 − C_ii)²`."""
    return torch.square(1 - c.diagonal()).sum()
