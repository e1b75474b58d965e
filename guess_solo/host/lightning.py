"""The Lightning namespace that the solo-learn at hand is built on. The two do not mix."""

import logging
import warnings
from typing import TYPE_CHECKING

from guess_solo.host.discovery import IS_MAIN

if TYPE_CHECKING or not IS_MAIN:
    import pytorch_lightning as pl
else:
    import lightning.pytorch as pl

__all__ = ["is_rank_zero", "pl", "set_up_logging"]


def is_rank_zero() -> bool:
    """Known before a trainer exists, from the launcher's environment."""
    return pl.utilities.rank_zero_only.rank == 0  # type: ignore[attr-defined]


def set_up_logging() -> None:
    """Print our own messages on one rank, and none of Lightning's tips for each block."""
    log = logging.getLogger("guess_solo")
    log.handlers = [logging.StreamHandler()]
    log.propagate = False
    log.setLevel(logging.INFO if is_rank_zero() else logging.ERROR)

    fabric = "lightning.fabric" if IS_MAIN else "lightning_fabric"
    for name in (pl.__name__, fabric):
        logging.getLogger(name).setLevel(logging.WARNING)
    pl.disable_possible_user_warnings()
    # Lightning's and solo-learn's own uses of deprecated torch APIs.
    warnings.filterwarnings("ignore", ".*(LeafSpec|weight_norm` is deprecated)")
