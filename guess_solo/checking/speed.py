"""What a config's run would cost on this machine, from some of its steps."""

import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from guess_solo.config.hardware import choose_device, keep_freed_memory, whole_batch
from guess_solo.config.schema import Config
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.memory import Pixels
from guess_solo.data.sources.published import is_download
from guess_solo.experiments.data_sets import KNOWN
from guess_solo.runs.folder import Run
from guess_solo.solo.lightning import pl
from guess_solo.training.block import prepare_block
from guess_solo.training.images import load_images, training_splits
from guess_solo.training.monitors import DataWait
from guess_solo.training.trainer import create_trainer

WARM_UP_STEPS, WARM_UP_SECONDS = 2, 2
SECONDS, MAX_STEPS = 10, 1000
SAMPLED_BATCHES = 20


class Speed(NamedTuple):
    """Of one device. The duration takes several to work as fast each."""

    images_a_second: float
    data_wait_share: float
    peak_memory_bytes: int
    expected_seconds: float
    timed_steps: int
    has_stand_in_images: bool


def measure(cfg: Config, folder: Path) -> Speed:
    """Of the main phase. An autoencoder's pretraining is reckoned from its share of operations."""
    sized, size = cfg.model_copy(deep=True), cfg.optimizer.batch_size
    sized.devices = sized.devices[:1] if isinstance(sized.devices, list) else 1
    sized.num_nodes, sized.max_epochs, sized.max_steps, sized.limit_train_batches = 1, 1, -1, None
    sized.checkpoint.enabled = sized.wandb.enabled = sized.enable_progress_bar = False
    sized.data.epoch_size, sized.data.max_orbits = MAX_STEPS * size, SAMPLED_BATCHES * size
    if is_download(cfg.data):
        count, images = KNOWN[cfg.data.dataset].images, _noise(cfg)
    else:
        count, images = len(training_splits(cfg)[0]), load_images(sized)[0]

    keep_freed_memory(sized)
    model, data = prepare_block(sized, 0, (images, None), is_new=False)
    cost = model.eval().cost()
    if autoencoders := getattr(model.train(), "autoencoders", None):
        autoencoders.options = autoencoders.options.model_copy(update={"ae_pretrain_epochs": 0})
    with create_trainer(sized, Run(folder), 0, [watch := _Watch()]) as trainer:
        trainer.fit(model, datamodule=data)

    steps = (cfg.data.epoch_size or count) // whole_batch(cfg) * cfg.share_of_an_epoch
    steps = min(steps, cfg.limit_train_batches) if type(cfg.limit_train_batches) is int else steps
    steps *= cfg.ensemble.size if cfg.ensemble.shared_views else 1
    main = steps * cfg.max_epochs
    main = min(main, cfg.max_steps * cfg.accumulate_grad_batches) if cfg.max_steps > 0 else main
    whole = cfg.ensemble.size * (main + steps * cost.before / cost.each_epoch)
    a_step = watch.seconds / watch.steps
    return Speed(
        size / a_step,
        watch.waited / watch.seconds,
        _peak_bytes(choose_device(cfg)),
        whole * a_step,
        watch.steps,
        is_download(cfg.data),
    )


def _noise(cfg: Config) -> ImageSet:
    side, count = KNOWN[cfg.data.dataset].sizes[0], SAMPLED_BATCHES * cfg.optimizer.batch_size
    pixels = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    return ImageSet(Pixels(pixels), np.arange(count), np.arange(count) % 2, ["0", "1"])


class _Watch(DataWait):
    """Times the steps after the first few, and then ends the training."""

    steps, is_warm = 0, False

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, *_: Any) -> None:
        self.steps, spent = self.steps + 1, time.perf_counter() - self.start
        if self.is_warm:
            trainer.should_stop = spent >= SECONDS
        elif self.steps >= WARM_UP_STEPS and (spent >= WARM_UP_SECONDS or self.steps > 100):
            outputs["loss"].item()  # Waits for the device.
            self.steps, self.is_warm = 0, True
            self.on_train_epoch_start()
        super().on_train_batch_end()

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        self.seconds = time.perf_counter() - self.start  # The monitors have waited for the device.


def _peak_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.max_memory_allocated(device)
    if device.type == "mps":
        return torch.mps.driver_allocated_memory()
    return peak_resident_bytes()


def peak_resident_bytes() -> int:
    if sys.platform == "win32":
        return 0  # It has no such count in the standard library.
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return unit * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
