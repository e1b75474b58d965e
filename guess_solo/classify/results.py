"""What `embed` and `predict` give, and their files."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Self

import numpy as np
from torch import Tensor

from guess_solo.classify.feature_files import write_features
from guess_solo.classify.heads.head import Answers
from guess_solo.classify.heads.intervals import Estimate
from guess_solo.data.classes import labels_for
from guess_solo.data.image_set import ImageSet
from guess_solo.runs.outputs import write_outputs
from guess_solo.spreadsheet import to_csv


@dataclass(frozen=True)
class Embeddings:
    paths: np.ndarray
    embeddings: np.ndarray
    skipped: np.ndarray
    """The paths that could not be read."""

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write an .npz of the three arrays or, for a name like `NAME.parquet`, Parquet."""
        write_features(Path(path), [self.embeddings], self.paths, self.skipped)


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
    confidence: np.ndarray
    """The chance that each answer is right."""
    strangeness: np.ndarray
    """How unlike the known images each is. With labels of one class, there is no `vote`."""
    unfamiliar: np.ndarray
    labels: np.ndarray | None = None
    """What the classifier's own labels say of each image, or an empty text."""
    accepted: np.ndarray | None = None
    """Whether each answer is accepted. Set only with `max_error`."""
    flagged: np.ndarray | None = None
    """Whether each image is flagged. Set only with `find`."""
    maps: np.ndarray | None = None
    """The files of the heat maps, if they were asked for."""
    has_drifted: bool = False
    checks: int = 0
    """The number of labels that were drawn at random."""
    missing_checks: int = 0
    """If they are too few for `max_error`, how many more it takes at best."""
    error_rate: Estimate | None = None
    """The share of wrong answers in percent, if there are checks that stand for these images."""
    counts: dict[str, dict[str, int]] = field(default_factory=dict)
    """Each class's `answers` and, where there is an `error_rate`, `estimate`, `low` and `high`."""
    notes: list[str] = field(default_factory=list)
    """How far to trust the answers, in the sentences that the command prints."""

    @property
    def is_ranking(self) -> bool:
        return len(self.classes) == 1

    @classmethod
    def of(
        cls,
        answers: Answers,
        confidence: Tensor,
        strangeness: Tensor,
        classes: list[str],
        paths: np.ndarray,
        skipped: np.ndarray,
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
            confidence=confidence.numpy(),
            strangeness=strangeness.numpy(),
            unfamiliar=strangeness.numpy() > 1,
        )

    @classmethod
    def ranked(
        cls, strangeness: np.ndarray, classes: list[str], paths: np.ndarray, skipped: np.ndarray
    ) -> Self:
        """Predictions with strangeness alone, since good images do not say where good ends."""
        blank, unknown = np.full((len(paths), 1), ""), np.full((len(paths), 1), np.nan)
        return cls(
            *(paths, blank[:, 0], unknown[:, 0], unknown[:, 0], blank, np.array(classes), unknown),
            *(skipped, unknown[:, 0], strangeness, np.zeros(len(paths), bool)),
        )

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a CSV, with the least certain or the strangest image first."""
        columns = {"path": self.paths, "vote": self.vote}
        if not self.is_ranking:
            columns |= {"agreement": _rounded(self.agreement), "entropy": _rounded(self.entropy)}
            columns |= {f"block_{block}": votes for block, votes in enumerate(self.block_votes.T)}
            columns |= {"confidence": _rounded(self.confidence), "unfamiliar": self.unfamiliar}
        columns["strangeness"] = _rounded(self.strangeness, 6)
        asked = {"accepted": self.accepted, "flagged": self.flagged, "map": self.maps}
        columns |= {name: values for name, values in asked.items() if values is not None}
        order = np.lexsort([-self.strangeness, np.nan_to_num(self.confidence)])
        rows = zip(*(values[order].tolist() for values in columns.values()), strict=True)
        write_outputs({Path(path): to_csv([list(columns), *rows])})


def read_and_skipped(images: ImageSet, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The paths of the images with these `rows` of their source, and those of the others."""
    paths, is_read = np.array(images.names()), np.isin(images.rows, rows)
    return paths[is_read], paths[~is_read]


def _rounded(values: np.ndarray, digits: int = 4) -> np.ndarray:
    """The values rounded, and without the minus sign that a zero can get."""
    return abs(values.astype(float)).round(digits)
