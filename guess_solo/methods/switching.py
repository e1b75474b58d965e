"""Lets `method=...` switch the method of one of our recipes."""

import logging
from collections.abc import Mapping
from typing import Any

from guess_solo.solo.baselines import METHODS
from guess_solo.solo.module import BlockModule

log = logging.getLogger(__name__)


def without_idle_keys(
    name: str, values: Mapping[str, Any], method: type[BlockModule]
) -> dict[str, Any]:
    """Drop, with a warning, the `method_kwargs` that only another of our methods takes."""
    own = method.option_keys()
    ours = (other for other in METHODS.values() if issubclass(other, BlockModule))
    theirs = {key for other in ours for key in other.option_keys() or ()}
    idle = [key for key in values if own is not None and key in theirs and key not in own]
    # Every scale sets the projector's widths, whether or not the method has one.
    if named := [key for key in idle if not key.endswith("_dim")]:
        log.warning("%s ignores method_kwargs.%s.", name, ", method_kwargs.".join(named))
    return {key: value for key, value in values.items() if key not in idle}
