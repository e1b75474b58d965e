"""What `embed` and `predict` give, and their files."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np

from guess_solo.data.classes import labels_for
from guess_solo.heads.head import Answers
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
    """The name of each image's class, or of its classes as in `miner;rust`."""
    agreement: np.ndarray
    entropy: np.ndarray
    block_votes: np.ndarray
    classes: np.ndarray
    probabilities: np.ndarray
    """The blocks' mean, with a column for each of `classes`."""
    skipped: np.ndarray
    strangeness: np.ndarray | None = None
    """With labels of one class, how unlike those images each is. There is then no `vote`."""
    maps: np.ndarray | None = None
    """The files of the heat maps, if they were asked for."""

    @classmethod
    def of(
        cls, answers: Answers, classes: list[str], paths: np.ndarray, skipped: np.ndarray
    ) -> Self:
        return cls(
            paths=paths,
            vote=labels_for(answers.chosen, classes),
            agreement=answers.agreement.numpy(),
            entropy=answers.entropy.numpy(),
            block_votes=labels_for(answers.by_block, classes).T,
            classes=np.array(classes),
            probabilities=answers.probabilities.numpy(),
            skipped=skipped,
        )

    @classmethod
    def ranked(
        cls, strangeness: np.ndarray, classes: list[str], paths: np.ndarray, skipped: np.ndarray
    ) -> Self:
        """Good images alone do not say where good ends, so no image gets a class."""
        blank, unknown = np.full((len(paths), 1), ""), np.full((len(paths), 1), np.nan)
        doubts = unknown[:, 0], unknown[:, 0]
        return cls(
            paths, blank[:, 0], *doubts, blank, np.array(classes), unknown, skipped, strangeness
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """As a CSV, the least certain or the strangest image first."""
        columns = {"path": self.paths, "vote": self.vote}
        if self.strangeness is None:
            columns |= {"agreement": _rounded(self.agreement), "entropy": _rounded(self.entropy)}
            columns |= {f"block_{block}": votes for block, votes in enumerate(self.block_votes.T)}
        else:
            columns["strangeness"] = _rounded(self.strangeness, 6)
        columns |= {} if self.maps is None else {"map": self.maps}
        order = np.argsort(
            -(self.entropy if self.strangeness is None else self.strangeness), kind="stable"
        )
        rows = zip(*(values[order].tolist() for values in columns.values()), strict=True)
        write_outputs({Path(path): to_csv([list(columns), *rows])})


def _rounded(values: np.ndarray, digits: int = 4) -> np.ndarray:
    """Without the sign that rounding can give a zero."""
    return abs(values.astype(float)).round(digits)
