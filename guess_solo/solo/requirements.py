"""What solo-learn's baselines need of a config. They would fail on it only in their first step."""

from typing import Any

from guess_solo.errors import InputError
from guess_solo.solo.discovery import IS_MAIN

TWO_VIEWS = (
    "All4One", "MoCoV2Plus", "NNBYOL", "NNCLR", "NNSiam", "ReSSL", "SimSiam", "VIbCReg", "VICReg",
    *(() if IS_MAIN else ("DINO",)),
)  # fmt: skip
TWO_VIEWS_OR_MORE = ("BYOL", "DINO", "MoCoV3", "SimCLR", "SwAV", "WMSE")
QUEUES_OF_WHOLE_BATCHES = ("All4One", "MoCoV2Plus", "NNBYOL", "NNCLR", "NNSiam", "ReSSL")


def views_of(baseline: str) -> dict[str, Any]:
    """`BlockModule`'s limits on the views, for the class of this name."""
    if baseline in TWO_VIEWS:
        return {"min_views": 2, "max_views": 2, "takes_small_views": IS_MAIN}
    return {"min_views": 2} if baseline in TWO_VIEWS_OR_MORE else {}


def check_queue(baseline: str, size: int, batch: int, views: int) -> None:
    """Refuse a `queue_size` that the whole batch, with so many large views, cannot fill."""
    if baseline in QUEUES_OF_WHOLE_BATCHES and (size % batch or not size):
        nearest = max(1, round(size / batch)) * batch
        raise InputError(
            f"method_kwargs.queue_size={size} must be a multiple of the whole batch, {batch}. "
            f"Set method_kwargs.queue_size={nearest}, or change optimizer.batch_size."
        )
    if baseline == "SwAV" and size and views > 2:
        raise InputError("SwAV's queue holds two large views. Set method_kwargs.queue_size=0.")
    if baseline == "SwAV" and IS_MAIN and 0 < size < batch:
        raise InputError(f"method_kwargs.queue_size={size} must be 0, or at least {batch}.")
