"""The config with which a stored run is used on this machine."""

from collections.abc import Sequence
from typing import Any

from guess_solo.config.data import Data
from guess_solo.config.overrides import key_of, listed, merged, overridden
from guess_solo.config.schema import Config
from guess_solo.config.section import Role
from guess_solo.data.sources.layouts import with_splits
from guess_solo.data.sources.places import names_labelled_orbits
from guess_solo.data.sources.trees import is_tree
from guess_solo.errors import InputError, suggest


def shots_override(shots: Sequence[int]) -> list[str]:
    """`--shots` as a list of overrides, which is empty without any."""
    return [f"evaluation.shots=[{','.join(map(str, shots))}]"] if len(shots) else []


def config_for_use(stored: Config, overrides: Sequence[str], data: Data | None = None) -> Config:
    """A run's config under `overrides`, with any labelled `data` in place of its own images."""
    keys, settable = list(map(key_of, listed(overrides))), sorted(Config.keys_of(Role.USE))
    for key in keys:
        if key not in settable:
            raise InputError(
                f"A trained run cannot set {key}.{suggest(key, settable)} "
                f"It takes {', '.join(settable)}."
            )
    trained = stored.data
    stored = stored.model_copy(update={"data": trained.pointing_at(data or trained)})
    # The machine that trained the run says nothing about this one.
    fresh: dict[str, Any] = {"accelerator": "auto", "devices": 1}
    if trained.unreadable == "skip":  # That was allowed for the training images alone.
        fresh["data"] = {"unreadable": "auto"}
    changes = overridden(fresh, overrides)
    cfg = Config.parse(merged(stored.model_dump(mode="json"), changes))
    cfg.data = cfg.data.holding(stored.data.given)
    if "data.train_path" in keys:
        cfg.data = with_splits(cfg.data.model_copy(update={"no_labels": False}))
    is_open = not cfg.data.orbits and "data.orbits" not in keys
    if is_open and (data or cfg.evaluation.shots) and _reads_orbits(cfg, trained):
        cfg.data.orbits = "files"
    return cfg


def _reads_orbits(cfg: Config, trained: Data) -> bool:
    """Whether to read folders within a class as orbits, which they need not be."""
    if cfg.data.given:
        return cfg.data.given.has_orbits
    places = cfg.data.train_places
    is_wanted = trained.orbits == "files" or (
        cfg.evaluation.shots and not all(map(is_tree, places))
    )
    return bool(is_wanted) and not cfg.data.is_published and names_labelled_orbits(places)
