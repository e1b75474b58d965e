"""GUESS: Barlow Twins' cross-correlation, drawn to that of an autoencoder's latents."""

from torch import Tensor

from guess_solo.losses.batch import world_size
from guess_solo.losses.reconstruction import algorithm_1_reconstruction_error
from guess_solo.losses.whitening import algorithm_1_terms, guess_terms
from guess_solo.methods.autoencoding import AutoencoderMethod
from guess_solo.methods.base import Loss
from guess_solo.methods.options import GuessOptions


class Guess(AutoencoderMethod):
    """One block of GUESS (Mohamadi, Doretto and Adjeroh), by Eq. 1 or by Algorithm 1."""

    options_class = GuessOptions
    options: GuessOptions

    @property
    def is_ae_frozen(self) -> bool:
        return bool(self.options.ae_frozen)

    @property
    def ae_copies(self) -> int:
        return self.options.ae_copies

    def self_supervised_loss(self, x_a: Tensor, x_b: Tensor, z_a: Tensor, z_b: Tensor) -> Loss:
        h_a, reconstruction_a = self.autoencode(x_a, 0)
        h_b, reconstruction_b = self.autoencode(x_b, 1)
        if not self.options.coupled:
            h_a, h_b = h_a.detach(), h_b.detach()

        if self.options.loss == "algorithm_1":
            whitening, alpha = algorithm_1_terms(z_a, z_b, h_a, h_b, self.options.beta), 1.0
        else:
            whitening, alpha = (
                guess_terms(z_a, z_b, h_a, h_b, self.options.beta),
                self.options.alpha,
            )
        reconstruction = reconstruction_a + reconstruction_b
        return Loss(whitening.total() + alpha * reconstruction, whitening, reconstruction)

    def reconstruction_loss(self, output: Tensor, view: Tensor, penalty: Tensor | float) -> Tensor:
        if self.options.loss != "algorithm_1":
            return super().reconstruction_loss(output, view, penalty)
        # The error is a sum over the whole batch's values, so the penalty, a mean, is scaled up.
        values = view.numel() * world_size()
        return algorithm_1_reconstruction_error(output, view) + values * penalty
