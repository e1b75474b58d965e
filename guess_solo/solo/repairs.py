"""Overrides for the faulty parts of solo-learn's baselines.

A `training_step` here skips the baseline's own, and starts from that of solo-learn's base class.
"""

import itertools
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, ClassVar

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn.parallel import DistributedDataParallel

from guess_solo.errors import InputError
from guess_solo.losses.batch import gather
from guess_solo.losses.whitening import barlow_terms
from guess_solo.solo.any_lightning import seed_epoch
from guess_solo.solo.discovery import IS_MAIN, solo
from guess_solo.solo.lightning import pl
from guess_solo.solo.module import SoloConfig

if TYPE_CHECKING:
    Mixin = Any
else:
    Mixin = object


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

    min_views, max_views, takes_small_views = 2, 2, False
    has_protocol_projector = True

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
        # Its `manual_simclr_loss_func`, less the selection of rows, which waits for the device.
        logits = F.normalize(z) @ F.normalize(z).T / self.temperature
        rivals = logits.masked_fill(~negatives, torch.finfo(logits.dtype).min)
        errors = F.softplus(rivals.logsumexp(dim=1, keepdim=True) - logits)
        loss = ((errors * positives).sum(dim=1) / positives.sum(dim=1).clamp(min=1)).mean()
        return self._finish_step("nce", loss, out)


class _LateBuffers(_Repair):
    """Resumes with the buffers that `on_train_start` creates, and keeps them for each rank.

    solo-learn saves them but creates them too late to load, and lets DDP overwrite them with the
    first rank's.
    """

    late_buffers: ClassVar[tuple[str, ...]]
    saved_buffers: Mapping[str, Tensor] = {}

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        weights = checkpoint["state_dict"]
        self.saved_buffers = {k: weights.pop(k) for k in self.late_buffers if k in weights}

    def on_train_start(self) -> None:
        super().on_train_start()
        for name, saved in self.saved_buffers.items():
            if saved.shape == getattr(self, name).shape:
                getattr(self, name).copy_(saved)
        if isinstance(self.trainer.model, DistributedDataParallel):
            self.trainer.model.parameters_to_ignore.update(self.late_buffers)


class DeepClusterV2(_LateBuffers):
    """Has a loss of 0 in its first epoch, in which no image has a cluster yet, and not 0 / 0."""

    late_buffers = ("local_memory_index", "local_memory_embeddings")

    def forward(self, images: Tensor) -> dict[str, Any]:
        """With the prototypes' scores in a list, since sets of unequal sizes cannot be stacked."""
        out = super(solo.methods.DeepClusterV2, self).forward(images)
        z = F.normalize(self.projector(out["feats"]))
        return out | {"z": z, "p": [prototypes(z) for prototypes in self.prototypes]}

    def on_train_start(self) -> None:
        super().on_train_start()
        if (clusters := max(self.num_prototypes)) > (images := len(self.local_memory_index)):
            raise InputError(
                f"method_kwargs.num_prototypes asks for {clusters} clusters, but an epoch has "
                f"only {images} images on a device."
            )

    def on_train_epoch_start(self) -> None:
        seed_epoch(self.trainer, self.cfg.seed, self.current_epoch)  # For k-means' first centres.
        super().on_train_epoch_start()
        self.assignments: Tensor = self.assignments.to(self.device)

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        out = super(solo.methods.DeepClusterV2, self).training_step(batch, batch_idx)
        z = [F.normalize(view) for view in self._project(out)[: self.num_large_crops]]
        self.update_memory_banks(batch[0], z, batch_idx)
        losses = []
        for prototypes, clusters in zip(
            self.prototypes, self.assignments[:, batch[0]], strict=True
        ):
            scores, wanted = prototypes(torch.cat(z)) / self.temperature, clusters.repeat(len(z))
            total = F.cross_entropy(scores, wanted, ignore_index=-1, reduction="sum")
            losses.append(total / (wanted >= 0).sum().clamp(min=1))
        return self._finish_step("deepcluster", torch.stack(losses).mean(), out)


class ReleaseDINO(_Repair):
    """Its own way to clip gradients has the name of a hook that Lightning has since gained."""

    def configure_gradient_clipping(self, optimizer: Any, *args: Any, **kwargs: Any) -> None:
        pl.LightningModule.clip_gradients(self, optimizer, *args, **kwargs)


class SwAV(_LateBuffers):
    """Assigns in fp32: Sinkhorn's exponentials of up to e^20 do not suit 16 bits."""

    late_buffers = ("queue",)
    queue: Tensor

    def get_assignments(self, preds: list[Tensor]) -> list[Tensor]:
        with torch.autocast(preds[0].device.type, enabled=False):
            return super().get_assignments([scores.float() for scores in preds])


class ReleaseSwAV(SwAV):
    """Keeps its prototypes at unit length and takes small crops, as main does."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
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

    def start(self, cfg: SoloConfig) -> None:
        size, kwargs = cfg.optimizer.batch_size, cfg.method_kwargs
        if size % kwargs.whitening_size or kwargs.whitening_size <= kwargs.proj_output_dim:
            raise InputError(
                "method_kwargs.whitening_size must divide optimizer.batch_size "
                "and exceed method_kwargs.proj_output_dim."
            )
        super().start(cfg)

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


REPAIRS: dict[str, type] = {
    kind.__name__: kind for kind in (BarlowTwins, DeepClusterV2, SwAV, WMSE)
}
"""The repairs, by the name of solo-learn's class."""
if not IS_MAIN:
    REPAIRS |= {"DINO": ReleaseDINO, "SimCLR": ReleaseSimCLR, "SwAV": ReleaseSwAV}
