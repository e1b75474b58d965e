"""Runs in a process of its own, so it must be importable."""

import os
import signal
from pathlib import Path

from guess_solo import callbacks
from guess_solo.methods import Guess
from guess_solo.training import ensemble
from tests.helpers import train


def train_until_killed(options, moment, count):
    """Send this process SIGKILL as it comes to `moment` for the `count`th time."""
    owner, name = {
        "autoencoder step": (callbacks, "_step"),
        "step": (Guess, "training_step"),
        "write": (Path, "write_bytes"),
        "block": (ensemble, "train_block"),
    }[moment]
    original, calls = getattr(owner, name), []

    def or_die(*args):
        calls.append(args)
        if len(calls) == count:
            if moment == "write":
                original(args[0], args[1][:5000])
            os.kill(os.getpid(), signal.SIGKILL)
        return original(*args)

    setattr(owner, name, or_die)
    train("guess_cpu", *options)
