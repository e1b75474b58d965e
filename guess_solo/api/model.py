"""A finished run, for use from Python."""

import itertools
import numbers
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from guess_solo.api.outputs import Embeddings, Predictions
from guess_solo.config.data import Data
from guess_solo.config.hardware import choose_device, count_workers
from guess_solo.config.overrides import listed
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.intake import read_each
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.data.sources.given import Images, Place, source_of
from guess_solo.errors import InputError
from guess_solo.evaluation.features import batch_size_for, frozen, in_precision
from guess_solo.evaluation.predictor import Classifier, classifier_of
from guess_solo.evaluation.uncertainty import agreement, entropy
from guess_solo.evaluation.vote import majority_vote, mean_probabilities
from guess_solo.messages import log
from guess_solo.runs.folder import Run
from guess_solo.runs.networks import load_network
from guess_solo.runs.outputs import check_output, writing
from guess_solo.runs.using import config_for_use, labels_for

if TYPE_CHECKING:
    from guess_solo.api.reviewing import Review

REVIEW_BUDGET = 50


def load(run: Place, overrides: Sequence[str] = ()) -> "Model":
    """Open a finished run. `overrides` are the `key=value` pairs that `evaluate` takes."""
    return Model(Run(Path(run).expanduser()), overrides)


class _Batch(NamedTuple):
    rows: list[int]
    features: Tensor
    """Blocks x N x features."""


class Model:
    """The `backbones` of a run's blocks, and `preprocess`, which makes a PIL image their input."""

    def __init__(self, run: Run, overrides: Sequence[str] = (), own: Data | None = None) -> None:
        """`own` holds the run's images, if they came from Python and are still at hand."""
        self._run, self._overrides, self._own = run, listed(overrides), own
        self._cfg = cfg = config_for_use(run, overrides, own)
        run.check_finished(cfg.ensemble.size)
        self.preprocess = Preprocessing.of(
            cfg.input_view, run.read_config().data.centre, cfg.data.bands
        )
        blocks = map(run.checkpoint_path, range(cfg.ensemble.size))
        self.backbones = [frozen(load_network(path, cfg), choose_device(cfg)) for path in blocks]

    @property
    def path(self) -> Path:
        """The run's folder, which the commands and `load` take."""
        return self._run.path

    def embed(self, images: Images) -> Embeddings:
        """Each readable image's features, with the blocks' side by side."""
        images = self._unlabelled(images)
        paths, (rows, embeddings) = np.array(images.names()), self._embedded(images)
        return Embeddings(paths[rows], embeddings, np.delete(paths, rows))

    def predict(self, images: Images, data: Images = None) -> Predictions:
        """Classify by the blocks' vote. With `data`, fit the classifier on those labels first."""
        images, rows, parts = self._unlabelled(images), list[int](), []
        paths, classifier = np.array(images.names()), self._classifier(data)
        for batch in self._features(images):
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
        self, data: Images = None, untrained: bool = False, shots: Sequence[int] = ()
    ) -> dict[str, Any]:
        """The content of `evaluation.json`, for the run's labelled images or those of `data`."""
        from guess_solo.evaluation.evaluator import evaluate

        return evaluate(self._run, self._overrides, untrained, self._data(data) or self._own, shots)

    def review(self, images: Images, data: Images = None, budget: int | None = None) -> "Review":
        """The `budget` images to label next (50), suspect labels in `data`, copies and outliers."""
        from guess_solo.api.reviewing import review_of, with_labels

        _check_count("budget", budget := REVIEW_BUDGET if budget is None else budget)
        subject, is_held_out = with_labels(
            self._unlabelled(images), images, data, self._data(data), self._cfg.data
        )
        rows, features = self._embedded(subject)
        return review_of(subject, is_held_out, rows, torch.from_numpy(features), budget)

    def similar(self, image: Images, images: Images, count: int = 20) -> list[dict[str, Any]]:
        """The `path` and the `score`, a cosine, of the `images` that are nearest to `image`."""
        _check_count("count", count)
        if len(query := self._unlabelled(image)) != 1:
            raise InputError(f"Name one image to compare with, not {len(query)}.")
        asked, found = self._embedded(query)[1], self.embed(images)
        rows = F.normalize(
            torch.from_numpy(np.r_[asked, found.embeddings] - found.embeddings.mean(0))
        )
        scores, best = (rows[1:] @ rows[0]).topk(min(count, len(found.paths)))
        pairs = zip(found.paths[best.numpy()].tolist(), scores.tolist(), strict=True)
        return [{"path": path, "score": round(score, 6)} for path, score in pairs]

    def export(
        self, format: str, out: Place, block: int | None = None, data: Images = None
    ) -> list[Path]:
        """Write the model in one of the formats of `guess-solo export`. Return the files."""
        from guess_solo.export.formats import ONE_BACKBONE, Networks, export, files_of

        if self._cfg.teacher.joined and format in ONE_BACKBONE:
            log.warning(
                "%s holds the student alone. The ONNX formats hold the teacher too.", format
            )
            student = Model(self._run, [*self._overrides, "teacher.joined=false"], self._own)
            return student.export(format, out, block, data)
        path = Path(out).expanduser()
        for file in (files := files_of(format, path)):
            check_output(file, self._run, self._overrides, data)
        networks = Networks(self._cfg, self.backbones, self.preprocess)
        with writing(*files):
            return export(networks, format, path, block, lambda: self._classifier(data))

    def _data(self, data: Images) -> Data | None:
        return labels_for(self._run, self._overrides, data)

    def _classifier(self, data: Images) -> Classifier:
        return classifier_of(self._run, self._cfg, self.backbones, self._data(data))

    def _unlabelled(self, images: Images) -> ImageSet:
        source = source_of(images, self._cfg.data.file_channels)
        rows, labels = np.arange(len(source)), np.full(len(source), UNLABELLED)
        data = self._cfg.data
        return ImageSet(source, rows, labels, [], bands=data.bands, file_checks=data.file_checks)

    def _embedded(self, images: ImageSet) -> tuple[list[int], np.ndarray]:
        width = len(self.backbones) * cast(int, self.backbones[0].num_features)
        rows, embeddings = list[int](), np.empty((len(images), width), np.float32)
        for batch in self._features(images):
            embeddings[len(rows) :][: len(batch.rows)] = batch.features.transpose(0, 1).flatten(1)
            rows += batch.rows
        return rows, embeddings[: len(rows)]

    @torch.no_grad()
    def _features(self, images: ImageSet) -> Iterator[_Batch]:
        cfg, size = self._cfg, batch_size_for(self.preprocess.shape)
        framed = read_each(images, self.preprocess.framed, cfg.data.unreadable, count_workers(cfg))
        while chunk := dict(itertools.islice(framed, size)):
            inputs = self.preprocess.normalise(np.stack(list(chunk.values())))
            inputs = inputs.to(choose_device(cfg))
            with in_precision(cfg):
                features = torch.stack([net(inputs) for net in self.backbones])
            yield _Batch(list(chunk), features.float().cpu())


def _check_count(name: str, count: int) -> None:
    if not isinstance(count, numbers.Integral) or count < 1:
        raise InputError(f"{name} must be a whole number of 1 or more, not {count!r}.")
