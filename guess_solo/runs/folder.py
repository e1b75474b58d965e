"""A run folder: its config, and one folder a block."""

import contextlib
import json
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from guess_solo.config.hardware import count_devices
from guess_solo.config.schema import Config
from guess_solo.config.stored import CHECKPOINT_KEY, check_format
from guess_solo.data.inventory import Inventory, differences
from guess_solo.errors import InputError
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.files import write_text

LOCK_NAME = "block.lock"
LOCK_SECONDS = 8
"""The workers of a killed process can hold its lock for 5 seconds more."""


@dataclass(frozen=True)
class Run:
    path: Path

    @classmethod
    def of(cls, cfg: Config) -> Self:
        return cls(Path(cfg.checkpoint.dir, cfg.name))

    @property
    def config_path(self) -> Path:
        return self.path / "config.yaml"

    @property
    def evaluation_path(self) -> Path:
        return self.path / "evaluation.json"

    @property
    def inventory_path(self) -> Path:
        return self.path / "images.json"

    @property
    def classifier_path(self) -> Path:
        return self.path / "classifier.pt"

    def evaluation_path_for(self, labels: Path | None) -> Path:
        name = labels and f"evaluation-{labels.resolve().stem}"
        return self.evaluation_path.with_stem(name) if name else self.evaluation_path

    def block_path(self, block: int) -> Path:
        return self.path / f"block-{block}"

    def checkpoint_path(self, block: int) -> Path:
        return self.block_path(block) / "last.ckpt"

    def snapshot_path(self, block: int, epochs: int) -> Path:
        return self.block_path(block) / "snapshots" / f"after-{epochs}.pt"

    def snapshots(self, block: int) -> dict[int, Path]:
        """By the number of epochs done."""
        paths = self.snapshot_path(block, 0).parent.glob("after-*.pt")
        return dict(sorted((int(path.stem.removeprefix("after-")), path) for path in paths))

    def is_started(self) -> bool:
        return any(self.path.glob("block-*/last.ckpt"))

    def is_finished(self, block: int) -> bool:
        path = self.checkpoint_path(block)
        return path.exists() and read_checkpoint(path)[CHECKPOINT_KEY]["finished"]

    def check_finished(self, blocks: int) -> None:
        for block in range(blocks):
            if not self.is_finished(block):
                hint = f", or use the blocks before it with ensemble.size={block}" if block else ""
                raise InputError(
                    f"{self.block_path(block)} is not finished. Resume its training{hint}."
                )

    @contextlib.contextmanager
    def locked(self, blocks: Iterable[int]) -> Iterator[None]:
        """Keep other processes from writing these blocks. The system frees a dead one's locks."""
        with contextlib.ExitStack() as locks:
            for block in blocks:
                locks.enter_context(lock(self.block_path(block)))
            yield

    def read_config(self) -> Config:
        if not self.config_path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.config_path.name}.")
        try:
            values = yaml.safe_load(self.config_path.read_bytes())
            check_format(values["format_version"], self.config_path)
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise InputError(f"{self.config_path} is damaged, or is not a run's config.") from error
        return Config.parse(values)

    def write_config(self, cfg: Config) -> None:
        """Store the config. A smaller `ensemble.size` than before disowns no finished block."""
        stored = cfg.model_copy(update={"ensemble": cfg.ensemble.model_copy()})
        while self.is_finished(stored.ensemble.size):
            stored.ensemble.size += 1
        if stored.devices in ("auto", -1):
            stored.devices = count_devices(cfg)
        values = stored.model_dump(mode="json")
        write_text(self.config_path, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))

    def check_images(self, inventory: Inventory) -> None:
        if not self.is_started() or not self.inventory_path.exists():
            return
        try:
            old = json.loads(self.inventory_path.read_bytes())
        except ValueError as error:
            raise InputError(f"{self.inventory_path} is damaged.") from error
        if changes := differences(old, inventory):
            raise InputError(
                f"{self.path} was trained on other images ({'; '.join(changes)}). "
                "Start another run, or undo the change."
            )

    def write_inventory(self, inventory: Inventory) -> None:
        if inventory:
            write_text(self.inventory_path, json.dumps(inventory))


def lock(folder: Path) -> contextlib.AbstractContextManager[Any]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / LOCK_NAME).acquire(LOCK_SECONDS)
    except Timeout:
        raise InputError(f"Another process is training {folder}.") from None
