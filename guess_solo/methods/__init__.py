"""Our solo-learn methods. Importing this package puts them in `solo.methods.METHODS`."""

from guess_solo.host.registry import METHODS
from guess_solo.methods.barlow_twins_autoencoder import BarlowTwinsAutoencoder
from guess_solo.methods.barlow_twins_gaussian import BarlowTwinsGaussian
from guess_solo.methods.guess import Guess
from guess_solo.methods.guess_e import GuessE
from guess_solo.methods.guess_plus import BarlowTwinsTuned, GuessPlus
from guess_solo.methods.orbit_exemplar import OrbitExemplar
from guess_solo.methods.orbit_joint import OrbitEncoder, OrbitJoint, OrbitTriplet

__all__ = [
    "BarlowTwinsAutoencoder",
    "BarlowTwinsGaussian",
    "BarlowTwinsTuned",
    "Guess",
    "GuessE",
    "GuessPlus",
    "OrbitEncoder",
    "OrbitExemplar",
    "OrbitJoint",
    "OrbitTriplet",
]

METHODS.update(
    guess=Guess,
    guess_e=GuessE,
    guess_plus=GuessPlus,
    barlow_twins_tuned=BarlowTwinsTuned,
    barlow_twins_gaussian=BarlowTwinsGaussian,
    barlow_twins_autoencoder=BarlowTwinsAutoencoder,
    orbit_joint=OrbitJoint,
    orbit_triplet=OrbitTriplet,
    orbit_encoder=OrbitEncoder,
    orbit_exemplar=OrbitExemplar,
)
