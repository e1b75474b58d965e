"""A finished run, for use from Python."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
import torch.nn.functional as F

from guess_solo.classify.feature_files import write_features
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.maps import Maps, map_files
from guess_solo.classify.predicting import Bounds, predictions_of
from guess_solo.classify.results import Embeddings, Predictions, read_and_skipped
from guess_solo.classify.sorting import check_sorting, sort_files
from guess_solo.data.sources.given import Images, Place, places_in
from guess_solo.errors import InputError
from guess_solo.messages import log
from guess_solo.models.descriptors import Described
from guess_solo.runs.folder import Run
from guess_solo.runs.outputs import check_output, writing

if TYPE_CHECKING:
    from guess_solo.classify.review.reviewing import Review

REVIEW_BUDGET = 50


def load(run: Place, overrides: Sequence[str] = ()) -> "Model":
    """Open a finished run.

    Args:
        run: Its folder.
        overrides: The `key=value` strings that `guess-solo evaluate` takes.

    Returns:
        The model, with its networks on the best device there is.
    """
    loaded = LoadedRun(Run.open(run), overrides)
    _ = loaded.networks  # A program may outlive the run's folder.
    return Model(loaded)


class Model:
    """A run, ready for use. Each image goes through its networks once, and is then looked up.

    `images` are a folder, an archive, a table or a picture; images or arrays; a list of any of
    these; or a Dataset. `data` are labelled images in any of those forms.

    Attributes:
        path: The run's folder, which the commands and `load` take.
        backbones: Each block's network, as a torch module.
        preprocess: Makes a PIL image or an array their input.
    """

    def __init__(self, loaded: LoadedRun) -> None:
        self._loaded, self._are_handed_out = loaded, False
        self.path, self.preprocess = loaded.run.path, loaded.encoder.preprocessing

    @property
    def backbones(self) -> list[torch.nn.Module]:
        self._are_handed_out = True
        return self._loaded.networks

    @backbones.setter
    def backbones(self, networks: list[torch.nn.Module]) -> None:
        self.backbones[:] = networks

    def _current(self) -> LoadedRun:
        """The run, with a new encoder if the caller may have changed the networks."""
        if self._are_handed_out:
            self._loaded.renew_encoder()
        return self._loaded

    def embed(self, images: Images) -> Embeddings:
        """Compute features.

        Args:
            images: Those that cannot be read are skipped.

        Returns:
            A row for each image, with the blocks' features side by side.
        """
        loaded = self._current()
        features = loaded.embed(named := loaded.images(images))
        paths, skipped = read_and_skipped(named, features.images.rows)
        return Embeddings(paths, features.side_by_side.numpy(), skipped)

    def embed_to(self, images: Images, out: Place) -> tuple[int, int]:
        """Write features as `embed(images).save(out)` would, however many there are.

        Returns:
            The numbers of images and of features.
        """
        loaded, rows, width = self._current(), [], 0
        for part in loaded.embed_in_parts(named := loaded.images(images)):
            rows.append(part.images.rows)
            last, width = part, part.side_by_side.shape[1]
        read = named.select(np.isin(named.rows, np.concatenate(rows)))
        parts = [last] if len(rows) == 1 else loaded.encoder.strict().embed_in_parts(read)
        vectors = (part.side_by_side.numpy() for part in parts)
        write_features(Path(out).expanduser(), vectors, *read_and_skipped(named, read.rows))
        return len(read), width

    def predict(
        self,
        images: Images,
        data: Images = None,
        maps: Place | None = None,
        *,
        max_error: float | None = None,
        find: str | None = None,
        max_missed: float = Bounds.max_missed,
        sort_into: Place | None = None,
    ) -> Predictions:
        """Classify by the blocks' vote or, with labels of one class, rank by strangeness.

        Args:
            images: Those that cannot be read are skipped.
            data: Labels to fit the classifier on. The run keeps them for later calls.
            maps: A folder in which to draw each image with its heat map.
            max_error: The share of the `accepted` answers that may be wrong.
            find: A class, or several as in `crack;hole`, whose images are to be `flagged`.
            max_missed: The share of those images that may go without a flag.
            sort_into: A new folder in which to link each image under its class.

        Returns:
            Each image's class, with how far to trust it.
        """
        loaded, bounds = self._current(), Bounds(max_error, find, max_missed)
        named, classifier = loaded.images(images), loaded.classifier(data)
        inputs = [*places_in(images), *classifier.labels.data.train_places]
        files = map_files(Path(maps).expanduser().absolute(), named, inputs) if maps else {}
        if classifier.memory is not None and (max_error or find or sort_into):
            raise InputError(
                "Labels of one class give nothing to accept, find or sort. Label some faults too."
            )
        bounds.columns(classifier.classes)
        if folder := Path(sort_into).expanduser().absolute() if sort_into else None:
            check_sorting(folder, named, [*inputs, *loaded.cfg.data.train_places])

        if classifier.memory is None:
            parts = loaded.embed_in_parts(named)
            result = predictions_of(classifier, parts, loaded.encoder.groups, bounds, named)
            read = named.select(~np.isin(named.names(), result.skipped)) if maps else None
            heat = read and Maps.of_answers(loaded.encoder, classifier.head, read)
        else:
            heat = Maps.of_strangeness(loaded.encoder, classifier.memory, named)
            paths = read_and_skipped(named, heat.images.rows)
            result = Predictions.ranked(np.asarray(heat.strangeness), classifier.classes, *paths)
        if folder:
            sort_files(result, folder)
        if not maps or not heat:
            return result
        heat.save(files)
        return replace(result, maps=np.array([str(files[path]) for path in result.paths]))

    def evaluate(
        self, data: Images = None, untrained: bool = False, shots: Sequence[int] = ()
    ) -> dict[str, Any]:
        """Score the run.

        Args:
            data: Labelled images. By default, the run's.
            untrained: Whether to give the probes' scores for the starting weights too.
            shots: Numbers of labels a class, for few-shot scores.

        Returns:
            The content of `evaluation.json`.
        """
        from guess_solo.classify.scoring import evaluate

        return evaluate(self._current(), data, untrained, shots)

    def review(
        self,
        images: Images,
        data: Images = None,
        budget: int | None = None,
        checks: int | None = None,
    ) -> "Review":
        """Find what to label next, suspect labels, copies and outliers.

        Args:
            images: The images to look through.
            data: The labels so far. By default, the run's.
            budget: The number of images to label next, by default 50 or else `checks`.
            checks: How many of them to draw at random. By default that suits the labels so far.

        Returns:
            The four lists, and how good the classifier is so far.
        """
        from guess_solo.classify.review.reviewing import review

        if checks is not None:
            _check_count("checks", checks, least=0)
        _check_count("budget", budget := (checks or REVIEW_BUDGET) if budget is None else budget)
        if (checks or 0) > budget:
            raise InputError(f"The {checks} checks are part of the budget, which is only {budget}.")
        return review(self._current(), images, data, budget, checks)

    def similar(self, image: Images, images: Images, count: int = 20) -> list[dict[str, Any]]:
        """Find the images that are most like one.

        Args:
            image: The one to compare with.
            images: The images to look through.
            count: How many to return.

        Returns:
            The `path` and the `score`, a cosine, of each, the nearest first.
        """
        _check_count("count", count)
        if len(query := self._loaded.images(image)) != 1:
            raise InputError(f"Name one image to compare with, not {len(query)}.")
        asked, found = self._current().encoder.embed(query).side_by_side, self.embed(images)
        others = torch.from_numpy(found.embeddings)
        rows = F.normalize(torch.cat([asked, others]) - others.mean(dim=0))
        scores, best = (rows[1:] @ rows[0]).topk(min(count, len(others)))
        pairs = zip(found.paths[best.numpy()].tolist(), scores.tolist(), strict=True)
        return [{"path": path, "score": round(score, 6)} for path, score in pairs]

    def export(
        self, format: str, out: Place, block: int | None = None, data: Images = None
    ) -> list[Path]:
        """Write a model that loads without this package.

        Args:
            format: One of those of `guess-solo export`.
            out: The file to write.
            block: The block to write. By default all for ONNX, and else the first.
            data: For ONNX, labels to fit the classifier on.

        Returns:
            `out`, and the files that were written beside it.
        """
        from guess_solo.classify.export.formats import ONE_BACKBONE, Networks, export, files_of

        loaded, path = self._current(), Path(out).expanduser()
        if loaded.cfg.teacher.joined and format in ONE_BACKBONE:
            log.warning(
                "%s holds the student alone. The ONNX formats hold the teacher too.", format
            )
            alone = [*loaded.overrides, "teacher.joined=false"]
            loaded = LoadedRun(loaded.run, alone, loaded.given)
        for file in (files := files_of(format, path)):
            check_output(file, loaded.run, loaded.overrides, data)
        backbones = loaded.networks
        if isinstance(backbones[0], Described) and format in ONE_BACKBONE:
            log.warning("%s holds the plain network. The ONNX formats add the descriptors.", format)
            backbones = [backbones[0].network]
        networks = Networks(loaded.cfg, backbones, loaded.encoder.preprocessing)
        with writing(*files):
            return export(networks, format, path, block, lambda: loaded.classifier(data))


def _check_count(name: str, count: int, least: int = 1) -> None:
    if not isinstance(count, numbers.Integral) or count < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {count!r}.")
