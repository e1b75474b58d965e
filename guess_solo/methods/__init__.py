"""Our solo-learn methods, and the bases of yours. Ours are put in `solo.methods.METHODS`."""

from guess_solo.config.section import Options
from guess_solo.methods.barlow_twins_autoencoder import BarlowTwinsAutoencoder
from guess_solo.methods.barlow_twins_gaussian import BarlowTwinsGaussian
from guess_solo.methods.base import Method, Step
from guess_solo.methods.distil import Distil
from guess_solo.methods.finetune import Finetune
from guess_solo.methods.guess import Guess
from guess_solo.methods.guess_e import GuessE
from guess_solo.methods.guess_plus import BarlowTwinsTuned, GuessPlus
from guess_solo.methods.orbit_exemplar import OrbitExemplar
from guess_solo.methods.orbit_joint import OrbitEncoder, OrbitJoint, OrbitTriplet
from guess_solo.methods.targets.base import Setup, Target
from guess_solo.methods.with_target import TargetMethod
from guess_solo.solo.baselines import METHODS
from guess_solo.solo.module import Cost

__all__ = [
    "BarlowTwinsAutoencoder",
    "BarlowTwinsGaussian",
    "BarlowTwinsTuned",
    "Cost",
    "Distil",
    "Finetune",
    "Guess",
    "GuessE",
    "GuessPlus",
    "Method",
    "Options",
    "OrbitEncoder",
    "OrbitExemplar",
    "OrbitJoint",
    "OrbitTriplet",
    "Setup",
    "Step",
    "Target",
    "TargetMethod",
]

METHODS.update(
    guess=Guess,
    guess_e=GuessE,
    guess_plus=GuessPlus,
    barlow_twins_tuned=BarlowTwinsTuned,
    barlow_twins_gaussian=BarlowTwinsGaussian,
    barlow_twins_autoencoder=BarlowTwinsAutoencoder,
    distil=Distil,
    finetune=Finetune,
    orbit_joint=OrbitJoint,
    orbit_triplet=OrbitTriplet,
    orbit_encoder=OrbitEncoder,
    orbit_exemplar=OrbitExemplar,
)
