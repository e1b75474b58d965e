"""What a config's run would cost on this machine, from some of its steps and one of each chore."""

import math
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch

from guess_solo.compiling import repays_compiling
from guess_solo.config.hardware import choose_device, keep_freed_memory, whole_batch
from guess_solo.config.schema import Config
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.memory import Pixels
from guess_solo.data.sources.published import is_download
from guess_solo.data.splits import Splits
from guess_solo.experiments.data_sets import KNOWN
from guess_solo.methods.base import AUTOENCODER_EPOCHS
from guess_solo.runs.folder import Run
from guess_solo.solo.lightning import pl
from guess_solo.solo.module import Cost
from guess_solo.training.block import prepare_block
from guess_solo.training.fast_path import FastPath, wants_compiling
from guess_solo.training.images import read_splits, training_splits
from guess_solo.training.monitors import DataWait, Geometry, Validation
from guess_solo.training.saving import BlockCheckpointer
from guess_solo.training.timetables import Timetable, Timetables, count_chores
from guess_solo.training.trainer import create_trainer

WARM_UP_SECONDS = 2
SECONDS, MAX_STEPS = 10, 1000
SAMPLED_BATCHES, SCORED_BATCHES = 20, 4
DOWNLOADED_TEST_IMAGES = 10_000


class Speed(NamedTuple):
    """Of one device. The duration takes several to work as fast each."""

    images_a_second: float
    data_wait_share: float
    peak_memory_bytes: int
    expected_seconds: float
    chores_share: float
    """The part of that which goes to checkpoints, validation and the monitors."""
    epoch_seconds: float
    """An epoch of the main phase, with its part of the chores."""
    first_step_seconds: float
    """cuDNN's tuning and any compiling fall into it."""
    is_compiled: bool
    timed_steps: int
    has_stand_in_images: bool


class SampledImages(NamedTuple):
    """Some of a run's images, and the numbers of all."""

    images: Splits
    training_images: int
    held_out_images: int
    is_noise: bool


class Trial(NamedTuple):
    """What a short training has shown. Times are in seconds."""

    watch: "_Watch"
    cost: Cost
    is_compiled: bool
    checkpoint: float
    last_write: float
    """Only the last checkpoint is waited for."""
    validation: float
    monitors: float


def measure(cfg: Config, folder: Path) -> Speed:
    """Of the main phase. An autoencoder's pretraining is reckoned from its share of operations."""
    sample, compiles = _sample(cfg), wants_compiling(cfg)
    trial = _train_briefly(cfg, sample, folder, bool(compiles))
    steps = _steps_an_epoch(cfg, sample.training_images) * _epochs(cfg, sample.training_images)
    if compiles is None and repays_compiling(steps * trial.watch.a_step):
        trial = _train_briefly(cfg, sample, folder, compiles=True)
    return _forecast(cfg, sample, trial)


def _forecast(cfg: Config, sample: SampledImages, trial: Trial) -> Speed:
    watch, epochs = trial.watch, _epochs(cfg, sample.training_images)
    an_epoch = _steps_an_epoch(cfg, sample.training_images) * watch.a_step
    pretraining = an_epoch * trial.cost.before / trial.cost.each_epoch

    def total(timetable: Timetable, seconds: float) -> float:
        return seconds * count_chores(timetable, math.ceil(epochs), an_epoch, seconds)

    timetables = Timetables.of(cfg)
    timetables.checkpoint.background_seconds = trial.last_write
    chores = total(timetables.validation, trial.validation)
    chores += total(timetables.monitors, trial.monitors)
    saving = total(timetables.checkpoint, trial.checkpoint)
    chores += saving + trial.last_write
    main = epochs * an_epoch + chores
    # The autoencoder's phase saves as often, and tunes and compiles once more.
    early_saving = saving * pretraining / (epochs * an_epoch)
    starts = max(0, watch.first_step - watch.a_step) * (2 if pretraining else 1)
    block = main + pretraining + early_saving + starts
    return Speed(
        images_a_second=cfg.optimizer.batch_size / watch.a_step,
        data_wait_share=watch.waited / watch.seconds,
        peak_memory_bytes=_peak_bytes(choose_device(cfg)),
        expected_seconds=cfg.ensemble.size * block,
        chores_share=(chores + early_saving) / block,
        epoch_seconds=main / epochs,
        first_step_seconds=watch.first_step,
        is_compiled=trial.is_compiled,
        timed_steps=watch.steps,
        has_stand_in_images=sample.is_noise,
    )


def _steps_an_epoch(cfg: Config, images: int) -> float:
    steps = (cfg.data.epoch_size or images) // whole_batch(cfg)
    steps *= cfg.ensemble.size if cfg.ensemble.shared_views else 1
    if isinstance(cfg.limit_train_batches, int):
        return min(steps, cfg.limit_train_batches)
    return steps * cfg.share_of_an_epoch


def _epochs(cfg: Config, images: int) -> float:
    if cfg.max_steps < 0:
        return cfg.max_epochs
    batches = cfg.max_steps * cfg.accumulate_grad_batches
    return min(cfg.max_epochs, batches / _steps_an_epoch(cfg, images))


