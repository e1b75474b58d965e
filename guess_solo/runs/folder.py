"""A run folder: its config, and one folder a block with that block's logs."""

import contextlib
import csv
import json
import logging
import os
import zlib
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import yaml
from filelock import FileLock, Timeout

from guess_solo.config.data import Data
from guess_solo.config.hardware import count_devices
from guess_solo.config.limits import check_yaml_file
from guess_solo.config.schema import Config, check_format
from guess_solo.config.section import Role
from guess_solo.data.inventory import Inventory, differences
from guess_solo.data.sources.layouts import with_splits
from guess_solo.errors import InputError
from guess_solo.runs import migrations
from guess_solo.runs.checkpoints import training_state
from guess_solo.runs.files import write_json, write_text
from guess_solo.runs.moving import Move

log = logging.getLogger(__name__)

LOCK_NAME = "block.lock"
LOCK_SECONDS = 8
"""The workers of a killed process can hold its lock for 5 seconds more."""


@dataclass(frozen=True)
class Run:
    path: Path

    @classmethod
    def of(cls, cfg: Config) -> Self:
        return cls(Path(cfg.checkpoint.dir, cfg.name))

    @classmethod
    def open(cls, path: str | os.PathLike[str]) -> Self:
        """A stored run of any format, for use. It is refused now if it cannot be read."""
        run = cls(Path(path).expanduser())
        _ = run.config
        return run

    @cached_property
    def config(self) -> Config:
        """The config as it was when first asked for. A copied project has its own images."""
        cfg = self.read_config()
        return _followed(cfg, self.move(cfg).follow_copies, {"data"})

    @property
    def config_path(self) -> Path:
        return self.path / "config.yaml"

    @property
    def evaluation_path(self) -> Path:
        return self.path / "evaluation.json"

    @property
    def report_path(self) -> Path:
        return self.path / "report.html"

    @property
    def code_path(self) -> Path:
        return self.path / "code.txt"

    @property
    def inventory_path(self) -> Path:
        return self.path / "images.json"

    @property
    def classifier_path(self) -> Path:
        return self.path / "classifier.pt"

    @property
    def earlier_classifiers_path(self) -> Path:
        return self.path / "earlier-classifiers"

    @property
    def checks_path(self) -> Path:
        return self.path / "checks"

    @property
    def adapt_options_path(self) -> Path:
        return self.path / "adapt.json"

    @property
    def store_path(self) -> Path:
        return self.path / "features.sqlite"

    def evaluation_path_for(self, labels: Path | list[Path] | None) -> Path:
        first = labels[0] if isinstance(labels, list) else labels
        name = first and f"evaluation-{first.resolve().stem}"
        return self.evaluation_path.with_stem(name) if name else self.evaluation_path

    def write_evaluation(self, path: Path, report: dict[str, Any]) -> None:
        """Write a report. An earlier one of other images or settings is kept under another name."""

        def origin(values: dict[str, Any]) -> str:
            places = {key: values["data"].get(key) for key in Data.keys_of(Role.SOURCE)}
            return json.dumps([places, values["settings"]], sort_keys=True)

        with contextlib.suppress(OSError, ValueError, LookupError, TypeError):
            if (old := origin(json.loads(path.read_bytes()))) != origin(report):
                kept = path.with_stem(f"{path.stem}-{zlib.crc32(old.encode()):08x}")
                log.info("The earlier result, of other images or settings, is now %s", kept)
                path.replace(kept)
        write_json(path, report)

    def block_path(self, block: int) -> Path:
        return self.path / f"block-{block}"

    def checkpoint_path(self, block: int) -> Path:
        return self.block_path(block) / "last.ckpt"

    def snapshot_path(self, block: int, epochs: int) -> Path:
        return self.block_path(block) / "snapshots" / f"after-{epochs}.pt"

    def snapshots(self, block: int) -> dict[int, Path]:
        """A block's snapshots, by the number of epochs done."""
        paths = self.snapshot_path(block, 0).parent.glob("after-*.pt")
        return dict(sorted((int(path.stem.removeprefix("after-")), path) for path in paths))

    def begun_config(self) -> Config | None:
        return self.read_config() if self.is_started() else None

    def split(self, data: Data) -> Data:
        """`data` with the splits found inside it, unless the run has begun on it as it is."""
        begun = self.begun_config()
        return data if begun and begun.data.train_path == data.train_path else with_splits(data)

    def is_started(self) -> bool:
        return any(self.path.glob("block-*/last.ckpt"))

    def is_finished(self, block: int) -> bool:
        path = self.checkpoint_path(block)
        return path.exists() and training_state(path).is_finished

    def describe_checkpoint(self, block: int) -> str:
        """How far an unfinished block had come at its checkpoint, which its logs may outrun."""
        if not (path := self.checkpoint_path(block)).exists():
            return f"block-{block} has none"
        done = training_state(path).epochs_done
        return f"block-{block} after {done} of {self.config.max_epochs} epochs"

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
        """The config as the file now has it. Its paths follow the run, if they have moved too."""
        values = self._stored_values()
        cfg = Config.parse(migrations.migrate_config(values))
        cfg = _followed(cfg, self.move(cfg).follow, {"backbone", "data", "teacher"})
        if migrations.may_have_guessed(values, cfg.data):
            labels = {name: entry[0] for name, entry in self.read_inventory().items()}
            if labels and (found := migrations.reading_that_gives(cfg.data, labels)):
                cfg.data = found[0]
        return cfg

    def format_version(self) -> int:
        return self._stored_values()["format_version"]

    def move(self, stored: Config | None = None) -> Move:
        """The move from where the run was last trained to where it is now."""
        stored = stored or Config.parse(migrations.migrate_config(self._stored_values()))
        return Move.between(Run.of(stored).path, self.path.resolve())

    def _stored_values(self) -> dict[str, Any]:
        if not self.config_path.is_file():
            raise InputError(f"{self.path} is not a run folder: it has no {self.config_path.name}.")
        check_yaml_file(self.config_path)
        try:
            values = yaml.load(self.config_path.read_bytes(), yaml.CSafeLoader)
            check_format(values["format_version"], self.config_path)
        except (yaml.YAMLError, KeyError, TypeError) as error:
            raise InputError(f"{self.config_path} is damaged, or is not a run's config.") from error
        return values

    def write_config(self, cfg: Config) -> None:
        """Store the config. A smaller `ensemble.size` than before disowns no finished block."""
        stored = cfg.model_copy(update={"ensemble": cfg.ensemble.model_copy()})
        while self.is_finished(stored.ensemble.size):
            stored.ensemble.size += 1
        if stored.devices in ("auto", -1):
            stored.devices = count_devices(cfg)
        values = stored.model_dump(mode="json")
        write_text(self.config_path, yaml.safe_dump(values, sort_keys=False, allow_unicode=True))

    def read_inventory(self) -> Inventory:
        """The images that the run has begun on. Empty if it has not, or if they are published."""
        if not self.is_started() or not self.inventory_path.exists():
            return {}
        try:
            return json.loads(self.inventory_path.read_bytes())
        except ValueError as error:
            raise InputError(f"{self.inventory_path} is damaged.") from error

    def check_images(
        self,
        inventory: Inventory,
        how_to_continue: str = "Or start another run.",
        has_labels: bool = True,
    ) -> None:
        if not (old := self.read_inventory()):
            return
        if not has_labels:
            old, inventory = (
                {k: (None, *v[1:]) for k, v in entries.items()} for entries in (old, inventory)
            )
        moved = dict(zip(map(self.move().of, old), old.values(), strict=True))
        if differences(moved, inventory) and (changes := differences(old, inventory)):
            raise InputError(
                f"{self.path} was trained on other images ({'; '.join(changes)}). "
                f"Undo the change. {how_to_continue}"
            )

    def is_of_other_code(self, digest: str) -> bool:
        """Whether the user's own method or target has been edited since the run began."""
        if not digest or not self.code_path.exists():
            return False
        return self.code_path.read_text(encoding="utf-8").strip() != digest

    def write_code_digest(self, digest: str) -> None:
        if digest:
            write_text(self.code_path, f"{digest}\n")

    def write_inventory(self, inventory: Inventory) -> None:
        if inventory:
            write_text(self.inventory_path, json.dumps(inventory))


