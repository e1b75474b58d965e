"""The host's share of a step, which is what a fast device waits for, and a command's start."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import numpy as np

import guess_solo
from benchmarks.counting import Operations
from benchmarks.race import Race, Ratio, Trial, timed
from benchmarks.workload import config, device, photos, small_images
from guess_solo.data import augmenting
from guess_solo.data.batched import BatchedViews
from guess_solo.data.choices import Choices
from guess_solo.data.randoms import PER_VIEW, ViewRandoms, crop_boxes, seeded_uniform

BATCH = 1024
DRAWS = [(row, row) for row in range(BATCH)]


def counts() -> str:
    views = BatchedViews(small_images(BATCH), config().augmentations, device())
    with mock.patch.object(augmenting, "CACHED_VALUES", sys.maxsize):  # As on a GPU.
        views.batch(DRAWS)
        with Operations() as counted:
            views.batch(DRAWS)
    ranks = [sys.executable, "-m", "benchmarks.counting"]
    calls = subprocess.run(ranks, check=True, capture_output=True, text=True).stdout.split()[-1]
    rows = [
        (f"Operations for two views of {BATCH:,} CIFAR images", counted.all, 130),
        ("Copies to the device for them", counted.copies, 4),
        ("Collective calls of a step that does not log, beyond gradients and loss", calls, 0),
    ]
    lines = [f"| {name} | {count} | {most} |" for name, count, most in rows]
    return "\n".join(["### Counts", "", "| | Count | At most |", "| --- " * 3 + "|", *lines, ""])


def races() -> Iterator[Race]:
    sources = {"ours": seeded_uniform, "a generator for each image": from_generators}
    yield Race(
        f"Drawing the parameters of two views of {BATCH:,} images",
        {name: partial(draw, source) for name, source in sources.items()},
        [Ratio(("a generator",), "ours")],
    )
    with tempfile.TemporaryDirectory() as folder:
        [image] = photos(Path(folder), 1, (32, 32)).names()
        keys = [f"checkpoint.dir={folder}", "ensemble.size=1", "max_epochs=1"]
        guess_solo.pretrain("demo", keys).predict(image)
        run, ours = f"{folder}/demo", ["-m", "guess_solo"]
        commands = {
            "`import torch, torchvision`": ["-c", "import torch, torchvision"],
            "embed": [*ours, "embed", run, image, f"--out={folder}/out.npz"],
            "predict": [*ours, "predict", run, image, f"--out={folder}/out.csv"],
            "export": [*ours, "export", run, "--format=safetensors", f"--out={folder}/out.st"],
        }
        bare, *others = commands
        yield Race(
            "A whole command on one image",
            {name: partial(command, words) for name, words in commands.items()},
            [Ratio((name,), bare, at_most=1.5) for name in others],
        )


def from_generators(seeds: np.ndarray, count: int) -> np.ndarray:
    return np.stack([np.random.default_rng(seed).random(count) for seed in seeds.tolist()])


def draw(source: Callable[[np.ndarray, int], np.ndarray]) -> Trial:
    [view], seeds = config().augmentations, np.array(DRAWS)[:, 1]

    def work() -> None:
        for numbers in np.hsplit(source(seeds, 2 * PER_VIEW), 2):
            randoms = ViewRandoms.of(numbers)
            Choices(randoms, view)
            crop_boxes(randoms, view, 32, 32)

    return timed(work, repeats=20)


def command(words: list[str]) -> Trial:
    return timed(lambda: subprocess.run([sys.executable, *words], check=True, capture_output=True))
