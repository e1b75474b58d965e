"""The correlation losses of GUESS, GUESS-E and Barlow Twins.

Inputs are raw N x D matrices. Each loss is computed in fp32 (fp64 for fp64 inputs) whatever
autocast says. Under `torch.distributed` it covers the rows of all ranks, which must all call it,
with equally many rows.
"""

import functools
import itertools
from typing import NamedTuple

import torch
from torch import Tensor

from guess_solo.errors import InputError
from guess_solo.losses.batch import outside_autocast, standardise
from guess_solo.losses.correlation import (
    Correlation,
    Form,
    Matrix,
    invariance_error,
    off_diagonal_error,
)


class Terms(NamedTuple):
    """The two sums of a correlation loss, the second already weighted, and what it compares."""

    invariance: Tensor
    redundancy: Tensor
    c: Correlation
    target: Matrix

    def total(self) -> Tensor:
        return self.invariance + self.redundancy


def pseudo_whitening_loss(
    z_a: Tensor, z_b: Tensor, h_a: Tensor, h_b: Tensor, beta: float = 0.01
) -> Tensor:
    """GUESS's L_w (Eq. 1): the projections' correlations are drawn to the latents'.

    Args:
        z_a: N x D projections of one view.
        z_b: Those of the other view.
        h_a: N x D latents of view a, from an autoencoder. No gradient reaches them.
        h_b: Those of view b.
        beta: The weight of the off-diagonal term.

    Returns:
        The loss, as a scalar.
    """
    z_a, z_b, h_a, h_b = _alike(z_a, z_b, h_a.detach(), h_b.detach())
    return barlow_terms(z_a, z_b, beta, correlation_of(h_a, h_b)).total()


def efficient_pseudo_whitening_loss(
    z_a: Tensor, z_b: Tensor, h_a: Tensor, beta: float = 0.01
) -> Tensor:
    """GUESS-E's loss: invariance across views, and view a's auto-correlation drawn to `h_a`'s.

    Args:
        z_a: N x D projections of one view.
        z_b: Those of the other view.
        h_a: N x D latents of view a, from an autoencoder. No gradient reaches them.
        beta: The weight of the off-diagonal term.

    Returns:
        The loss, as a scalar.
    """
    z_a, z_b, h_a = _alike(z_a, z_b, h_a.detach())
    return guess_e_terms(z_a, z_b, beta, correlation_of(h_a)).total()


def barlow_twins_loss(
    z_a: Tensor, z_b: Tensor, lamb: float = 0.005, target: Tensor | None = None
) -> Tensor:
    """Barlow Twins' loss.

    Args:
        z_a: N x D projections of one view.
        z_b: Those of the other view.
        lamb: The weight of the off-diagonal term.
        target: A D x D matrix that the off-diagonal is drawn to, in place of zero.

    Returns:
        The loss, as a scalar.
    """
    return barlow_terms(z_a, z_b, lamb, target).total()


def _alike(*inputs: Tensor) -> list[Tensor]:
    shapes = [tuple(x.shape) for x in inputs]
    if len(set(shapes)) > 1 or len(shapes[0]) != 2:
        raise InputError(f"Expected N x D matrices of one shape, but got {shapes}.")
    dtype = functools.reduce(torch.promote_types, (x.dtype for x in inputs))
    return [x.to(dtype) for x in inputs]


def _standardise_all(*inputs: Tensor) -> list[Tensor]:
    return [standardise(x) for x in _alike(*inputs)]


@outside_autocast
def correlation_of(*latents: Tensor) -> Correlation:
    """The correlation between two N x D matrices, or of one with itself."""
    columns = _standardise_all(*latents)
    return Correlation(columns[0], columns[-1])


def _fitted(target: Matrix, z: Tensor) -> Matrix:
    d = z.shape[1]
    if not isinstance(target, Tensor):
        return target
    if target.shape != (d, d):
        raise InputError(f"Expected a {d} x {d} target, but got {tuple(target.shape)}.")
    return target.to(z.dtype)


@outside_autocast
def algorithm_1_terms(
    z_a: Tensor, z_b: Tensor, beta: float, target: Correlation | Tensor, form: Form = "auto"
) -> Terms:
    """Algorithm 1: β shrinks the target, and the off-diagonal error has weight 1."""
    if isinstance(target, Tensor):
        return barlow_terms(z_a, z_b, 1, beta * target, form)
    return barlow_terms(z_a, z_b, 1, Correlation(beta * target.left, target.right), form)


@outside_autocast
def guess_e_terms(
    z_a: Tensor, z_b: Tensor, beta: float, target: Matrix, form: Form = "auto"
) -> Terms:
    """Eq. 2 with a diagonal from two views. With `z_b = z_a` it is Eq. 2 to the letter."""
    a, b = _standardise_all(z_a, z_b)
    c, t = Correlation(a, a), _fitted(target, a)
    redundancy = off_diagonal_error(c, t, form)
    return Terms(invariance_error(Correlation(a, b)), beta * redundancy, c, t)


@outside_autocast
def barlow_terms(
    z_a: Tensor, z_b: Tensor, lamb: float, target: Matrix = None, form: Form = "auto"
) -> Terms:
    """Eq. 4. Given a fixed target it is Eq. 5, and given the latents' correlation Eq. 1."""
    a, b = _standardise_all(z_a, z_b)
    c, t = Correlation(a, b), _fitted(target, a)
    return Terms(invariance_error(c), lamb * off_diagonal_error(c, t, form), c, t)


@outside_autocast
def many_view_terms(*projections: Tensor, lamb: float) -> Terms:
    """Barlow Twins' invariance over all pairs of views, and one auto-correlation of all rows."""
    views = _standardise_all(*projections)
    pairs = [Correlation(a, b) for a, b in itertools.combinations(views, 2)]
    invariance = torch.stack([invariance_error(pair) for pair in pairs]).mean()
    rows = torch.cat(views)
    c = Correlation(rows, rows)
    return Terms(invariance, lamb * off_diagonal_error(c, None), c, None)
