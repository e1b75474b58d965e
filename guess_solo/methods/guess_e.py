"""GUESS-E: pseudo-whitening of one view's auto-correlation, at nearly Barlow Twins' cost."""

from torch import Tensor

from guess_solo.losses.whitening import guess_e_terms
from guess_solo.methods.autoencoding import AutoencoderMethod
from guess_solo.methods.base import Loss
from guess_solo.methods.options import GuessEOptions


class GuessE(AutoencoderMethod):
    """One block of GUESS-E.

    Eq. 2 as printed asks for no invariance, since an auto-correlation's diagonal is always 1.
    The default is our repair of it, which takes the diagonal from both views.
    """

    options_class = GuessEOptions
    options: GuessEOptions

    @property
    def is_ae_frozen(self) -> bool:
        return bool(self.options.ae_frozen)

    def self_supervised_loss(self, x_a: Tensor, x_b: Tensor, z_a: Tensor, z_b: Tensor) -> Loss:
        h_a, reconstruction = self.autoencode(x_a)
        if not self.is_ae_frozen:
            reconstruction = reconstruction + self.autoencode(x_b)[1]
        if not self.options.coupled:
            h_a = h_a.detach()

        partner = z_a if self.options.loss == "equation_2" else z_b
        whitening = guess_e_terms(z_a, partner, h_a, self.options.beta)
        total = whitening.total() + self.options.alpha * reconstruction
        return Loss(total, whitening, reconstruction)
