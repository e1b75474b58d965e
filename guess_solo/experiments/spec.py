"""What an experiment file and a scale may say."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field, PositiveFloat, PositiveInt, model_validator

from guess_solo.config.limits import check_yaml_file
from guess_solo.config.overrides import key_of
from guess_solo.config.schedule import PAPER_EPOCHS
from guess_solo.config.section import Options
from guess_solo.errors import InputError, suggest
from guess_solo.experiments.grids import Cell, Grid, as_overrides, cells_of, describe
from guess_solo.models.patches import WIDTH

HERE = Path(__file__).parent
MAX_CELLS = 500
SWEEP_SHARE = 0.1
"""The share of the training images on which a grid's cells are compared."""

Metric = str
"""`linear`, `knn`, or a few-shot one such as `svm_5`."""

Figure = Literal["labels", "one_shot", "map", "distances", "tsne", "rectified"]


class RowSpec(Options):
    recipe: str | None = None
    method: str | None = None
    """Takes the place of the recipe's. Alone, it has its own shipped recipe or the protocol."""
    grid: Grid = Field(default_factory=dict)
    """The values to try for `rate` and for keys of the config."""
    blocks: PositiveInt = 1
    untrained: bool = False
    pixels: bool = False
    """Score the images themselves, as the recipe would feed them to a backbone."""
    patches: Annotated[int, Field(ge=1, le=WIDTH)] | None = None
    """Score so many features of the images' own patches, which need no training."""
    set: list[str] = Field(default_factory=list)
    views: list[str] = Field(default_factory=list)
    """Overrides for every entry of `augmentations`."""
    rate: PositiveFloat | None = None
    """The effective learning rate, whatever the scale's batch size."""
    projector: PositiveFloat = 1
    """A factor on the widths of Barlow Twins' and GUESS's projector."""
    autoencoder_length: PositiveInt = 1
    """A factor on the epochs of the autoencoder's pretraining."""
    published: str | None = None
    """The row's label in published.csv, if that is not its own."""

    @property
    def is_trained(self) -> bool:
        return not (self.untrained or self.pixels or self.patches)

    def cells(self, label: str) -> dict[str, Cell]:
        """The grid's cells, by their labels in the sweep. A row without a grid has none."""
        return {f"{label} {describe(cell)}": cell for cell in cells_of(self.grid) if cell}

    def at(self, cell: Cell) -> Self:
        """The row with one cell's values in place of its grid."""
        keys = {key: value for key, value in cell.items() if key != "rate"}
        rate, changes = cell.get("rate", self.rate), [*self.set, *as_overrides(keys)]
        return self.model_copy(update={"grid": {}, "rate": rate, "set": changes})

    @model_validator(mode="after")
    def _can_be_run(self) -> Self:
        if not (self.recipe or self.method):
            raise ValueError("A row needs a recipe or a method.")
        fixed = [*map(key_of, self.set), *(["rate"] if self.rate else [])]
        for key, values in self.grid.items():
            if not values:
                raise ValueError(f"The grid needs a list of values for {key}, such as [1, 2].")
            if key in fixed:
                raise ValueError(f"A row both sets {key} and has it in its grid. Keep one.")
        if (count := math.prod(map(len, self.grid.values()))) > MAX_CELLS:
            raise ValueError(f"A grid has {count:,} cells, and the limit is {MAX_CELLS}.")
        if self.grid and len(self.cells("")) < count:
            raise ValueError("A grid lists a value twice.")
        if not all(type(r) in (int, float) and r > 0 for r in self.grid.get("rate", [])):
            raise ValueError(f"A grid's rates must be numbers above 0, not {self.grid['rate']}.")
        return self


