"""BatchNorm over the images of all ranks, which never waits for the device and can be compiled.

torch's `SyncBatchNorm` waits in every layer, to leave out ranks that have no images.
"""

from typing import Any

import torch
import torch.distributed as dist
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm

from guess_solo.losses.batch import at_least_fp32, gather, world_size


class SyncedBatchNorm(_BatchNorm):
    """Takes over a BatchNorm's tensors, and any dropout and activation that timm has put in it."""

    def __init__(self, layer: _BatchNorm) -> None:
        settings = layer.eps, layer.momentum, layer.affine, layer.track_running_stats
        super().__init__(layer.num_features, *settings)
        for name in ("weight", "bias", "running_mean", "running_var", "num_batches_tracked"):
            setattr(self, name, getattr(layer, name))
        for name, child in layer.named_children():
            self.add_module(name, child)
        self.training = layer.training

    def _check_input_dim(self, values: Tensor) -> None:
        """It takes any number of dimensions after the channels."""

    def forward(self, values: Tensor) -> Tensor:
        is_shared = self.training and world_size() > 1
        values = self._over_all_ranks(values) if is_shared else super().forward(values)
        for child in self.children():
            values = child(values)
        return values

    def _over_all_ranks(self, values: Tensor) -> Tensor:
        with torch.no_grad():
            mean, variance, count = _moments_of_all_ranks(values.detach())
            if self.track_running_stats:
                self._track(mean, variance * count / (count - 1))
        weight = torch.ones_like(mean) if self.weight is None else self.weight
        bias = torch.zeros_like(mean) if self.bias is None else self.bias
        return _Normalise.apply(values, weight, bias, mean, variance, count, self.eps)

    def _track(self: Any, mean: Tensor, unbiased_variance: Tensor) -> None:
        self.num_batches_tracked.add_(1)
        momentum = 1 / self.num_batches_tracked if self.momentum is None else self.momentum
        self.running_mean.lerp_(mean, momentum)
        self.running_var.lerp_(unbiased_variance, momentum)


def with_synced_norms(module: nn.Module) -> nn.Module:
    """The module with each of its BatchNorms replaced, in place."""
    if isinstance(module, _BatchNorm):
        return module if isinstance(module, SyncedBatchNorm) else SyncedBatchNorm(module)
    for name, child in module.named_children():
        module.add_module(name, with_synced_norms(child))
    return module


def _moments_of_all_ranks(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Each channel's mean and biased variance, and the number of values in a channel."""
    mean, variance = _moments(values)
    count = torch.full_like(mean, values.numel() // len(mean))
    means, variances, counts = gather(torch.stack([mean, variance, count])[None]).unbind(dim=1)
    count = counts.sum(dim=0)
    mean = (counts * means).sum(dim=0) / count
    variance = (counts * (variances + (means - mean).square())).sum(dim=0) / count
    return mean, variance, count


def _moments(values: Tensor) -> tuple[Tensor, Tensor]:
    if torch.compiler.is_compiling():
        dimensions = [0, *range(2, values.ndim)]
        variance, mean = torch.var_mean(at_least_fp32(values), dimensions, correction=0)
        return mean, variance
    # This kernel needs no copy in fp32, but cannot be compiled. The buffers only set its type.
    buffers = at_least_fp32(values.new_zeros(2, values.shape[1]))
    return torch.batch_norm_update_stats(values, buffers[0], buffers[1], 0.0)


class _Normalise(torch.autograd.Function):
    """BatchNorm with given moments, whose gradient counts them as those of all ranks' values."""

    @staticmethod
    def forward(
        ctx: Any,
        values: Tensor,
        weight: Tensor,
        bias: Tensor,
        mean: Tensor,
        variance: Tensor,
        count: Tensor,
        eps: float,
    ) -> Tensor:
        ctx.save_for_backward(values, weight, mean, variance, count)
        ctx.eps = eps
        return F.batch_norm(values, mean, variance, weight, bias, eps=eps)

    @staticmethod
    def backward(ctx: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        values, weight, mean, variance, count = ctx.saved_tensors
        inverse_std = (variance + ctx.eps).rsqrt()
        _, of_weight, of_bias = torch.ops.aten.native_batch_norm_backward(
            gradient,
            values,
            weight,
            None,
            None,
            mean,
            inverse_std,
            True,
            ctx.eps,
            [False, True, True],
        )
        # DDP averages those two later. The values' gradient needs their sums over the ranks now.
        sums = torch.stack([of_weight, of_bias])
        dist.all_reduce(sums)
        scale = weight * inverse_std
        slope, shift = (-scale * sums / count).unbind()
        of_values = F.batch_norm(values, mean, variance, slope, shift, eps=ctx.eps)
        of_values.addcmul_(gradient, scale.view(-1, *[1] * (values.ndim - 2)))
        return of_values, of_weight, of_bias, None, None, None, None
