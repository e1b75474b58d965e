"""Overrides for the faulty parts of solo-learn's baselines.

A `training_step` here skips the baseline's own, and starts from that of solo-learn's base class.
"""

import itertools
from typing import TYPE_CHECKING, Any

import solo
import torch
import torch.nn.functional as F
from omegaconf import DictConfig
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from guess_solo.errors import InputError
from guess_solo.host.discovery import IS_MAIN
from guess_solo.losses.batch import gather
from guess_solo.losses.whitening import barlow_terms

if TYPE_CHECKING:
    Mixin = Any
else:
    Mixin = object


class CommonLossName(Mixin):
    """Logs a baseline's loss under the name that our methods use, beside its own."""

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        loss = super().training_step(batch, batch_idx)
        self.log("train_ssl_loss", loss.detach() - self.probe_loss, on_epoch=True, sync_dist=True)
        return loss


class _Repair(Mixin):
    def _project(self, out: dict[str, Any]) -> list[Tensor]:
        """Each view's projection. Main's base step has made them, and the release's has not."""
        return out["z"] if IS_MAIN else [self.projector(features) for features in out["feats"]]

    def _finish_step(self, name: str, loss: Tensor, out: dict[str, Any]) -> Tensor:
        self.log(f"train_{name}_loss", loss, on_epoch=True, sync_dist=True)
        return loss + out["loss"]


class BarlowTwins(_Repair):
    """The same loss, in fp32 and over all ranks.

    solo-learn's standardises each rank's rows apart, and divides the gradient by their number.
    """

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        self.require_views()

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        out = super(solo.methods.BarlowTwins, self).training_step(batch, batch_idx)
        z_a, z_b = self._project(out)
        terms = barlow_terms(z_a, z_b, self.lamb)
        self.log_terms(invariance=terms.invariance, redundancy=terms.redundancy)
        return self._finish_step("barlow", self.scale_loss * terms.total(), out)


class ReleaseSimCLR(_Repair):
    """Takes its negatives from all ranks, as main does."""

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        out = super(solo.methods.SimCLR, self).training_step(batch, batch_idx)
        indices, _, labels = batch
        z = torch.cat([gather(view) for view in self._project(out)])
        owners = gather(labels if self.supervised else indices).repeat(self.num_crops)
        negatives = owners[:, None] != owners
        positives = (~negatives).fill_diagonal_(False)
        loss = solo.losses.simclr.manual_simclr_loss_func(z, positives, negatives, self.temperature)
        return self._finish_step("nce", loss, out)


class SwAV(_Repair):
    """Resumes with its queue, keeps one for each rank, and assigns in fp32.

    solo-learn saves the queue but creates it too late to load, and lets DDP overwrite it with the
    first rank's. Sinkhorn's exponentials of up to e^20 do not suit 16 bits.
    """

    queue: Tensor
    saved_queue: Tensor | None = None

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        self.saved_queue = checkpoint["state_dict"].pop("queue", None)

    def on_train_start(self) -> None:
        super().on_train_start()
        if self.saved_queue is not None and self.saved_queue.shape == self.queue.shape:
            self.queue.copy_(self.saved_queue)
        if isinstance(self.trainer.model, DistributedDataParallel):
            self.trainer.model.parameters_to_ignore.add("queue")

    def get_assignments(self, preds: list[Tensor]) -> list[Tensor]:
        with torch.autocast(preds[0].device.type, enabled=False):
            return super().get_assignments([scores.float() for scores in preds])


class ReleaseSwAV(SwAV):
    """Keeps its prototypes at unit length and takes small crops, as main does."""

    def __init__(self, cfg: DictConfig) -> None:
        super().__init__(cfg)
        self.prototypes.weight_g.requires_grad_(False).fill_(1)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        out = super(solo.methods.SwAV, self).training_step(batch, batch_idx)
        z = [F.normalize(view) for view in self._project(out)]
        scores = [self.prototypes(view) for view in z]
        codes = self.get_assignments(scores[: self.num_large_crops])
        losses = [
            F.cross_entropy(score / self.temperature, code)
            for (i, code), (j, score) in itertools.product(enumerate(codes), enumerate(scores))
            if i != j
        ]
        if self.queue_size > 0:
            newest = torch.stack(z[: self.num_large_crops]).detach()
            self.queue = torch.cat([newest, self.queue], dim=1)[:, : self.queue.shape[1]]
        return self._finish_step("swav", torch.stack(losses).mean(), out)


class WMSE(_Repair):
    """Trains through every view, and whitens in fp32.

    solo-learn's detaches the second view of each pair, and its release needs `torch.cholesky`.
    """

    def __init__(self, cfg: DictConfig) -> None:
        size, kwargs = cfg.optimizer.batch_size, cfg.method_kwargs
        if size % kwargs.whitening_size or kwargs.whitening_size <= kwargs.proj_output_dim:
            raise InputError(
                "method_kwargs.whitening_size must divide optimizer.batch_size "
                "and exceed method_kwargs.proj_output_dim."
            )
        super().__init__(cfg)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        out = super(solo.methods.WMSE, self).training_step(batch, batch_idx)
        views = torch.stack(self._project(out)).float()
        losses = []
        with torch.autocast(views.device.type, enabled=False):
            for _ in range(self.whitening_iters):
                groups = torch.randperm(self.batch_size, device=views.device)
                groups = groups.view(-1, self.whitening_size)
                z = _whiten(views[:, groups], self.whitening.eps).flatten(1, 2)
                pairs = itertools.combinations(z, 2)
                losses += [solo.losses.wmse_loss_func(*pair, simplified=False) for pair in pairs]
        return self._finish_step("wmse", torch.stack(losses).mean(), out)


def _whiten(groups: Tensor, shrinkage: float) -> Tensor:
    """Cholesky whitening of each N x D matrix in a batch of them."""
    centred = groups - groups.mean(dim=-2, keepdim=True)
    covariance = centred.mT @ centred / (groups.shape[-2] - 1)
    identity = torch.eye(groups.shape[-1], device=groups.device)
    factor = torch.linalg.cholesky(torch.lerp(covariance, identity, shrinkage))
    return torch.linalg.solve_triangular(factor, centred.mT, upper=False).mT


REPAIRS: dict[str, type] = {"barlow_twins": BarlowTwins, "swav": SwAV, "wmse": WMSE}
if not IS_MAIN:
    REPAIRS |= {"simclr": ReleaseSimCLR, "swav": ReleaseSwAV}
