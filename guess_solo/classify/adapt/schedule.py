"""Chooses a student's size, images and steps, so that they fit the minutes."""

import time
from typing import Any, NamedTuple

import torch

from guess_solo.classify.adapt import pace
from guess_solo.classify.adapt.options import (
    DESCRIBED_SIZE,
    AdaptOptions,
    ImageStats,
    size_for,
    values_for,
)
from guess_solo.classify.patches import MAX_IMAGES
from guess_solo.config.data import Data
from guess_solo.config.hardware import (
    choose_device,
    count_devices,
    count_workers,
    keep_freed_memory,
)
from guess_solo.config.overrides import merged
from guess_solo.config.schema import Config
from guess_solo.config.teacher import Named
from guess_solo.data.reading import MAX_DECODED_BYTES
from guess_solo.runs.folder import Run
from guess_solo.runs.pretrained import named_architecture, named_weights, starting_weights
from guess_solo.solo.backbones import Architecture
from guess_solo.training.configuring import resolve

STUDENT_SIZES = {"cpu": (64, 96), "gpu": (64, 224)}
BATCH_SIZES = {"cpu": 32, "gpu": 128}
LEARNING_RATE = 1e-3
TRANSFORMERS = ("vit", "deit", "beit", "eva", "swin", "convnext")
"""Families that a tenth of the others' rate suits."""

TEACHER_SHARE = 0.45
"""The most of the time that the teacher gets. If the images need more, a random part is used."""
MAX_PASSES = 60
MIN_STEPS = 200
"""Fewer steps can leave a pretrained student worse than it was."""
EPOCHS = 8
"""An epoch here is the stretch between two checkpoints. Long runs have one a minute."""
STEP_SECONDS, EPOCH_SECONDS, START_SECONDS = 0.012, 1, 4
"""The time that the trainer itself adds."""


class Schedule(NamedTuple):
    cfg: Config
    images: int
    steps: int
    seconds: float


def rate_for(backbone: str, rate: float, batch_size: int) -> float:
    """The `optimizer.lr`, which is per 256 images, that gives this backbone about `rate`."""
    factor = 0.1 if backbone.startswith(TRANSFORMERS) else 1
    return rate * factor * 256 / batch_size


def choose_schedule(run: Run, data: Data, options: AdaptOptions, stats: ImageStats) -> Schedule:
    """Time this machine, and fit the training of `options.student` into its minutes."""
    student, minutes = options.student, options.minutes
    assert student and minutes
    teacher_size = size_for(options.backbone, None, DESCRIBED_SIZE)

    def config(size: int, values: dict[str, Any]) -> Config:
        values = merged(values, {"teacher": {"networks": [options.backbone], "size": teacher_size}})
        return resolve(values_for(run, data, student, size, values, options.overrides), data.given)

    draft = config(teacher_size, {})
    kind = "cpu" if choose_device(draft).type == "cpu" else "gpu"
    smallest, largest = STUDENT_SIZES[kind]
    default_size = min(max(stats.side, smallest), largest, teacher_size)
    size = size_for(student, options.size, default_size)
    square = max(size, min(stats.side, teacher_size))
    devices = count_devices(draft)
    batch = max(2, min(BATCH_SIZES[kind], stats.images // devices))
    rate = rate_for(draft.backbone.name, LEARNING_RATE, batch * devices)
    values = {"optimizer": {"batch_size": batch, "lr": rate}, "data": {"square": square}}
    draft = config(size, values)
    teacher = _downloaded_teacher(draft, options.backbone, teacher_size, data.channels)
    if draft.backbone.pretrained:
        starting_weights(draft)

    start = time.perf_counter()  # The clock starts after any download.
    keep_freed_memory(draft)
    with torch.random.fork_rng(devices=[]):
        step_seconds = STEP_SECONDS + pace.seconds_a_step(draft, square)
        image_seconds = pace.seconds_an_image(teacher, draft) / devices
    image_seconds += stats.seconds * (1 + 1 / max(1, count_workers(draft)))

    # From here on, seconds are those of one block.
    blocks = draft.ensemble.size
    epochs = max(EPOCHS, round(minutes))
    descriptor_seconds = min(stats.images, MAX_IMAGES) * image_seconds / blocks
    overhead = START_SECONDS + epochs * EPOCH_SECONDS + descriptor_seconds
    elapsed = time.perf_counter() - start
    available = (60 * minutes - elapsed) / blocks - overhead

    images_in_time = TEACHER_SHARE * available / image_seconds
    images_in_memory = MAX_DECODED_BYTES / data.bytes_of(square)
    affordable = int(min(images_in_time, images_in_memory))
    images = min(stats.images, max(4 * batch * devices, affordable))
    steps_in_time = (available - images * image_seconds) / step_seconds
    useful_steps = MAX_PASSES * images / batch / devices
    steps_per_epoch = max(1, int(min(steps_in_time, useful_steps) / epochs))

    data_values = {"epoch_size": steps_per_epoch * batch * devices}
    if images < stats.images:
        data_values["max_orbits"] = images
    cfg = config(size, merged(values, {"data": data_values, "max_epochs": epochs}))
    # The user's overrides may have changed any of these.
    steps = cfg.max_epochs * (cfg.data.epoch_size or images) // (cfg.optimizer.batch_size * devices)
    seconds = blocks * (overhead + images * image_seconds + steps * step_seconds)
    return Schedule(cfg, images, steps, seconds)


def _downloaded_teacher(cfg: Config, network: str, size: int, channels: int) -> Architecture:
    """The teacher's architecture, once its weights are on this machine."""
    name, file = Named.parse(network)
    provenance = cfg.teacher.provenance_of(network)
    teacher = named_architecture(name, size, channels, provenance)
    named_weights(teacher, file, provenance)
    return teacher
