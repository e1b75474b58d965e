"""A finished run, for use from Python."""

import numbers
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import torch
import torch.nn.functional as F

from guess_solo.classify.classifier import Classifier, store_classifier
from guess_solo.classify.columns import path_and_box
from guess_solo.classify.feature_files import write_features
from guess_solo.classify.fitting import classifier_in_use, describe, fit, keep, labels_last_fitted
from guess_solo.classify.good_images import strangeness_cut
from guess_solo.classify.loaded import LoadedRun, without_excluded
from guess_solo.classify.maps import Maps, map_files
from guess_solo.classify.populations import audit_of_classifier
from guess_solo.classify.predicting import Bounds, decided, predictions_of
from guess_solo.classify.results import Embeddings, Predictions, Read
from guess_solo.classify.sorting import check_sorting, sort_files
from guess_solo.classify.tile_maps import save_tile_maps
from guess_solo.config.data import table_overrides
from guess_solo.data.boxes import file_of
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.given import Images, OneImage, Place, places_in
from guess_solo.data.sources.once import reading_once
from guess_solo.errors import InputError
from guess_solo.messages import log
from guess_solo.runs.folder import Run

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
    these; a DataFrame; or a Dataset. `labels` and `data` are labelled images in any of those forms.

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

    def _current(
        self,
        path_column: str | None = None,
        label_column: str | None = None,
        image_root: Place | None = None,
        group_column: str | None = None,
        group_level: int | None = None,
    ) -> LoadedRun:
        """The run for one call. Its encoder is new if the caller may have changed the networks."""
        if self._are_handed_out:
            self._loaded.renew_encoder()
        return self._loaded.reading_with(
            table_overrides(path_column, label_column, image_root, group_column, group_level)
        )

    @reading_once()
    def fit(
        self,
        labels: Images | None = None,
        *,
        path_column: str | None = None,
        label_column: str | None = None,
        image_root: Place | None = None,
        group_column: str | None = None,
        group_level: int | None = None,
    ) -> Self:
        """Fit a classifier and store it in the run, in place of any earlier one.

        Args:
            labels: Labelled images. By default, those that it was last fitted on, as they now
                are, or else the run's training images.
            path_column: The column of a table that names the images, if several could.
            label_column: The column with the labels, if it is not called `label` or the like.
                `"cat,dog"` names a column of 0 and 1 for each class.
            image_root: The folder that holds a table's images, if its paths are another machine's.
            group_column: The column of sites, patients or batches, if it is not called `group`.
            group_level: Or the folder that names them: 1 is an image's own, and 2 the one above.

        Returns:
            This model.
        """
        loaded = self._current(path_column, label_column, image_root, group_column, group_level)
        classifier = fit(loaded, loaded.labelled(labels) or labels_last_fitted(loaded))
        store_classifier(loaded.run, classifier)
        log.info("%s", describe(classifier))
        return self

    @reading_once()
    def embed(
        self,
        images: Images,
        *,
        path_column: str | None = None,
        image_root: Place | None = None,
    ) -> Embeddings:
        """Compute features.

        Args:
            images: Up to a tenth of them are skipped if they cannot be read.
            path_column, image_root: What a table means, as for `fit`.

        Returns:
            A row for each image, with the blocks' features side by side.
        """
        loaded = self._current(path_column, None, image_root)
        named = loaded.images(images)
        features = loaded.embed(named)
        read = Read.of(named, features.images.rows)
        return Embeddings(read.paths, features.side_by_side.numpy(), read.skipped, read.table)

    @reading_once()
    def embed_to(
        self,
        images: Images,
        out: Place,
        *,
        path_column: str | None = None,
        image_root: Place | None = None,
    ) -> tuple[int, int]:
        """Write features as `embed(images).save(out)` would, however many there are.

        Args:
            images: As for `embed`.
            out: A file `NAME.npz`, or a folder `NAME.parquet`.
            path_column, image_root: What a table means, as for `fit`.

        Returns:
            The numbers of images and of features.
        """
        loaded = self._current(path_column, None, image_root)
        named, rows = loaded.images(images), []
        for last in loaded.embed_in_parts(named):
            rows.append(last.images.rows)
        read = Read.of(named, np.concatenate(rows))
        readable = named.select(np.isin(named.rows, np.concatenate(rows)))
        parts = [last] if len(rows) == 1 else loaded.encoder.strict().embed_in_parts(readable)
        vectors = (part.side_by_side.numpy() for part in parts)
        write_features(Path(out).expanduser(), vectors, read.table, read.skipped)
        return len(readable), last.side_by_side.shape[1]

    @reading_once()
    def predict(
        self,
        images: Images,
        data: Images | None = None,
        maps: Place | None = None,
        *,
        max_error: float | None = None,
        find: str | None = None,
        max_missed: float = Bounds.max_missed,
        sort_into: Place | None = None,
        same_source: bool = False,
        false_alarms: float | None = None,
        tile: int | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        image_root: Place | None = None,
        group_column: str | None = None,
        group_level: int | None = None,
    ) -> Predictions:
        """Classify images or, with labels of one class, rank them by strangeness.

        Args:
            images: Up to a tenth of them are skipped if they cannot be read.
            data: Labels to `fit` on first.
            maps: A folder in which to draw each image with its heat map.
            max_error: The share of the `accepted` answers that may be wrong.
            find: A class, or several as in `crack;hole`, whose images are to be `flagged`.
            max_missed: The share of those images that may go without a flag.
            sort_into: A new folder in which to link each image under its class.
            same_source: Your word that these images come from where the checks came from.
            false_alarms: With labels of one class, the share of good images that may get the
                `vote` anomaly.
            tile: Cut the images into tiles of this side, in pixels. `maps` then draws each whole
                picture with its tiles' classes. A run that was adapted on tiles cuts by default.
            path_column, label_column, image_root, group_column, group_level: As for `fit`.

        Returns:
            Each image's class, with how far to trust it. Excluded images are left out.
        """
        loaded = self._current(path_column, label_column, image_root, group_column, group_level)
        bounds = Bounds(max_error, find, max_missed, false_alarms, same_source)
        named = loaded.images(images, tile)
        are_tiles = bool(tile or loaded.run.config.data.tile) and named.has_boxes
        labels = loaded.labelled(data)
        classifier = fit(loaded, labels) if labels else classifier_in_use(loaded)
        log.info("%s", describe(classifier))
        named, excluded = without_excluded(named, classifier.labels.excluded())

        if classifier.memory is not None and (max_error or find or sort_into):
            raise InputError(
                "Labels of one class give nothing to accept, find or sort. Label some faults too."
            )
        bounds.columns(classifier.classes)
        if false_alarms:
            strangeness_cut(classifier, false_alarms)
        inputs = [*places_in(images), *classifier.labels.data.train_places]
        drawn = [file_of(name) if are_tiles else name for name in named.names()]
        files = map_files(Path(maps).expanduser().absolute(), drawn, inputs) if maps else {}
        folder = Path(sort_into).expanduser().absolute() if sort_into else None
        if folder:
            check_sorting(folder, named, [*inputs, *loaded.cfg.data.train_places])

        result, heat = _predict(
            loaded, classifier, named, bounds, with_maps=bool(maps) and not are_tiles
        )
        if data is not None:  # Only now, so that a failure replaces nothing.
            keep(loaded, classifier)
        if folder:
            sort_files(result, named, folder)
        if maps:
            if are_tiles:
                save_tile_maps(result, named, files)
            elif heat:
                heat.save(files)
            drawn = result.paths.tolist() if are_tiles else result._table.paths
            result = replace(result, maps=np.array([str(files[name]) for name in drawn]))
        return replace(result, excluded=excluded)

    @reading_once()
    def evaluate(
        self,
        data: Images | None = None,
        untrained: bool = False,
        shots: Sequence[int] = (),
        *,
        path_column: str | None = None,
        label_column: str | None = None,
        image_root: Place | None = None,
        group_column: str | None = None,
        group_level: int | None = None,
    ) -> dict[str, Any]:
        """Score the run. Its classifier stays as it is.

        Args:
            data: Labelled images. By default, the run's.
            untrained: Whether to give the probes' scores for the starting weights too.
            shots: Numbers of labels a class, for few-shot scores.
            path_column, label_column, image_root, group_column, group_level: As for `fit`.

        Returns:
            The content of `evaluation.json`.
        """
        from guess_solo.classify.scoring import evaluate

        return evaluate(
            self._current(path_column, label_column, image_root, group_column, group_level),
            data,
            untrained,
            shots,
        )

    @reading_once()
    def review(
        self,
        images: Images,
        data: Images | None = None,
        budget: int | None = None,
        checks: int | None = None,
        *,
        path_column: str | None = None,
        label_column: str | None = None,
        image_root: Place | None = None,
        group_column: str | None = None,
        group_level: int | None = None,
    ) -> "Review":
        """Find what to label next, suspect labels, copies and outliers.

        Args:
            images: The images to look through. Excluded ones are left out.
            data: The labels so far. By default, those of the run's classifier.
            budget: The number of images to label next, by default 50 or else `checks`.
            checks: How many of them to draw at random. By default that suits the labels so far.
            path_column, label_column, image_root, group_column, group_level: As for `fit`.

        Returns:
            The four lists, and how good the classifier is so far.
        """
        from guess_solo.classify.review.reviewing import review

        if checks is not None:
            _check_count("checks", checks, least=0)
        if budget is None:
            budget = checks or REVIEW_BUDGET
        _check_count("budget", budget)
        if (checks or 0) > budget:
            raise InputError(f"The {checks} checks are part of the budget, which is only {budget}.")
        loaded = self._current(path_column, label_column, image_root, group_column, group_level)
        return review(loaded, images, data, budget, checks)

    @reading_once()
    def similar(
        self,
        image: OneImage,
        images: Images,
        count: int = 20,
        *,
        path_column: str | None = None,
        image_root: Place | None = None,
    ) -> list[dict[str, Any]]:
        """Find the images that are most like one.

        Args:
            image: The one to compare with.
            images: The images to look through. Excluded ones are left out.
            count: How many to return.
            path_column, image_root: What a table means, as for `fit`.

        Returns:
            The `path`, any `box`, and the `score`, a cosine, of each, the nearest first.
        """
        _check_count("count", count)
        loaded = self._current(path_column, None, image_root)
        query, stored = loaded.uncut_images(image), loaded.stored_classifier(is_needed=False)
        if len(query) != 1:
            raise InputError(f"Name one image to compare with, not {len(query)}.")
        named, _ = without_excluded(
            loaded.images(images), stored.labels.excluded() if stored else []
        )
        asked, found = loaded.encoder.embed(query).side_by_side, loaded.embed(named)
        others, paths = found.side_by_side, found.images.names()
        rows = F.normalize(torch.cat([asked, others]) - others.mean(dim=0))
        scores, best = (rows[1:] @ rows[0]).topk(min(count, len(others)))
        pairs = zip(best.tolist(), scores.tolist(), strict=True)
        has_boxes = found.images.has_boxes
        return [
            path_and_box(paths[row], has_boxes) | {"score": round(score, 6)} for row, score in pairs
        ]

    @reading_once()
    def export(
        self,
        format: str,
        out: Place,
        block: int | None = None,
        data: Images | None = None,
        *,
        max_error: float | None = None,
        false_alarms: float | None = None,
        path_column: str | None = None,
        label_column: str | None = None,
        image_root: Place | None = None,
        group_column: str | None = None,
        group_level: int | None = None,
    ) -> list[Path]:
        """Write a model that loads without this package.

        Args:
            format: One of those of `guess-solo export`.
            out: The file to write.
            block: The block to write. By default all for ONNX, and else the first.
            data: For ONNX, labels to `fit` on first.
            max_error: For ONNX, add the output `accepted`, as `predict` with `same_source` has it.
            false_alarms: For ONNX and labels of one class, add the output `is_anomaly`.
            path_column, label_column, image_root, group_column, group_level: As for `fit`.

        Returns:
            `out`, and the files that were written beside it.
        """
        from guess_solo.classify.export.formats import export

        loaded = self._current(path_column, label_column, image_root, group_column, group_level)
        bounds = Bounds(max_error, false_alarms=false_alarms)
        return export(loaded, format, Path(out).expanduser(), block, data, bounds)


def _predict(
    loaded: LoadedRun, classifier: Classifier, images: ImageSet, bounds: Bounds, with_maps: bool
) -> tuple[Predictions, Maps | None]:
    if classifier.memory is not None:
        heat = Maps.of_strangeness(loaded.encoder, classifier.memory, images)
        read = Read.of(images, heat.images.rows)
        result = Predictions.ranked(read, classifier.classes, np.asarray(heat.strangeness))
        if bounds.false_alarms:
            result = decided(result, classifier, bounds.false_alarms)
        return result, heat
    audit, encoder = audit_of_classifier(loaded, classifier), loaded.encoder_of(classifier)
    parts = loaded.embed_in_parts(images, encoder)
    result = predictions_of(classifier, audit, parts, encoder, bounds, images)
    if not with_maps:
        return result, None
    readable = images.select(~np.isin(images.names(), result.skipped))
    return result, Maps.of_answers(encoder.strict(), classifier.head, readable)


def _check_count(name: str, count: int, least: int = 1) -> None:
    if not isinstance(count, numbers.Integral) or count < least:
        raise InputError(f"{name} must be a whole number of {least} or more, not {count!r}.")
