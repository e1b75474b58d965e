"""GUESS-E: pseudo-whitening of one view's auto-correlation, at nearly Barlow Twins' cost."""

from collections.abc import Mapping
from typing import Any, Literal

from torch import Tensor

from guess_solo.losses.whitening import guess_e_terms
from guess_solo.methods.base import Step
from guess_solo.methods.guess import PseudoWhiteningOptions
from guess_solo.methods.with_target import TargetMethod


class GuessE(TargetMethod):
    """One block of GUESS-E.

    Eq. 2 as printed asks for no invariance, since an auto-correlation's diagonal is always 1.
    The default is our repair of it, which takes the diagonal from both views.
    """

    class Options(PseudoWhiteningOptions):
        loss: Literal["repaired", "equation_2"] = "repaired"

    options: Options

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        self.target_views = 2 if self.target.learns else 1

    def loss(self, step: Step) -> Tensor:
        options, (x_a, x_b), (z_a, z_b) = self.options, step.views, step.projections
        t, reconstruction = self.target.correlation([x_a], bool(options.coupled))
        if self.target.learns:
            reconstruction = reconstruction + self.target.encode(x_b)[1]
        whitening = guess_e_terms(
            z_a, z_a if options.loss == "equation_2" else z_b, options.beta, t
        )
        self.note(whitening, reconstruction=reconstruction)
        return options.scale_loss * (whitening.total() + options.alpha * reconstruction)

    def autoencoder_settings(self) -> dict[str, Any]:
        return {"learns": not self.options.ae_frozen}
