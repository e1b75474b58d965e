"""A finished run, for use from Python."""

import itertools
import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple, cast

import numpy as np
import torch
from torch import Tensor

from guess_solo.data.datasets import list_images
from guess_solo.data.images import read_image
from guess_solo.data.intake import read_each
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.downstream import exports
from guess_solo.downstream.classifier import Classifier, classifier_of
from guess_solo.downstream.outputs import Embeddings, Predictions
from guess_solo.errors import InputError
from guess_solo.evaluation import evaluator
from guess_solo.evaluation.features import frozen
from guess_solo.evaluation.uncertainty import agreement, entropy
from guess_solo.evaluation.vote import majority_vote, mean_probabilities
from guess_solo.runs.checkpoints import load_backbone
from guess_solo.runs.folder import Run
from guess_solo.runs.hardware import choose_device, count_workers

Place = str | os.PathLike[str]
Images = Place | Sequence[Place]
"""A folder, a CSV or a picture, or several of these."""

PIXELS_A_BATCH = 2**18
MIN_BATCH = 32


def load(run: Place, overrides: Sequence[str] = ()) -> "Model":
    """Open a finished run. `overrides` are the `key=value` pairs that `evaluate` takes."""
    return Model(Run(_path(run)), overrides)


class _Batch(NamedTuple):
    rows: list[int]
    features: Tensor
    """Blocks x N x features."""


class Model:
    """The `backbones` of a run's blocks, and `preprocess`, which makes a PIL image their input."""

    def __init__(self, run: Run, overrides: Sequence[str] = ()) -> None:
        self._run, self._overrides = run, list(overrides)
        self._cfg = cfg = evaluator.evaluation_config(run, overrides)
        run.check_finished(cfg.ensemble.size)
        self.preprocess = Preprocessing.of(cfg.augmentations[0], run.read_config().data.centre)
        blocks = map(run.checkpoint_path, range(cfg.ensemble.size))
        self.backbones = [frozen(load_backbone(path), choose_device(cfg)) for path in blocks]

    def embed(self, images: Images) -> Embeddings:
        """Each readable image's features, with the blocks' side by side."""
        paths, rows = _list(images), list[int]()
        width = len(self.backbones) * cast(int, self.backbones[0].num_features)
        embeddings = np.empty((len(paths), width), np.float32)
        for batch in self._features(paths):
            embeddings[len(rows) :][: len(batch.rows)] = batch.features.transpose(0, 1).flatten(1)
            rows += batch.rows
        return Embeddings(paths[rows], embeddings[: len(rows)], np.delete(paths, rows))

    def predict(self, images: Images, data: Place | None = None) -> Predictions:
        """Classify by the blocks' vote. With `data`, fit the classifier on those labels first."""
        paths, classifier, rows, parts = _list(images), self._classifier(data), list[int](), []
        for batch in self._features(paths):
            logits = classifier.probes(batch.features)
            vote, probabilities = majority_vote(logits), mean_probabilities(logits)
            doubt = agreement(logits, vote), entropy(probabilities)
            parts.append((vote, *doubt, probabilities, logits.argmax(dim=2).T))
            rows += batch.rows
        votes, shares, entropies, means, blocks = (
            torch.cat(part).numpy() for part in zip(*parts, strict=True)
        )
        names = np.array(classifier.classes)
        return Predictions(
            paths=paths[rows],
            vote=names[votes],
            agreement=shares,
            entropy=entropies,
            block_votes=names[blocks],
            classes=names,
            probabilities=means,
            skipped=np.delete(paths, rows),
        )

    def evaluate(
        self, data: Place | None = None, untrained: bool = False, shots: Sequence[int] = ()
    ) -> dict[str, Any]:
        """The content of `evaluation.json`, for the run's labelled images or those of `data`."""
        return evaluator.evaluate(self._run, self._overrides, untrained, _optional(data), shots)

    def export(
        self, format: str, out: Place, block: int | None = None, data: Place | None = None
    ) -> list[Path]:
        """Write `torchvision`, `timm`, `safetensors`, `onnx` or `detectron2`. Return the files."""
        source = exports.Source(self._cfg, self.backbones, self.preprocess)
        return exports.export(source, format, _path(out), block, lambda: self._classifier(data))

    def _classifier(self, data: Place | None) -> Classifier:
        return classifier_of(self._run, self._cfg, self.backbones, _optional(data))

    @torch.no_grad()
    def _features(self, paths: np.ndarray) -> Iterator[_Batch]:
        cfg, size = self._cfg, max(MIN_BATCH, PIXELS_A_BATCH // self.preprocess.crop**2)
        squares = read_each(paths, self._read, cfg.data.unreadable, count_workers(cfg))
        while chunk := dict(itertools.islice(squares, size)):
            inputs = self.preprocess.normalise(np.stack(list(chunk.values())))
            inputs = inputs.to(choose_device(cfg))
            yield _Batch(list(chunk), torch.stack([net(inputs) for net in self.backbones]).cpu())

    def _read(self, path: Path) -> np.ndarray:
        return self.preprocess.square(read_image(path))


def _path(place: Place) -> Path:
    return Path(place).expanduser()


def _optional(place: Place | None) -> Path | None:
    return None if place is None else _path(place)


def _list(images: Images) -> np.ndarray:
    places = [images] if isinstance(images, str | os.PathLike) else images
    if not len(places):
        raise InputError("There are no images to read.")
    return np.array([path for place in places for path in list_images(_path(place))])
