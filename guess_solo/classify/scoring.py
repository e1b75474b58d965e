"""Scores a run: the head that it predicts with, and each block by the papers' protocols."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, cast

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.fitting import is_used_as_stored, tell_of_edits
from guess_solo.classify.heads.audit import AuditSample
from guess_solo.classify.heads.head import ABSENT, Answers, Head
from guess_solo.classify.heads.learning import learning_curve
from guess_solo.classify.heads.series import find_series, split_long_series
from guess_solo.classify.heads.trust import Examples, Trust
from guess_solo.classify.heads.verdict import NOT_TRAINED, Curve, Folds
from guess_solo.classify.labels import Labels
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.ranking import Ranking
from guess_solo.config.data import Data
from guess_solo.config.schema import FORMAT_VERSION, FROZEN
from guess_solo.config.section import Role
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.given import Given, Images
from guess_solo.data.sources.trees import is_there
from guess_solo.data.splits import labelled_only, load_splits, named_splits
from guess_solo.errors import InputError
from guess_solo.evaluation.few_shot import FewShot, check_unseen, few_shot_splits
from guess_solo.evaluation.protocols import protocol_logits
from guess_solo.evaluation.scores import score_protocols
from guess_solo.evaluation.splits import SplitReader
from guess_solo.features.encoder import Encoder, Features, SavedFeatures, encoder_for, undescribed
from guess_solo.messages import log
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.networks import load_network, network_in, starting_network
from guess_solo.runs.using import config_for_use, shots_override

FEW_HELD_OUT = 100
MAX_CROSS_VALIDATED = 20_000
FEATURES_AT_ONCE = 2**28
"""Blocks share a pass of the probe as long as their training features fit in 1 GiB."""
CURVE_IMAGES = 500
"""Roughly how many images of each split the curve over the epochs uses."""


class Scoring:
    """Scores a run on the labelled images of `data`, or else on its own."""

    def __init__(
        self, loaded: LoadedRun, data: Images | None = None, shots: Sequence[int] = ()
    ) -> None:
        self.loaded, named = loaded, loaded.labelled(data)
        # Other labels can be scored although the classifier is damaged.
        self.stored = loaded.stored_classifier(not (named or loaded.cfg.data.is_published))
        self._kept: dict[int, Tensor] = {}
        self._heads: dict[int, dict[int, Head]] = {}
        self.saved: SavedFeatures | None = None
        if self.stored:
            tell_of_edits(loaded, self.stored.labels)
        source = named or classifiers_labels(loaded, self.stored)
        if source and not named and self.stored:
            labels = self.stored.labels
            if labels.table() and not labels.are_still_there():
                source, self.saved = _holding_the_snapshot(source, labels), labels.features
        overrides = [*loaded.overrides, *shots_override(shots)]
        self.cfg = cfg = config_for_use(loaded.run.config, overrides, source or loaded.given)
        if loaded.unfinished:
            places = ", ".join(map(loaded.run.describe_checkpoint, loaded.unfinished))
            log.warning("The run is not finished. Scoring the last checkpoints: %s.", places)

        encoder = loaded.encoder
        if cfg.data.is_published and cfg.data.centre != loaded.run.config.data.centre:
            encoder = encoder_for(cfg, loaded.networks, cfg.data.centre, loaded.store)
        self.encoder = encoder
        self.reader = SplitReader(cfg.data, encoder, cfg.evaluation.affine, self.saved)
        self.few_shot = self._few_shot(data is not None) if cfg.evaluation.shots else None
        self.train, self.test = self.reader.splits(loaded.seen)
        self.classes = Classes.of(self.train.classes, cfg.data.literal)

    def verdict(self, probes: Sequence[Tensor | None] = (None, None)) -> dict[str, Any]:
        """The head's score beside that of the starting weights.

        `probes` are the linear probe's logits for both, which spare a head of that kind its fit.
        """
        head, sizes = self._head(self.encoder), set(self.train.class_counts().values())
        is_alike = not self.folds.is_cross_validated and head.kind_for(len(self.train)) == "probe"
        is_alike &= head.kind == "probe" or len(sizes) == 1

        def reused(logits: Tensor | None) -> Answers | None:
            return Answers.of(logits, False) if is_alike and logits is not None else None

        ours, start = reused(probes[0]) or self.answers, None
        if self._start:
            start = reused(probes[1]) or self._answers([self._start])
        verdict = self.folds.verdict(ours, start)
        if self.cfg.method == FROZEN:
            verdict["answer"] = NOT_TRAINED
        return verdict

    @cached_property
    def answers(self) -> Answers:
        """The run's answers for the scored images."""
        return self._answers(self._groups)

    def fitted_heads(self) -> tuple[Encoder, dict[int, Head]]:
        """The classifier of each fold of `answers`, with its encoder."""
        return self._groups[0], self._heads[id(self._groups[0])]

    def checks(self) -> AuditSample:
        """The labels that were drawn at random, each answered by a head that has not seen it."""
        encoder, labels = self._groups[0], np.r_[self.train.labels, self.test.labels]
        is_unseen = self.folds.scored if self.loaded.has_seen_labels else True
        examples = Examples(
            self._features(encoder), labels, self.classes, self._are_checks, is_unseen
        )
        return Trust.of_checks(self._head(encoder), examples).checks

    @property
    def _are_checks(self) -> np.ndarray:
        return np.r_[self.train.are_checks(), self.test.are_checks()]

    def learning_curve(self) -> dict[str, Any] | None:
        head, features = self._head(self._groups[0]), self._features(self._groups[0])
        return learning_curve(self.folds, head, features, self._are_checks)

    def _answers(self, encoders: list[Encoder]) -> Answers:
        logits = []
        for encoder in encoders:
            features = self._features(encoder)
            heads = self._heads[id(encoder)] = self.folds.fit(self._head(encoder), features)
            logits.append(self.folds.logits(heads, features))
        return Answers.of(torch.cat(logits), self.classes.is_multilabel)

    def _head(self, encoder: Encoder) -> Head:
        several = self.classes.is_multilabel
        return replace(self.loaded.head, groups=encoder.groups, is_multilabel=several)

    def report(self, untrained: bool = False) -> dict[str, Any]:
        """The content of `evaluation.json`."""
        log.info("Scoring %d block(s)", len(self.loaded.networks))
        report, probe = self._protocols(self._groups)
        start = None
        if untrained and self._start:
            report["untrained"], start = self._protocols([self._start])
        elif untrained and self.cfg.method == FROZEN:
            report["untrained"] = dict(report)
        report |= self._of_the_classifier()
        if "checks" not in report:
            report["checks"] = _entry_for(self.checks())
        sizes = {"train_images": len(self.train), "val_images": len(self.test)}
        return report | {
            "verdict": self.verdict([probe, start]),
            "unfinished": self.loaded.unfinished,
            "format_version": FORMAT_VERSION,
            "method": self.cfg.method,
            "settings": self.cfg.evaluation.model_dump(),
            "data": self.cfg.data.values_of(Role.SOURCE)
            | sizes
            | {"classes": len(self.classes.names)},
        }

    def curve(self, block: int) -> Curve | None:
        """The accuracy of the starting weights, a block's snapshots and its last checkpoint."""
        if not (stages := dict(self._stages(block))):
            return None
        train, test = (s.sample(min(1, CURVE_IMAGES / len(s))) for s in (self.train, self.test))
        encoders = [self.encoder.of([network]).for_a_sample() for network in stages.values()]
        rows = [self._embed(encoder, [train, test]) for encoder in encoders]
        folds = self._folds_of(
            train, test, [undescribed(rows[k][0], encoders[k].groups) for k in (0, -1)]
        )
        if not folds.scored.any():
            return None
        answers = map(folds.answers, map(self._head, encoders), rows)
        points = dict(zip(stages, map(folds.accuracy, answers), strict=True))
        return Curve(points, int(folds.scored.sum()))

    def _stages(self, block: int) -> Iterator[tuple[int, nn.Module]]:
        last = self.loaded.run.checkpoint_path(block)
        if not (checkpoint := read_checkpoint(last))["global_step"]:
            return
        if self._start:
            yield 0, self._start.networks[0]
        for epochs, snapshot in self.loaded.run.snapshots(block).items():
            yield epochs, load_network(last, self.cfg, snapshot)
        yield checkpoint["epoch"] + 1, network_in(checkpoint, last, self.cfg)

    @cached_property
    def _groups(self) -> list[Encoder]:
        """Encoders that each hold as many blocks as fit in memory together."""
        networks = self.loaded.networks
        width = cast(int, networks[0].num_features)
        size = max(1, FEATURES_AT_ONCE // (len(self.train) * width))
        if size >= len(networks):
            return [self.encoder]
        return [self.encoder.of(networks[k : k + size]) for k in range(0, len(networks), size)]

    @cached_property
    def _start(self) -> Encoder | None:
        """An encoder of the starting weights.

        None for a frozen run, or if they cannot be scored.
        """
        if self.cfg.method == FROZEN:
            return None
        try:
            network = starting_network(self.loaded.networks[0], self.cfg)
            encoder = self.encoder.of([network]).for_a_sample()
            if self._features(encoder).shape[1] == len(self.train) + len(self.test):
                return encoder
            log.warning("Some images are gone, so the starting weights are not scored.")
        except InputError as error:
            log.warning("The starting weights are not scored. %s", error)
        return None

    def _features(self, encoder: Encoder) -> Tensor:
        """Blocks x N x D, for both splits in turn. Those of later `_groups` are not kept."""
        if (features := self._kept.get(id(encoder))) is None:
            features = self._embed(encoder, [self.train, self.test])
            if not any(encoder is other for other in self._groups[1:]):
                self._kept[id(encoder)] = features
        return features

    def _embed(self, encoder: Encoder, splits: list[ImageSet]) -> Tensor:
        return torch.cat([encoder.embed(split, self.saved).vectors for split in splits], dim=1)

    @cached_property
    def folds(self) -> Folds:
        compared = filter(None, [self._groups[0], self._start])
        return self._folds_of(self.train, self.test, [self._features(e)[0] for e in compared])

    def _folds_of(self, train: ImageSet, test: ImageSet, features: list[Tensor]) -> Folds:
        """Cross-validate, unless enough held-out images are named or the networks saw labels."""
        is_few = len(self.test) < FEW_HELD_OUT or not self._has_held_out
        is_crossed = is_few and len(self.train) + len(self.test) <= MAX_CROSS_VALIDATED
        is_crossed &= not self.loaded.has_seen_labels
        has_series = not self.cfg.data.is_published
        is_described = any(e.groups for e in (self._groups[0], self._start) if e)
        return Folds.of(train, test, self.classes, features, is_crossed, has_series, is_described)

    @cached_property
    def _has_held_out(self) -> bool:
        data = self.cfg.data
        return bool(data.is_published or data.val_path or named_splits(data)[1])

    def _protocols(self, encoders: list[Encoder]) -> tuple[dict[str, Any], Tensor]:
        """The scores of the papers' protocols, and the linear probe's logits."""
        settings, count, groups = self.cfg.evaluation, len(self.train), []
        for encoder in encoders:
            features = self._features(encoder).to(encoder.runtime.device)
            splits = features[:, :count], torch.from_numpy(self.train.labels), features[:, count:]
            classes = len(self.train.classes)
            groups.append(protocol_logits(*splits, classes, settings.probe_epochs, settings.knn_k))
        scores = score_protocols(groups, torch.from_numpy(self.test.labels))
        if self.few_shot:
            blocks = [block for encoder in encoders for block in self.few_shot.classify(encoder)]
            scores["few_shot"] = self.few_shot.report(blocks)
        return scores, torch.cat([group["linear"] for group in groups])

    def _of_the_classifier(self) -> dict[str, Any]:
        """The report's entries on the stored classifier: `same_labels`, and maybe `classifier`.

        The second is its score on those images here that it was not fitted on.
        """
        loaded, stored = self.loaded, self.stored
        if not stored or loaded.unfinished or not is_used_as_stored(loaded, stored):
            return {"same_labels": False}
        classifier = stored.first(len(loaded.encoder.networks))
        splits = [loaded.encoder.embed(split, self.saved) for split in (self.train, self.test)]
        train, test = map(_digests_and_labels, splits)
        learnt = set(classifier.labels.content())
        is_same = set(train) <= learnt <= {*train, *test}
        is_same &= stored.setting in (None, loaded.head.setting)
        entries: dict[str, Any] = {"same_labels": is_same}

        # Without a copy of its labels, any image may be one that it has seen.
        is_known = bool(learnt) or classifier.labels.data.is_published
        is_related = not set(self.classes.names).isdisjoint(classifier.classes)
        is_scored_already = is_same and self.folds.is_cross_validated
        if not is_known or not is_related or classifier.memory is not None or is_scored_already:
            return entries
        seen, pairs = {digest for digest, _ in learnt}, train + test
        first = len(train) if self._has_held_out or loaded.has_seen_labels else 0
        rows = [row for row in range(first, len(pairs)) if pairs[row][0] not in seen]
        if not rows:
            return entries
        entries["classifier"], checks = self._as_it_stands(classifier, splits, rows)
        return entries if is_same else entries | {"checks": _entry_for(checks)}

    def _as_it_stands(
        self, classifier: Classifier, splits: list[Features], rows: list[int]
    ) -> tuple[dict[str, Any], AuditSample]:
        """A classifier's scores on these `rows` of the two splits, and on the checks among them."""
        classes = Classes.of(self.train.classes, self.cfg.data.literal, classifier.classes)
        truth = np.concatenate([split.images.labels for split in splits])[rows]
        is_check = np.concatenate([split.images.are_checks() for split in splits])[rows]
        features = torch.cat([split.vectors for split in splits], dim=1)[:, rows]
        series = np.arange(len(rows))
        if not self.cfg.data.is_published:
            groups = self.loaded.encoder.groups
            views = [features[0], undescribed(features[0], groups)] if groups else [features[0]]
            series = split_long_series(find_series(views, truth, bool(groups)), truth)

        unknown_classes = len(classes.names) - len(classifier.classes)
        logits = F.pad(classifier.head.logits(features), (0, unknown_classes), value=ABSENT)
        answers = Answers.of(logits, classifier.is_multilabel)
        scores = Folds.held_out(truth, classes, series).verdict(answers, None)
        for comparison in ("start", "difference", "answer", "scoring"):
            del scores[comparison]
        checks = AuditSample.of(classes.targets(truth), answers, answers.belief)
        return scores, checks.select(is_check)

    def _few_shot(self, is_other_data: bool) -> FewShot:
        data, trained = self.cfg.data, self.loaded.run.config.data
        known, queries = few_shot_splits(data, bool(trained.orbits) and not is_other_data)
        if trained.orbits and (is_other_data or data != trained):
            check_unseen([known] if queries is None else [known, queries], data, trained)
        return FewShot(known, queries, self.cfg.evaluation.shots, self.reader)


def evaluate(
    loaded: LoadedRun,
    data: Images | None = None,
    untrained: bool = False,
    shots: Sequence[int] = (),
) -> dict[str, Any]:
    """The content of `evaluation.json`, for labels of one class too."""
    if ranking := Ranking.of(loaded, data):
        return ranking.report()
    return Scoring(loaded, data, shots).report(untrained)


def _entry_for(checks: AuditSample) -> dict[str, Any] | None:
    error = checks.error_rate()
    return {"images": len(checks), "error": error._asdict()} if error else None


def _digests_and_labels(split: Features) -> list[tuple[bytes, str]]:
    labels = [split.images.classes[label] for label in split.images.labels]
    return list(zip(split.digests, labels, strict=True))


def classifiers_labels(loaded: LoadedRun, stored: Classifier | None) -> Data | None:
    """Where the run's classifier has its labels from, unless the run was trained on others."""
    trained = loaded.cfg.data
    if trained.is_published or not stored:
        return None
    data = trained.pointing_at(stored.labels.data)
    if data.train_path and data.train_places == trained.train_places:
        data.val_path = trained.val_path or data.val_path
    else:
        with contextlib.suppress(InputError):
            labelled_only(load_splits(trained)[0], trained)
            return None
    if not all(map(is_there, data.val_places)):
        data.val_path = None
    return data


def _holding_the_snapshot(data: Data, labels: Labels) -> Data:
    """`data` with a classifier's own copy in place of its tables and folders."""
    changes: dict[str, Any] = {"val_fraction": None, "set_aside": []}
    if data.val_fraction:  # The copy has the split that it gave.
        changes["val_path"] = None
    table = labels.table()
    if not all(row.orbit for row in table.rows):
        changes["orbits"] = None
    test = table.where(lambda row: row.is_held_out)
    return data.model_copy(update=changes).holding(Given(table.for_training(), test or None))
