"""Overrides for the faulty parts of solo-learn's baselines."""

from typing import TYPE_CHECKING, Any

import solo
from torch import Tensor

from guess_solo.host.discovery import IS_MAIN
from guess_solo.losses import barlow_twins_loss

if TYPE_CHECKING:
    Mixin = Any
else:
    Mixin = object


class BarlowTwinsRepair(Mixin):
    """The same loss, in fp32 and over all ranks.

    solo-learn's standardises each rank's rows apart, and divides the gradient by their number.
    """

    def training_step(self, batch: Any, batch_idx: int) -> Tensor:
        out = super(solo.methods.BarlowTwins, self).training_step(batch, batch_idx)
        z_a, z_b = out["z"] if IS_MAIN else map(self.projector, out["feats"])
        loss = self.scale_loss * barlow_twins_loss(z_a, z_b, self.lamb)
        self.log("train_barlow_loss", loss, on_epoch=True, sync_dist=True)
        return loss + out["loss"]


REPAIRS: dict[str, type] = {"barlow_twins": BarlowTwinsRepair}
