"""Expands an experiment into the cells of its tables, and the jobs that fill them."""

import itertools
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from guess_solo.config.data import Data
from guess_solo.config.fingerprint import Fingerprint, fingerprint
from guess_solo.config.overrides import key_of
from guess_solo.config.schema import Config
from guess_solo.config.section import flatten
from guess_solo.errors import InputError
from guess_solo.experiments.data_sets import DataSet, find_data_set
from guess_solo.experiments.detection import Benchmark
from guess_solo.experiments.grids import Cell, cells_of, describe
from guess_solo.experiments.job import Job
from guess_solo.experiments.recipes import check_overrides, row_config
from guess_solo.experiments.request import Request, unknown_row
from guess_solo.experiments.spec import Metric, Part, RowSpec, load_experiment, load_scale
from guess_solo.methods.digest import code_digest
from guess_solo.runs.files import free_name
from guess_solo.runs.folder import Run
from guess_solo.training.configuring import stored_fingerprint
from guess_solo.training.cost import training_flops

LONGEST_NAME = 120
"""The most bytes of a run's name before its epochs and its seed."""


class Setting(NamedTuple):
    """What a table's columns differ in, beside the metric."""

    pretrain: DataSet
    target: DataSet | Benchmark
    epochs: int
    """The paper's epochs, before a scale shortens them."""

    def metrics(self, part: Part) -> tuple[Metric, ...]:
        return self.target.metrics if isinstance(self.target, Benchmark) else part.metrics


class Place(NamedTuple):
    """A row of a part in one pretraining. Each place has its own best cell."""

    part: int
    label: str
    dataset: str
    epochs: int

    @classmethod
    def of(cls, part: int, label: str, setting: Setting) -> Self:
        return cls(part, label, setting.pretrain.name, setting.epochs)


Winners = Mapping[Place, Cell]


@dataclass(frozen=True)
class PlanEntry:
    """One row in one setting with one seed: the vote of `jobs`, scored on `data`."""

    part: Part
    place: Place
    setting: Setting
    seed: int
    jobs: list[Job]
    data: Data | Benchmark
    cell: Cell
    """The values that it has from the row's grid."""

    @property
    def label(self) -> str:
        return self.place.label

    @property
    def position(self) -> float | None:
        """Its config's number for the key `part.against`, if it has one."""
        value = dict(flatten(self.jobs[0].cfg.model_dump(mode="json"))).get(str(self.part.against))
        return value if type(value) in (int, float) else None

    @property
    def has_diverged(self) -> bool:
        return any(job.has_diverged for job in self.jobs)


