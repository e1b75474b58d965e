"""What a file of weights tells of its backbone."""

from typing import Any

from pydantic import Field

from guess_solo.config.section import Options
from guess_solo.models.backbones import Stem
from guess_solo.models.sizes import Size


class Provenance(Options):
    """How a backbone was built and fed when it was trained. What is not known is empty."""

    name: str = ""
    stem: Stem | None = None
    kwargs: dict[str, Any] = Field(default_factory=dict)
    method: str = ""
    size: Size | None = None
    mean: tuple[float, ...] = ()
    std: tuple[float, ...] = ()

    def kwargs_for(self, name: str) -> dict[str, Any]:
        """The constructor's arguments, if they are those of a backbone of this name."""
        return self.kwargs if name == self.name else {}
