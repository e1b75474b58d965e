"""The Lightning namespace that the solo-learn at hand is built on. The two do not mix."""

import logging
import warnings
from typing import TYPE_CHECKING

from guess_solo.host.discovery import IS_MAIN

if TYPE_CHECKING or not IS_MAIN:
    import pytorch_lightning as pl
else:
    import lightning.pytorch as pl

__all__ = ["is_rank_zero", "pl", "quiet_lightning"]


def is_rank_zero() -> bool:
    """Known before a trainer exists, from the launcher's environment."""
    return pl.utilities.rank_zero_only.rank == 0  # type: ignore[attr-defined]


def quiet_lightning() -> None:
    """Silence Lightning's banners and tips, which would repeat for every block."""
    fabric = "lightning.fabric" if IS_MAIN else "lightning_fabric"
    for name in (pl.__name__, fabric):
        logging.getLogger(name).setLevel(logging.WARNING)
    pl.disable_possible_user_warnings()
    warnings.filterwarnings(
        "ignore", ".*LeafSpec"
    )  # Lightning's own use of a deprecated torch API.
