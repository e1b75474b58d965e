"""Our solo-learn methods. Importing this package puts them in `solo.methods.METHODS`."""

from guess_solo.host.registry import METHODS
from guess_solo.methods.barlow_twins_autoencoder import BarlowTwinsAutoencoder
from guess_solo.methods.barlow_twins_gaussian import BarlowTwinsGaussian
from guess_solo.methods.guess import Guess
from guess_solo.methods.guess_e import GuessE

__all__ = ["BarlowTwinsAutoencoder", "BarlowTwinsGaussian", "Guess", "GuessE"]

METHODS.update(
    guess=Guess,
    guess_e=GuessE,
    barlow_twins_gaussian=BarlowTwinsGaussian,
    barlow_twins_autoencoder=BarlowTwinsAutoencoder,
)
