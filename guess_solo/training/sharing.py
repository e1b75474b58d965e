"""Lets runs share a pretraining that would give each of them the same autoencoder."""

import hashlib
import json
import logging
from pathlib import Path
from typing import Any

from filelock import FileLock

from guess_solo.callbacks import AutoencoderPretraining
from guess_solo.config.fingerprint import fingerprint
from guess_solo.config.schema import Config
from guess_solo.config.section import Role
from guess_solo.runs.checkpoints import read_plain, write_plain
from guess_solo.solo.lightning import pl
from guess_solo.solo.module import BlockModule
from guess_solo.training.feeding import stream_seeds

log = logging.getLogger(__name__)


def share_autoencoder(
    model: BlockModule, cfg: Config, block: int, store: Path
) -> list[pl.Callback]:
    """The callback for a new `model`, if it pretrains an autoencoder.

    Its file is named after the initial weights too, so blocks of an ensemble never share one.
    """
    callbacks: list[pl.Callback] = []
    for callback in model.configure_callbacks():
        if isinstance(callback, AutoencoderPretraining) and callback.epochs:
            kl_weight = cfg.method_kwargs.get("vae_kl_weight")
            values = [
                fingerprint(cfg, Role.FEED),
                stream_seeds(cfg, block),
                [callback.epochs, callback.lr, kl_weight, str(callback.schedule)],
            ]
            digest = hashlib.sha256(json.dumps(values, sort_keys=True).encode())
            for parameter in callback.autoencoder.parameters():
                digest.update(parameter.detach().numpy().tobytes())
            callbacks.append(SharedAutoencoder(store / f"{digest.hexdigest()[:20]}.pt"))
    return callbacks


class SharedAutoencoder(pl.Callback):
    """Takes the pretrained autoencoder from `path`, or else leaves this block's there.

    It never waits for another job's pretraining, which would take as long as its own.
    """

    def __init__(self, path: Path) -> None:
        self.path = path

    # Lightning calls this before the method's own callbacks.
    def on_train_start(self, trainer: Any, pl_module: Any) -> None:
        pretraining = _find(trainer, AutoencoderPretraining)
        if pretraining.state["finished"] or not trainer.strategy.broadcast(self.path.exists()):
            return
        log.info("Taking the pretrained autoencoder from %s", self.path)
        stored = read_plain(self.path)
        pretraining.autoencoder.load_state_dict(stored["weights"])
        pretraining.state = {"epochs_done": pretraining.epochs, "finished": False}
        # The block is charged the time all the same.
        timer = _find(trainer, pl.callbacks.Timer)
        timer.load_state_dict({"time_elapsed": {"train": stored["seconds"]}})

    def on_train_epoch_start(self, trainer: Any, pl_module: Any) -> None:
        if trainer.global_step > 0 or not trainer.is_global_zero:
            return
        seconds = _find(trainer, pl.callbacks.Timer).time_elapsed("train")
        weights = _find(trainer, AutoencoderPretraining).autoencoder.state_dict()
        stored = {"weights": weights, "seconds": seconds}
        self.path.parent.mkdir(exist_ok=True)
        with FileLock(self.path.with_name("store.lock")):
            if not self.path.exists():
                write_plain(stored, self.path)


def _find(trainer: Any, kind: type) -> Any:
    return next(callback for callback in trainer.callbacks if isinstance(callback, kind))
