"""What `embed` and `predict` give, and their files."""

import os
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from guess_solo.runs.files import replacing
from guess_solo.runs.outputs import write_outputs, writing
from guess_solo.spreadsheet import to_csv


@dataclass(frozen=True)
class Embeddings:
    paths: np.ndarray
    embeddings: np.ndarray
    skipped: np.ndarray
    """The paths that could not be read."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """As an .npz of the three arrays, which needs no pickle."""
        with writing(Path(path)), replacing(Path(path)) as draft, draft.open("wb") as file:
            np.savez(file, **vars(self))


@dataclass(frozen=True)
class Predictions:
    paths: np.ndarray
    vote: np.ndarray
    """The name of each image's class."""
    agreement: np.ndarray
    entropy: np.ndarray
    block_votes: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray
    """The blocks' mean, with a column for each of `classes`."""
    skipped: np.ndarray

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a CSV, the least certain image first."""
        blocks = (f"block_{block}" for block in range(self.block_votes.shape[1]))
        header = ["path", "vote", "agreement", "entropy", *blocks]
        rows = map(self._row, np.argsort(-self.entropy, kind="stable"))
        write_outputs({Path(path): to_csv([header, *rows])})

    def _row(self, row: int) -> list[object]:
        doubt = (round(abs(float(values[row])), 4) for values in (self.agreement, self.entropy))
        return [str(self.paths[row]), str(self.vote[row]), *doubt, *self.block_votes[row].tolist()]
