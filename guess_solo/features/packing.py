"""Features as the bytes that the store and a classifier keep."""

from collections.abc import Sequence

import numpy as np
import torch

from guess_solo.models.projection import step_of

STEP_BYTES = 4


def pack(vectors: np.ndarray, is_rounded: bool) -> list[bytes]:
    """Each of N x D rows as floats or, if it `is_rounded`, as its step and a byte a feature."""
    if not is_rounded:
        return [vector.tobytes() for vector in vectors]
    steps = step_of(torch.from_numpy(vectors)).numpy()
    levels = (vectors / steps).round().astype(np.int8)
    return [step.tobytes() + row.tobytes() for step, row in zip(steps, levels, strict=True)]


def unpack(values: Sequence[bytes], is_rounded: bool) -> np.ndarray:
    rows = np.frombuffer(b"".join(values), np.int8).reshape(len(values), -1)
    if not is_rounded:
        return rows.view(np.float32)
    return rows[:, STEP_BYTES:] * rows[:, :STEP_BYTES].view(np.float32)
