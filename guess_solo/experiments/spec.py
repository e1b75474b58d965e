"""What an experiment file and a scale may say."""

import math
from pathlib import Path
from typing import Annotated, Any, Literal

import yaml
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException
from pydantic import Field, PositiveFloat, PositiveInt

from guess_solo.errors import InputError, suggest
from guess_solo.options import Options

HERE = Path(__file__).parent
PAPER_EPOCHS = 1000

Metric = Literal["linear", "knn"]


class Row(Options):
    recipe: str
    blocks: PositiveInt = 1
    untrained: bool = False
    set: list[str] = Field(default_factory=list)
    views: list[str] = Field(default_factory=list)
    """Overrides for every entry of `augmentations`."""
    rate: PositiveFloat | None = None
    """The effective learning rate, whatever the scale's batch size."""
    projector: PositiveFloat = 1
    """A factor on the widths of Barlow Twins' and GUESS's projector."""
    published: str | None = None
    """The row's label in published.csv, if that is not its own."""


class Part(Options):
    """One table. Its data sets and epochs are those of the full protocol."""

    title: str = ""
    datasets: Annotated[list[str], Field(min_length=1)]
    transfer: list[str] = Field(default_factory=list)
    epochs: Annotated[tuple[PositiveInt, ...], Field(min_length=1)] = (PAPER_EPOCHS,)
    metrics: Annotated[tuple[Metric, ...], Field(min_length=1)] = ("linear", "knn")
    rows: Annotated[dict[str, Row], Field(min_length=1)]


class Experiment(Options):
    title: str
    validation: Annotated[float, Field(gt=0, lt=1)] | None = None
    """Score on this share of the training images, and leave the test split alone."""
    parts: Annotated[list[Part], Field(min_length=1)]


class Transfer(Options):
    datasets: list[str]
    targets: list[str]


class Scale(Options):
    group: str
    epochs: PositiveFloat
    datasets: list[str] = Field(default_factory=list)
    transfer: Transfer = Transfer(datasets=[], targets=[])
    batch_size: PositiveInt | None = None
    projector: PositiveInt | None = None
    rates: dict[str, PositiveFloat] = Field(default_factory=dict)
    set: list[str] = Field(default_factory=list)
    methods: dict[str, list[str]] = Field(default_factory=dict)

    @property
    def is_reduced(self) -> bool:
        return self.epochs < 1

    def shorten(self, epochs: int) -> int:
        return math.ceil(round(epochs * self.epochs, 6))


def load_experiment(name_or_path: str) -> Experiment:
    shipped = {path.stem: path for path in sorted(HERE.glob("tables/*.yaml"))}
    path = shipped.get(name_or_path, Path(name_or_path).expanduser())
    if not path.is_file():
        hint = suggest(name_or_path, shipped)
        raise InputError(f"There is no experiment {path}.{hint} Shipped: {', '.join(shipped)}.")
    return Experiment.parse(_read(path))


def load_scale(name: str) -> Scale:
    return Scale.parse(_read(HERE / "scales.yaml")[name])


def _read(path: Path) -> Any:
    try:  # Unlike PyYAML's, this loader refuses a row that is given twice.
        return OmegaConf.to_container(OmegaConf.load(path))
    except (yaml.YAMLError, OmegaConfBaseException, ValueError) as error:
        raise InputError(f"Cannot read {path}: {error}") from error