def _sample(cfg: Config) -> SampledImages:
    size = cfg.optimizer.batch_size
    if is_download(cfg.data):
        noise = _noise(cfg, SAMPLED_BATCHES * size), _noise(cfg, SCORED_BATCHES * size)
        return SampledImages(noise, KNOWN[cfg.data.dataset].images, DOWNLOADED_TEST_IMAGES, True)
    train, held_out = training_splits(cfg)
    scored = held_out and held_out.select(slice(SCORED_BATCHES * size))
    images = read_splits(_on_one_device(cfg), train.some_orbits(SAMPLED_BATCHES * size), scored)
    return SampledImages(images, len(train), len(held_out or ()), is_noise=False)


def _noise(cfg: Config, count: int) -> ImageSet:
    side = KNOWN[cfg.data.dataset].sizes[0]
    pixels = np.random.default_rng(0).integers(256, size=(count, side, side, 3), dtype=np.uint8)
    return ImageSet(Pixels(pixels), np.arange(count), np.arange(count) % 2, ["0", "1"])


def _on_one_device(cfg: Config) -> Config:
    """One long epoch, with each chore after it."""
    cfg = cfg.model_copy(deep=True)
    cfg.devices = cfg.devices[:1] if isinstance(cfg.devices, list) else 1
    cfg.num_nodes, cfg.max_epochs, cfg.max_steps, cfg.limit_train_batches = 1, 1, -1, None
    cfg.wandb.enabled = cfg.enable_progress_bar = cfg.checkpoint.keep_prev = False
    cfg.checkpoint.frequency, cfg.limit_val_batches = 1, None
    cfg.data.epoch_size = MAX_STEPS * cfg.optimizer.batch_size
    return cfg


def _train_briefly(cfg: Config, sample: SampledImages, folder: Path, compiles: bool) -> Trial:
    brief = _on_one_device(cfg)
    brief.performance.compile = compiles
    keep_freed_memory(brief)
    model, data = prepare_block(brief, 0, sample.images, is_new=False)
    cost = model.eval().cost()
    if autoencoders := getattr(model.train(), "autoencoders", None):
        autoencoders.options = autoencoders.options.model_copy(update={AUTOENCODER_EPOCHS: 0})
    with create_trainer(brief, Run(folder), 0, [watch := _Watch()]) as trainer:
        trainer.fit(model, datamodule=data)

    callbacks: Any = {type(callback): callback for callback in trainer.callbacks}  # type: ignore[attr-defined]

    def last_duration(chore: type) -> float:
        durations = callbacks[chore].timetable.durations if chore in callbacks else []
        return durations[-1] if durations else 0

    scored = len(sample.images[1] or ())
    return Trial(
        watch=watch,
        cost=cost,
        is_compiled=callbacks[FastPath].compiler.is_on,
        checkpoint=last_duration(BlockCheckpointer),
        last_write=watch.last_write,
        validation=last_duration(Validation) * _scored_images(cfg, sample) / max(1, scored),
        monitors=last_duration(Geometry),
    )


def _scored_images(cfg: Config, sample: SampledImages) -> float:
    """The held-out images that one device sees in a validation."""
    share = sample.held_out_images * cfg.optimizer.batch_size / whole_batch(cfg)
    if isinstance(cfg.limit_val_batches, int):
        return min(share, cfg.limit_val_batches * cfg.optimizer.batch_size)
    return share if cfg.limit_val_batches is None else share * cfg.limit_val_batches


class _Watch(DataWait):
    """Times the steps after the first few, and then ends the training."""

    steps, is_warm = 0, False

    @property
    def a_step(self) -> float:
        return self.seconds / self.steps

    def on_train_batch_end(self, trainer: Any, pl_module: Any, outputs: Any, *_: Any) -> None:
        self.steps += 1
        if self.is_warm:
            # After a training's very last step, its checkpoint's write could not be timed apart.
            is_near_the_end = trainer.fit_loop.batch_idx + 2 == trainer.num_training_batches
            if is_near_the_end or time.perf_counter() - self.start >= SECONDS:
                self.seconds = self._seconds_when_idle(outputs)
                trainer.should_stop, trainer.check_val_every_n_epoch = True, 1
        elif self.steps == 1:
            self.first_step = self._seconds_when_idle(outputs)
            self.on_train_epoch_start()
        elif self.steps > 100 or self._seconds_when_idle(outputs) >= WARM_UP_SECONDS:
            self.steps, self.is_warm = 0, True
            self.on_train_epoch_start()
        super().on_train_batch_end()

    def _seconds_when_idle(self, outputs: Any) -> float:
        outputs["loss"].item()  # Waits for the device.
        return time.perf_counter() - self.start

    def on_train_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        """The share of waiting is not logged."""

    def on_train_end(self, trainer: Any, pl_module: pl.LightningModule) -> None:
        start = time.perf_counter()
        trainer.strategy.checkpoint_io.wait()
        self.last_write = time.perf_counter() - start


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
