"""The licences of the pretrained weights that a run began with or learnt from, as timm has them."""

import contextlib
import functools
from pathlib import Path

from guess_solo.config.schema import Config
from guess_solo.config.teacher import Named, is_run
from guess_solo.errors import InputError
from guess_solo.messages import log
from guess_solo.models.backbones import pretrained_settings
from guess_solo.runs.folder import Run

UNKNOWN = "unknown"
PERMISSIVE = ("apache-2.0", "mit", "bsd-3-clause", "cc-by-4.0")
NON_COMMERCIAL = ("-nc-", "noncommercial")


def licences_of(cfg: Config) -> dict[str, str]:
    """Each licence by timm's name, or by the name of a checkpoint of unknown origin."""
    names = [cfg.backbone.name] if cfg.backbone.pretrained else []
    places = [cfg.backbone.checkpoint]
    for network in cfg.teacher.networks:
        if is_run(network):
            places.append(network)
        elif cfg.teacher.provenance_of(network):
            places.append(Named.parse(network).file)
        else:
            names.append(Named.parse(network).name)
    found = {name: licence_of(name) for name in names}
    for place in filter(None, places):
        found |= _inherited(Path(place))
    return found


def licence_of(name: str) -> str:
    return pretrained_settings(name).license or UNKNOWN


@functools.cache
def warn_of_licence(name: str) -> None:
    """Warn once for each network whose weights may not be used for everything."""
    if (licence := licence_of(name)) in PERMISSIVE:
        return
    is_non_commercial = any(word in licence for word in NON_COMMERCIAL)
    log.warning(
        "timm gives the licence of %s as %s. %s It may bind your exports too.",
        *(name, licence, "That is non-commercial." if is_non_commercial else "Read it before use."),
    )


def _inherited(place: Path) -> dict[str, str]:
    for folder in (place, *place.parents[:2]):  # A run, or a block's checkpoint in one.
        with contextlib.suppress(InputError, OSError, RecursionError):
            if Run(folder).config_path.is_file():
                return licences_of(Run(folder).read_config())
    return {place.name: UNKNOWN}
