"""What the host asks of a device and of other ranks, which can be counted on any machine."""

import collections
import tempfile
from pathlib import Path
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from benchmarks.workload import config, small_images
from guess_solo.runs.folder import Run
from guess_solo.solo.lightning import is_rank_zero, pl
from guess_solo.training.block import prepare_block
from guess_solo.training.trainer import create_trainer


class Operations(TorchDispatchMode):
    """Counts every call of torch's, also those that only reshape."""

    def __init__(self) -> None:
        super().__init__()
        self.calls = collections.Counter[str]()

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.calls[func.overloadpacket._qualified_op_name] += 1
        return func(*args, **kwargs or {})

    @property
    def all(self) -> int:
        return self.calls.total()

    @property
    def copies(self) -> int:
        """Tensors made of the host's arrays and numbers, each of which must go to the device."""
        return self.calls["aten::lift_fresh"]


class Collectives(pl.Callback):
    """For each step, the calls of `torch.distributed` from Python. DDP's own are not among them."""

    NAMES = ("all_gather", "all_reduce", "barrier", "broadcast")

    def on_train_start(self, *_: Any) -> None:
        self.steps: list[list[str]] = [[]]
        self.originals = {name: getattr(torch.distributed, name) for name in self.NAMES}
        for name in self.NAMES:
            setattr(torch.distributed, name, self._noting(name))

    def _noting(self, name: str) -> Any:
        def call(*args: Any, **kwargs: Any) -> Any:
            self.steps[-1].append(name)
            return self.originals[name](*args, **kwargs)

        return call

    def on_train_batch_end(self, *_: Any) -> None:
        self.steps.append([])

    def on_train_end(self, *_: Any) -> None:
        vars(torch.distributed).update(self.originals)


def spare_collectives(*overrides: str) -> list[str]:
    """On two ranks: the calls of steps 2 to 4 of an epoch, but for those that gather the loss."""
    cfg = config("scale=cpu", "accelerator=cpu", "devices=2", "optimizer.batch_size=4", *overrides)
    watch = Collectives()
    with (
        tempfile.TemporaryDirectory() as folder,
        create_trainer(cfg, Run(Path(folder)), 0, [watch]) as trainer,
    ):
        trainer.fit(*prepare_block(cfg, 0, (small_images(48), None)))
    return [name for step in watch.steps[1:4] for name in step if name != "all_gather"]


if __name__ == "__main__":
    calls = spare_collectives()
    if is_rank_zero():
        print(f"{len(calls) / 3:g}")
