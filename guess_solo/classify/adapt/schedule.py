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
from guess_solo.training.configuring import resolve

STUDENT_SIZES = {"cpu": (64, 96), "gpu": (64, 224)}
BATCH_SIZES = {"cpu": 32, "gpu": 128}
RATE = 1e-3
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
    return rate * (0.1 if backbone.startswith(TRANSFORMERS) else 1) * 256 / batch_size


def choose_schedule(run: Run, data: Data, options: AdaptOptions, stats: ImageStats) -> Schedule:
    """Time this machine, and fit the training of `options.student` into its minutes."""
    student, minutes = options.student, options.minutes
    assert student and minutes
    teacher_size = size_for(options.backbone, None, DESCRIBED_SIZE)

    def config(size: int, values: dict[str, Any]) -> Config:
        values = merged(values, {"teacher": {"networks": [options.backbone], "size": teacher_size}})
        return resolve(values_for(run, data, student, size, values, options.overrides), data.given)

    kind = "cpu" if choose_device(draft := config(teacher_size, {})).type == "cpu" else "gpu"
    least, most = STUDENT_SIZES[kind]
    usual = min(max(stats.side, least), most, teacher_size)
    size = size_for(student, options.size, usual)
    square = max(size, min(stats.side, teacher_size))
    batch = max(2, min(BATCH_SIZES[kind], stats.images // count_devices(draft)))
    rate = rate_for(draft.backbone.name, RATE, batch * count_devices(draft))
    values = {"optimizer": {"batch_size": batch, "lr": rate}, "data": {"square": square}}
    draft, (name, file) = config(size, values), Named.parse(options.backbone)
    provenance = draft.teacher.provenance_of(options.backbone)
    teacher = named_architecture(name, teacher_size, data.channels, provenance)
    named_weights(teacher, file, provenance)  # The clock starts after any download.
    if draft.backbone.pretrained:
        starting_weights(draft)

    start, ranks, blocks = time.perf_counter(), count_devices(draft), draft.ensemble.size
    keep_freed_memory(draft)
    with torch.random.fork_rng(devices=[]):
        a_step = STEP_SECONDS + pace.seconds_a_step(draft, square)
        an_image = pace.seconds_an_image(teacher, draft) / ranks
    an_image += stats.seconds * (1 + 1 / max(1, count_workers(draft)))
    epochs = max(EPOCHS, round(minutes))
    fixed = (
        START_SECONDS + epochs * EPOCH_SECONDS + min(stats.images, MAX_IMAGES) * an_image / blocks
    )
    left = (60 * minutes - (time.perf_counter() - start)) / blocks - fixed

    fitting = min(TEACHER_SHARE * left / an_image, MAX_DECODED_BYTES / data.bytes_of(square))
    images = min(stats.images, max(4 * batch * ranks, int(fitting)))
    steps = min((left - images * an_image) / a_step, MAX_PASSES * images / batch / ranks)
    steps_an_epoch = max(1, int(steps / epochs))
    section = {"epoch_size": steps_an_epoch * batch * ranks}
    section |= {"max_orbits": images} if images < stats.images else {}
    cfg = config(size, merged(values, {"data": section, "max_epochs": epochs}))
    steps = cfg.max_epochs * (cfg.data.epoch_size or images) // (cfg.optimizer.batch_size * ranks)
    return Schedule(cfg, images, steps, blocks * (fixed + images * an_image + steps * a_step))