@dataclass
class Plan:
    """An experiment's jobs. `entries` cover all rows, so results.csv keeps earlier ones."""

    request: Request
    winners: Winners = field(default_factory=dict)
    ties: Mapping[Place, list[Cell]] = field(default_factory=dict)
    """The cells that scored exactly as a winner did."""
    is_estimate: bool = False
    """Whether a grid's first cell stands in until it has a winner. Else its row is left out."""
    entries: list[PlanEntry] = field(default_factory=list)
    jobs: dict[str, Job] = field(default_factory=dict)
    """The jobs of the chosen rows, by name."""
    omissions: dict[str, None] = field(default_factory=dict)
    """Why some detection columns cannot be filled."""
    outdated: dict[str, None] = field(default_factory=dict)
    """The stored runs that a row would share, but for an edit to the user's code."""

    def __post_init__(self) -> None:
        self.experiment = load_experiment(self.request.experiment)
        self.parts, self._cuts = self.experiment.parts, [self.experiment.validation]
        self.scale = load_scale(self.request.scale, self.experiment)
        self.sources: dict[str, DataSet] = {}
        self._counted: dict[str, float] = {}
        self._curves: dict[str, str] = {}
        self._fingerprints: dict[str, Fingerprint] = {}

        check_overrides(self.request.overrides)
        self.chosen = _choose(self.request.rows, self.parts)
        listed = {epochs for part in self.parts for epochs in part.epochs}
        self.further_epochs = sorted(set(self.request.epochs) - listed)
        """The lengths of training that are asked for, and that no part has."""
        if self.request.is_sweep:
            self._turn_to_cells()
        if any(part.rows for part in self.experiment.parts):  # A sweep has none without a grid.
            self._add_rows()

    def _turn_to_cells(self) -> None:
        rows = [pair for part in self.parts for pair in part.rows.items() if pair[0] in self.chosen]
        for label, row in rows:
            if fixed := [key for key in map(key_of, self.request.overrides) if key in row.grid]:
                raise InputError(
                    f"{label} has {fixed[0]} in its grid, so the command cannot set it."
                )
        self.chosen = {name for label, row in rows for name in row.cells(label)}
        self.experiment = self.experiment.of_cells()
        self._cuts.append(self.experiment.validation)

    def _add_rows(self) -> None:
        stored = sorted(self.request.runs.resolve().glob("*/config.yaml"))
        self._runs = {p.parent.name: Run(p.parent).read_config() for p in stored}
        for number, part in enumerate(self.experiment.parts):
            self._add_part(number, part)
        order = [list(part.rows) for part in self.experiment.parts]
        self.entries.sort(key=lambda e: (e.place.part, order[e.place.part].index(e.label)))

    def _add_part(self, number: int, part: Part) -> None:
        """Add a part's rows. A shared run is named after the row with the fewest blocks."""
        rows = sorted(part.rows.items(), key=lambda pair: (not pair[1].is_trained, pair[1].blocks))
        for label, row in rows:
            for setting in self.settings(part):
                try:
                    self._add(part, Place.of(number, label, setting), row, setting)
                except InputError as error:
                    if label in self.chosen:
                        raise InputError(f"{label} on {setting.pretrain.name}: {error}") from error
        if part.against:
            entries = [entry for entry in self.entries if entry.part is part]
            is_whole = {entry.label for entry in entries} == part.rows.keys()
            if is_whole and all(entry.position is None for entry in entries):
                raise InputError(
                    f"against is {part.against}, for which no row's config has a number."
                )

    def grids(self) -> Iterator[tuple[Place, RowSpec, Setting]]:
        """Each row that has a grid, in each of its settings."""
        for number, part in enumerate(self.parts):
            for label, row in part.rows.items():
                if row.grid:
                    yield from ((Place.of(number, label, s), row, s) for s in self.settings(part))

    def undecided(self) -> list[Place]:
        """The chosen rows whose grid has no winner."""
        places = (place for place, _, s in self.grids() if self.is_chosen(place.label, s))
        return [place for place in dict.fromkeys(places) if place not in self.winners]

    def is_chosen(self, label: str, setting: Setting) -> bool:
        return label in self.chosen and self.has_chosen_length(setting)

    def has_chosen_length(self, setting: Setting) -> bool:
        return not self.request.epochs or setting.epochs in self.request.epochs

    def chosen_entries(self) -> list[PlanEntry]:
        return [entry for entry in self.entries if self.is_chosen(entry.label, entry.setting)]

    def lengths(self, part: Part) -> list[int]:
        return [*part.epochs, *self.further_epochs]

    def settings(self, part: Part) -> list[Setting]:
        request, scale, lengths = self.request, self.scale, self.lengths(part)
        stand_ins = scale.transfer.datasets if part.transfer else scale.datasets
        sources = self._find(request.datasets or stand_ins or part.datasets)
        if request.is_sweep:
            return [Setting(s, s, epochs) for s, epochs in itertools.product(sources, lengths)]
        targets = self._find(request.transfer or (part.transfer and scale.transfer.targets))
        settings = []
        for source in sources:
            scored: list[DataSet | Benchmark] = [
                *(targets or self._find(part.transfer) or [source])
            ]
            scored += self._benchmarks(part, source)
            settings += [Setting(source, *pair) for pair in itertools.product(scored, lengths)]
        return settings

    def _benchmarks(self, part: Part, source: DataSet) -> list[Benchmark]:
        is_generated = self.scale.detection == "generated"
        benchmarks = (
            Benchmark.find(name, self.request.data_root, is_generated)
            for pretraining, names in part.detection.items()
            if is_generated or (self.scale.detection and pretraining == source.name)
            for name in names
        )
        return list(dict.fromkeys(benchmarks))

    def pending(self) -> list[Job]:
        """The jobs that are left, longest first, so that no long one ends up running alone."""
        return sorted((job for job in self.jobs.values() if job.unscored()), key=lambda j: -j.flops)

    def _find(self, texts: Sequence[str]) -> list[DataSet]:
        for text in texts:
            if text not in self.sources:
                source = find_data_set(text, self.request.data_root, self.request.overrides)
                source = source.at_size(self.request.image_size)
                for share in filter(None, self._cuts):
                    source = source.validating(share)
                source = source.in_orbits() if self.experiment.orbits else source
                if source.name in (other.name for other in self.sources.values()):
                    raise InputError(f"Two data sets are called {source.name}. Rename one.")
                self.sources[text] = source
        return [self.sources[text] for text in dict.fromkeys(texts)]

    def _add(self, part: Part, place: Place, row: RowSpec, setting: Setting) -> None:
        if row.grid and place not in self.winners and not self.is_estimate:
            return
        label, cell = place.label, self.winners.get(place) or cells_of(row.grid)[0]
        row, data, is_trained = row.at(cell), setting.target.data, row.is_trained
        is_wanted = label in (self.scale.detection_rows or [label])
        if isinstance(data, Benchmark) and not (is_wanted and is_trained and row.blocks == 1):
            return
        base = row_config(row, setting.pretrain, part, setting.epochs, self.scale, self.request)
        base.evaluation.shots = self.experiment.shots
        flops = self._flops(base, setting.pretrain) if is_trained else 0
        is_due = self.is_chosen(label, setting) and self._is_possible(data, base)

        for seed in dict.fromkeys(self.request.seeds):
            cfg = base.model_copy(update={"seed": seed})
            cfg.name = self._name(cfg, place, cell)
            curve = f"{label} {describe(cell)}".strip() + f", {place.dataset}, {cfg.max_epochs} ep"
            curve = self._curves.setdefault(cfg.name, curve)
            cfg.wandb = cfg.wandb.model_copy(update={"row": curve})
            cfg.data = cfg.data.continuing(self._runs[cfg.name].data)
            blocks = range(row.blocks) if is_trained else [None]
            kind: dict[str, Any] = {"is_pixels": row.pixels, "patches": row.patches}
            kind |= {"flops": flops, "may_diverge": self.request.is_sweep}
            jobs = [Job(cfg=cfg, block=k, **kind) for k in blocks]
            if is_due:
                jobs = [self.jobs.setdefault(job.name, job) for job in jobs]
                for job in jobs:
                    job.targets += [data] if data not in job.targets else []
            self.entries.append(PlanEntry(part, place, setting, seed, jobs, data, cell))

    def _flops(self, cfg: Config, source: DataSet) -> float:
        """A block's operations, counted once for all rows and columns that share it."""
        key = str(fingerprint(cfg))
        if key not in self._counted:
            self._counted[key] = training_flops(cfg, source.known.images)
        return self._counted[key]

    def _is_possible(self, data: Data | Benchmark, cfg: Config) -> bool:
        """Whether a column can be filled. If not, the reason is noted and the others go on."""
        try:
            if isinstance(data, Benchmark):
                data.check_possible(cfg)
        except InputError as error:
            self.omissions[f"{data.dataset} is left out. {error}"] = None
            return False
        return True

    def _name(self, cfg: Config, place: Place, cell: Cell) -> str:
        """The run that learns what `cfg` asks for, whichever row or experiment began it."""
        values, code, edited = fingerprint(cfg), code_digest(cfg), []
        for name, other in self._runs.items():
            if name not in self._fingerprints and other.method == cfg.method:
                self._fingerprints[name] = stored_fingerprint(other, cfg)
            if self._fingerprints.get(name) == values:
                if not Run(self.request.runs / name).is_of_other_code(code):
                    return name
                edited.append(name)
        self.outdated |= dict.fromkeys(edited)
        changes = dict(item.lstrip("+-").partition("=")[::2] for item in self.request.changes)
        words = f"{place.dataset} {place.label} {describe(cell)} {describe(changes)}"
        words = words.replace("=", "_")  # Hydra refuses it in a path.
        start = "-".join(re.findall(r"\w[\w.+-]*", words))
        start = start.encode()[:LONGEST_NAME].decode(errors="ignore")
        split = "-validation" if self.experiment.validation else ""
        stem = f"{start}-{cfg.max_epochs}ep{split}-seed{cfg.seed}"
        taken = {name.casefold() for name in self._runs}  # As some file systems compare them.
        name = free_name(stem, lambda name: name.casefold() in taken)
        self._runs[name], self._fingerprints[name] = cfg, values
        return name


def _choose(asked: Sequence[str], parts: list[Part]) -> set[str]:
    labels = {label.casefold(): label for part in parts for label in part.rows}
    for label in asked:
        if label.casefold() not in labels:
            raise unknown_row(label, labels.values())
    return {labels[label.casefold()] for label in asked} or set(labels.values())
