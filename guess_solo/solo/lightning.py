"""The Lightning namespace that the solo-learn at hand is built on. The two do not mix."""

import logging
import os
import warnings
from typing import TYPE_CHECKING, Any

import torch

from guess_solo.solo.discovery import IS_MAIN

if TYPE_CHECKING or not IS_MAIN:
    import pytorch_lightning as pl
    from pytorch_lightning.plugins import environments
else:
    import lightning.pytorch as pl
    from lightning.pytorch.plugins import environments

__all__ = [
    "environments",
    "has_taken_all_steps",
    "is_logging_step",
    "is_rank_zero",
    "pl",
    "quieten",
]

if not torch.cuda.is_available():
    # Lightning sets this, and every optimiser step would then search for NVIDIA's library anew.
    os.environ.pop("PYTORCH_NVML_BASED_CUDA_CHECK", None)


def is_rank_zero() -> bool:
    """Known before a trainer exists, from the launcher's environment."""
    # Lightning takes the first process of every node for rank 0, until it has a trainer.
    is_first_node = os.environ.get("GROUP_RANK", os.environ.get("NODE_RANK", "0")) == "0"
    return is_first_node and pl.utilities.rank_zero_only.rank == 0  # type: ignore[attr-defined]


def is_logging_step(trainer: Any) -> bool:
    """Whether the figures of the step that is under way, or about to be, will be written."""
    every = trainer.log_every_n_steps
    return bool(every) and (trainer.global_step + 1) % every == 0


def has_taken_all_steps(trainer: pl.Trainer) -> bool:
    return trainer.global_step >= trainer.estimated_stepping_batches


def quieten() -> None:
    """Print our own messages on one rank, and none of Lightning's tips for each block."""
    if not is_rank_zero():
        logging.getLogger("guess_solo").setLevel(logging.ERROR)
    fabric = "lightning.fabric" if IS_MAIN else "lightning_fabric"
    for name in (pl.__name__, fabric):
        logging.getLogger(name).setLevel(logging.WARNING)
    pl.disable_possible_user_warnings()
    # Lightning's and solo-learn's own uses of deprecated torch APIs.
    warnings.filterwarnings("ignore", ".*(LeafSpec|weight_norm` is deprecated)")
    warnings.filterwarnings("ignore", "Total length of `list`")  # A run may hold out no images.