class Part(Options):
    """One table. Its data sets and epochs are those of the full protocol."""

    title: str = ""
    datasets: Annotated[list[str], Field(min_length=1)]
    transfer: list[str] = Field(default_factory=list)
    epochs: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (PAPER_EPOCHS,)
    autoencoder_share: PositiveFloat | None = None
    """The autoencoder's epochs as a share of the row's, in place of `ae_pretrain_epochs`."""
    metrics: Annotated[tuple[Metric, ...], Field(min_length=1)] = ("linear", "knn")
    figures: list[Figure] = Field(default_factory=list)
    """Few-shot figures, which take the place of the usual charts."""
    detection: dict[str, list[Literal["voc0712", "coco"]]] = Field(default_factory=dict)
    """For a data set, what its single trained blocks are also fine-tuned on."""
    rows: Annotated[dict[str, RowSpec], Field(min_length=1)]
    versus: str | None = None
    """The row that the others are compared with."""
    against: str | None = None
    """A key of the config with a number, against which a chart draws the rows that have it."""

    def of_cells(self) -> Self:
        """A copy with a row for each cell of each grid, and no other."""
        rows = {
            name: row.at(cell)
            for label, row in self.rows.items()
            for name, cell in row.cells(label).items()
        }
        alone: dict[str, Any] = {"versus": None, "against": None, "figures": []}
        return self.model_copy(update={"rows": rows, **alone})

    @model_validator(mode="after")
    def _has_its_baseline(self) -> Self:
        if self.versus is not None and self.versus not in self.rows:
            hint = suggest(self.versus, self.rows)
            raise ValueError(f"versus is {self.versus}, which is not a row of its part.{hint}")
        return self


class Experiment(Options):
    title: str
    validation: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Score on this share of the training images, and leave the test split alone."""
    orbits: bool = False
    """Train every row on the data's own orbits, or else on generated ones."""
    shots: list[PositiveInt] = Field(default_factory=list)
    """Score with so few labels a class, in place of the linear probe and kNN."""
    scales: dict[str, dict[str, Any]] = Field(default_factory=dict)
    """What it changes in scales.yaml. Its `set` is added to the scale's."""
    parts: Annotated[list[Part], Field(min_length=1)]

    @property
    def metrics(self) -> list[Metric]:
        few_shot = [f"{name}_{count}" for name in ("svm", "nearest") for count in self.shots]
        return few_shot or ["linear", "knn"]

    def of_cells(self) -> Self:
        """The experiment that compares the cells of this one's grids."""
        parts = [part.of_cells() for part in self.parts]
        title = f"Sweep for {self.title}"
        return self.model_copy(update={"title": title, "validation": SWEEP_SHARE, "parts": parts})

    @model_validator(mode="after")
    def _can_be_scored(self) -> Self:
        for part in self.parts:
            if "metrics" not in part.model_fields_set:
                part.metrics = tuple(self.metrics)
            if unknown := [metric for metric in part.metrics if metric not in self.metrics]:
                raise ValueError(f"The metrics are {', '.join(self.metrics)}, not {unknown[0]}.")
            if part.figures and not self.shots:
                raise ValueError("A part's figures need the experiment's shots.")
        return self


class StandIns(Options):
    datasets: list[str]
    targets: list[str]


class Scale(Options):
    group: str
    epochs: PositiveFloat
    datasets: list[str] = Field(default_factory=list)
    transfer: StandIns = StandIns(datasets=[], targets=[])
    batch_size: PositiveInt | None = None
    projector: PositiveInt | None = None
    rates: dict[str, PositiveFloat] = Field(default_factory=dict)
    set: list[str] = Field(default_factory=list)
    methods: dict[str, list[str]] = Field(default_factory=dict)
    detection: Literal["real", "generated"] | None = None
    detection_rows: list[str] = Field(default_factory=list)
    """The only rows to fine-tune, if not all."""

    @property
    def is_reduced(self) -> bool:
        return self.epochs < 1

    def shorten(self, epochs: float) -> int:
        return math.ceil(round(epochs * self.epochs, 6))


def load_experiment(name_or_path: str) -> Experiment:
    shipped = {path.stem: path for path in sorted(HERE.glob("tables/*.yaml"))}
    path = shipped.get(name_or_path, Path(name_or_path).expanduser())
    if not path.is_file():
        hint = suggest(name_or_path, shipped)
        raise InputError(f"There is no experiment {path}.{hint} Shipped: {', '.join(shipped)}.")
    return Experiment.parse(_read(path))


def load_scale(name: str, experiment: Experiment) -> Scale:
    shipped, custom = _read(HERE / "scales.yaml")[name], experiment.scales.get(name, {})
    return Scale.parse(
        shipped | custom | {"set": [*shipped.get("set", []), *custom.get("set", [])]}
    )


def _read(path: Path) -> Any:
    check_yaml_file(path)
    try:  # Unlike PyYAML's, this loader refuses a row that is given twice.
        return OmegaConf.to_container(OmegaConf.load(path))
    except (yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