def _followed(cfg: Config, follow: Callable[[Any], Any], sections: set[str]) -> Config:
    inputs = cfg.model_dump(mode="json", include=sections)
    moved = follow(inputs)
    return cfg if moved == inputs else Config.parse(cfg.model_dump(mode="json") | moved)


def lock(folder: Path) -> contextlib.AbstractContextManager[Any]:
    folder.mkdir(parents=True, exist_ok=True)
    try:
        return FileLock(folder / LOCK_NAME).acquire(LOCK_SECONDS)
    except Timeout:
        raise InputError(f"Another process is training {folder}.") from None


def read_curve(block: Path, metric: str, clock: str = "epoch") -> dict[int, float]:
    """A metric by epoch, counted from 1. Where a resumed block repeats one, the later counts."""
    curve: dict[int, float] = {}
    logs = block.glob("logs/version_*/metrics.csv")
    for path in sorted(logs, key=lambda path: int(path.parent.name.removeprefix("version_"))):
        whole_lines = path.read_text(encoding="utf-8").split("\n")[:-1]  # A kill may cut the last.
        rows = (row for row in csv.DictReader(whole_lines) if row.get(metric))
        curve |= {int(row[clock]) + 1: float(row[metric]) for row in rows}
    return dict(sorted(curve.items()))
