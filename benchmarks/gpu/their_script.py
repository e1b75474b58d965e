"""Times the epochs of solo-learn's own `main_pretrain.py`, on noise in CIFAR-10's files.

It has our Barlow Twins' batch, projector and views, and every setting at its fastest: half
precision, cuDNN's tuning, fused Adam, and neither validation nor checkpoints.
"""

import contextlib
import itertools
import json
import pickle
import runpy
import statistics
import sys
import tempfile
import time
from pathlib import Path
from typing import Any
from unittest import mock

import lightning.pytorch as pl
import numpy as np
import torch
from torchvision.datasets import CIFAR10, cifar

FASTEST = (
    "++benchmark=true", "++optimizer.kwargs.fused=true", "++limit_val_batches=0",
    "checkpoint.enabled=false", "++enable_progress_bar=false", "scheduler.name=none",
)  # fmt: skip
REHEARSAL = ("accelerator=cpu", "precision=32-true", "optimizer.batch_size=5")


class EpochStarts(pl.Callback):
    def __init__(self) -> None:
        self.times: list[float] = []

    def on_train_epoch_start(self, *_: Any) -> None:
        if torch.cuda.is_initialized():
            torch.cuda.synchronize()
        self.times.append(time.perf_counter())

    def on_train_end(self, *_: Any) -> None:
        self.on_train_epoch_start()


def write_noise(root: Path, count: int) -> None:
    """In the files that torchvision reads CIFAR-10 from, so that no image has to be decoded."""
    folder, rng = root / CIFAR10.base_folder, np.random.default_rng(0)
    folder.mkdir()
    size = count // len(CIFAR10.train_list)
    for name, _ in CIFAR10.train_list + CIFAR10.test_list:
        pixels = rng.integers(256, size=(size, 3 * 32 * 32), dtype=np.uint8)
        labels = rng.integers(10, size=size).tolist()
        (folder / name).write_bytes(pickle.dumps({"data": pixels, "labels": labels}))
    (folder / CIFAR10.meta["filename"]).write_bytes(pickle.dumps({"label_names": [*"0123456789"]}))


def measure(
    checkout: Path, keys: list[str], timed_epochs: int, is_rehearsal: bool
) -> dict[str, Any]:
    has_bf16 = torch.cuda.is_available() and torch.cuda.is_bf16_supported(including_emulation=False)
    words = [*FASTEST, f"precision={'bf16' if has_bf16 else '16'}-mixed"]
    # Its backbones are its own, so a rehearsal shrinks only the batch and the images.
    words += [keys[0], *REHEARSAL] if is_rehearsal else [f"++{key.lstrip('+')}" for key in keys]
    starts, fit = EpochStarts(), pl.Trainer.fit

    def timed_fit(trainer: Any, *args: Any, **kwargs: Any) -> None:
        trainer.callbacks.append(starts)
        fit(trainer, *args, **kwargs)

    with tempfile.TemporaryDirectory() as folder, contextlib.chdir(folder):
        write_noise(Path(folder), 10 if is_rehearsal else 50_000)
        words += [f"data.train_path={folder}", f"data.val_path={folder}"]
        script = str(checkout / "main_pretrain.py")
        sys.path.insert(0, str(checkout))
        sys.argv = [script, "--config-name=barlow_twins", *words, f"max_epochs={1 + timed_epochs}"]
        with (
            mock.patch.object(cifar, "check_integrity", return_value=True),
            mock.patch.object(pl.Trainer, "fit", timed_fit),
        ):
            runpy.run_path(script, run_name="__main__")
    first, *timed = (later - earlier for earlier, later in itertools.pairwise(starts.times))
    return {"epoch_seconds": round(statistics.median(timed), 3), "start_seconds": round(first, 1)}


if __name__ == "__main__":
    order = json.loads(input())
    del order["recipe"]
    print(json.dumps(measure(Path(sys.argv[1]), **order)))
