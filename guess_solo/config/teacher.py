"""The `teacher` section of the config."""

import os
import re
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import AfterValidator, Field, model_validator

from guess_solo.config.data import resolved
from guess_solo.config.provenance import Provenance
from guess_solo.config.section import Options, Role
from guess_solo.config.views import Side
from guess_solo.errors import InputError


def timm_name(text: str) -> str:
    """A model's name without the owner by which the Hugging Face Hub knows it."""
    name = re.sub(r"^(hf[-_]hub:|https://huggingface\.co/)?timm/", "", text)
    if name.startswith(("hf-hub:", "hf_hub:")):
        raise InputError(
            f"{text} is not one of timm's own. Download its weights, and write NAME=FILE."
        )
    return name


class Named(NamedTuple):
    """A timm model as `NAME`, or as `NAME=FILE` with its weights in a local file."""

    name: str
    file: str | None

    @classmethod
    def parse(cls, text: str) -> Self:
        name, _, file = text.partition("=")
        return cls(timm_name(name), resolved(file) if file else None)

    def __str__(self) -> str:
        return f"{self.name}={self.file}" if self.file else self.name


def is_run(network: str) -> bool:
    """Whether a checked entry of `teacher.networks` is a run's folder, which is absolute."""
    return Path(network).is_absolute()


def _absolute(network: str) -> str:
    is_path = any(mark in timm_name(network.partition("=")[0]) for mark in (os.sep, "/"))
    if is_path or Path(network, "config.yaml").is_file() or Path(network).is_file():
        return str(Path(network).expanduser().resolve())
    return str(Named.parse(network))


class Teacher(Options):
    networks: list[Annotated[str, AfterValidator(_absolute)]] = Field(default_factory=list)
    """Networks as `NAME[=FILE]`, checkpoints that record their backbone, and finished runs."""
    provenance: Annotated[list[Provenance | None], Role.FREE] = Field(default_factory=list)
    """What each of them that is a checkpoint tells of itself. Composition fills it in."""
    size: Side | None = None
    """The side of the images that the teachers are shown. By default, the first view's."""
    view: Literal["whole", "same"] = "whole"
    joined: Annotated[bool, Role.FREE, Role.USE] = False
    """Whether the run's features are the teachers' beside the student's."""
    student_share: Annotated[float, Field(gt=0, lt=1), Role.FREE, Role.USE] = 0.4
    """The student's share of the squared length of joined features."""

    def provenance_of(self, network: str) -> Provenance | None:
        return dict(zip(self.networks, self.provenance, strict=False)).get(network)

    @model_validator(mode="after")
    def _can_be_joined(self) -> Self:
        if self.joined and (not self.networks or any(map(is_run, self.networks))):
            raise ValueError("teacher.joined needs teacher.networks, all of them timm's.")
        return self
