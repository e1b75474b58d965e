"""A run as scikit-learn's transformer and classifier. Neither touches its stored classifier."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from sklearn.base import BaseEstimator, ClassifierMixin, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from guess_solo.classify.heads.head import Answers
from guess_solo.classify.loaded import LoadedRun
from guess_solo.config.data import Data, Reading
from guess_solo.config.overrides import listed
from guess_solo.data.classes import Classes, labels_for
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.sources.given import Images, Place, is_frame, labelled
from guess_solo.data.sources.memory import Items
from guess_solo.data.sources.places import listed_rows
from guess_solo.data.sources.sheets import sheet_of_frame
from guess_solo.data.splits import check_classes
from guess_solo.data.table import Table
from guess_solo.errors import InputError
from guess_solo.features.encoder import Features
from guess_solo.runs.folder import Run


class _OnARun(BaseEstimator):
    def __init__(self, run: Place, overrides: Sequence[str] = ()) -> None:
        self.run = run
        self.overrides = overrides

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the run's path, and not its networks."""
        return {key: value for key, value in super().__getstate__().items() if key != "_opened"}

    def _loaded(self) -> LoadedRun:
        # Skipping an image would shift the rows of all later ones.
        overrides = [*listed(self.overrides), "data.unreadable=error"]
        run, opened = Run(Path(self.run).expanduser()), getattr(self, "_opened", None)
        if not opened or (opened.run, opened.overrides) != (run, overrides):
            self._opened = LoadedRun(Run.open(run.path), overrides)
        return self._opened

    def _embed(self, X: Any) -> Features:
        """The features of `X`, with a row for each of its entries."""
        loaded = self._loaded()
        if is_frame(X):
            X = Table(listed_rows(sheet_of_frame(X), Reading.of(loaded.overrides)))
        elif getattr(X, "ndim", 0) >= 3:  # Three grey images are not one with three channels.
            X = list(X)
        images = loaded.uncut_images(X)
        if isinstance(X, str | os.PathLike) or len(images) != len(X):
            raise InputError("X needs a path or an image for each row, and no folder or table.")
        return loaded.embed(images, is_quiet=True)


class ImageFeatures(TransformerMixin, _OnARun):
    """Turns images into a run's features, for any of scikit-learn's models.

    `X` is a list, array or Series of paths or of images, or a DataFrame with a column of paths.

    Args:
        run: The run's folder. Each image goes through its networks once, and is then looked up.
        overrides: The `key=value` strings that `load` takes.
    """

    def fit(self, X: Images, y: Any = None) -> Self:
        """Learn nothing, since the run gives the features."""
        return self

    def transform(self, X: Images) -> np.ndarray:
        """A row of features for each image. One that cannot be read raises an `InputError`."""
        return self._embed(X).side_by_side.numpy()

    def get_feature_names_out(self, input_features: Any = None) -> np.ndarray:
        encoder = self._loaded().encoder
        blank = torch.zeros(1, *encoder.preprocessing.shape, device=encoder.runtime.device)
        with torch.no_grad():
            width = sum(network(blank).shape[1] for network in encoder.networks)
        return np.array([f"feature_{index}" for index in range(width)], dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return True


class ImageClassifier(ClassifierMixin, _OnARun):
    """The classifier that `guess-solo fit` makes, on a run's features.

    `X` is as for `ImageFeatures`. `y` has a class for each image, or a 0 or 1 for each image and
    class. Its labels mean what they would in a table, so `None` and `unlabelled` are left out.

    Args:
        run: The run's folder.
        overrides: The `key=value` strings that `load` takes, such as `data.literal=true`.

    Attributes:
        classes_: The classes, sorted and of the type that `y` had.
    """

    def fit(self, X: Images, y: Any) -> Self:
        """Fit it in memory. The run's own classifier stays as it is."""
        loaded, y = self._loaded(), _as_array(y)
        labels = _meaning_of(y, loaded)
        features = self._embed(X).vectors
        if features.shape[1] != len(y):
            raise InputError(f"There are {features.shape[1]} images and {len(y)} labels.")

        is_labelled = labels.labels != UNLABELLED
        classes = Classes.of(labels.classes, Reading.of(loaded.overrides).literal)
        if len(classes.names) < 2:
            raise InputError(f"A classifier needs two classes or more, and y has {classes.names}.")
        targets = classes.targets(labels.labels[is_labelled])
        if y.ndim == 2:
            self.classes_, targets = np.arange(y.shape[1]), torch.tensor(y[is_labelled] == 1)
        elif classes.is_multilabel:
            self.classes_ = np.array(classes.names)
        else:
            _, firsts = np.unique(labels.labels[is_labelled], return_index=True)
            given = y[is_labelled][firsts]  # Each class as `y` has it, in the order of `targets`.
            given = np.array(given.tolist()) if given.dtype == object else given
            order = np.argsort(given)
            self.classes_, targets = given[order], targets[:, order]
        self.flag_type_ = y.dtype if y.ndim == 2 else None
        head = replace(loaded.head, is_multilabel=y.ndim == 2 or classes.is_multilabel)
        self.head_ = head.fit(features[:, is_labelled], targets)
        return self

    def predict(self, X: Images) -> np.ndarray:
        """Each image's class, in the form that `y` had."""
        chosen = self._answers(X).chosen
        if self.flag_type_ is not None:
            return chosen.numpy().astype(self.flag_type_)
        if self.head_.is_multilabel:
            return labels_for(chosen, self.classes_.tolist())
        return self.classes_[chosen.numpy().argmax(axis=1)]

    def predict_proba(self, X: Images) -> np.ndarray:
        """A row for each image, with the probability of each of `classes_`."""
        return self._answers(X).probabilities.numpy()

    def _answers(self, X: Images) -> Answers:
        check_is_fitted(self, "head_")
        return self.head_.answers(self._embed(X).vectors)


def _as_array(y: Any) -> np.ndarray:
    values = np.asarray(y)
    if values.dtype.kind == "U" and isinstance(y, list):  # NumPy would make "nan" of a NaN.
        values = values if all(isinstance(label, str) for label in y) else np.array(y, object)
    return values[:, 0] if values.ndim == 2 and values.shape[1] == 1 else values


def _meaning_of(y: np.ndarray, loaded: LoadedRun) -> ImageSet:
    """The labels as any other command would take them, without their images."""
    reading = Reading.of(loaded.overrides)
    labels = ImageSet.of(labelled(Items([(None, label) for label in y], channels=1), reading))
    check_classes(labels, Data.parse({"dataset": "python", "literal": reading.literal}))
    return labels
