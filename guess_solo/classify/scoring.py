"""Scores a run: the head that it predicts with, and each block by the papers' protocols."""

import contextlib
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, cast

import numpy as np
import torch
from torch import Tensor, nn

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.clicks import Taught, has_points, teach
from guess_solo.classify.examples import examples_of
from guess_solo.classify.fitting import is_used_as_stored, tell_of_edits
from guess_solo.classify.heads.audit import Stratum, error_rate
from guess_solo.classify.heads.coverage import Audit, keys_of
from guess_solo.classify.heads.examples import Examples
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.learning import learning_curve
from guess_solo.classify.heads.trust import Trust
from guess_solo.classify.heads.verdict import NOT_TRAINED, Curve, Folds, without_comparison
from guess_solo.classify.labels import Labels
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.populations import audit_of, audit_of_classifier, keys_of_files
from guess_solo.classify.ranking import Ranking
from guess_solo.classify.scored import Scored, as_it_stands, audit_anew
from guess_solo.config.data import Data
from guess_solo.config.schema import FORMAT_VERSION, FROZEN
from guess_solo.config.section import Role
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.given import Given, Images
from guess_solo.data.sources.trees import is_there
from guess_solo.data.splits import labelled_only, load_splits
from guess_solo.errors import InputError
from guess_solo.evaluation.few_shot import FewShot, check_unseen, few_shot_splits
from guess_solo.evaluation.protocols import protocol_logits
from guess_solo.evaluation.scores import score_protocols
from guess_solo.evaluation.splits import SplitReader, has_held_out, tell_if_cut
from guess_solo.features.encoder import Encoder, SavedFeatures, encoder_for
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
        is_alike &= (head.kind == "probe" or len(sizes) == 1) and not self._taught

        def answers(encoders: list[Encoder], probe: Tensor | None) -> Answers:
            if is_alike and probe is not None:
                return Answers.of(probe[:, self.folds.scored[len(self.train) :]], False)
            if encoders is self._own and self.folds is self._own_folds:
                return self._refitted.answers
            return self._scored(encoders, self.folds).answers

        start = answers([self._start], probes[1]) if self._start else None
        verdict = self.folds.verdict(answers(self._own, probes[0]), start)
        if self.cfg.method == FROZEN:
            verdict["answer"] = NOT_TRAINED
        return verdict

    @cached_property
    def scored(self) -> Scored:
        """The answers behind the one score: the stored classifier's, if any image is new to it."""
        return self._as_it_stands or self._refitted

    @cached_property
    def _refitted(self) -> Scored:
        return self._scored(self._own, self._own_folds)

    def score(self, verdict: dict[str, Any] | None = None) -> dict[str, Any]:
        """The score that every command leads with. A `verdict` may hold it already."""
        is_new = self._as_it_stands is not None
        if verdict and not is_new and self._own_folds is self.folds:
            score = without_comparison(verdict)
        else:
            score = self.scored.folds.score(self.scored.answers)
        return score | {"is_stored": is_new or self.has_same_labels, "is_new": is_new}

    @cached_property
    def checks(self) -> dict[str, Any] | None:
        """The report's entry on the labels that were drawn at random."""
        audit, labels = self._audit(), self.stored and self.stored.labels
        if not len(audit.checks):
            return None
        excluded = keys_of_files(self.loaded, labels.excluded() if labels else [])
        coverage = audit.coverage(np.setdiff1d(audit.partition.keys, excluded))
        error = coverage.error_of_covered or error_rate([Stratum.of_source(audit.checks)])
        count = coverage.checks or len(audit.checks)
        return {"images": count, "error": error._asdict(), "unlabelled": coverage.covered}

    def _audit(self) -> Audit:
        classifier, new = self._classifier, self._as_it_stands
        if classifier and classifier.trust and self.has_same_labels:
            audit = audit_of_classifier(self.loaded, classifier)
            if len(audit.checks):
                return audit
        if classifier and new:
            return audit_anew(self.loaded, classifier, new, self.cfg.data)
        examples = self.examples
        if self.loaded.has_seen_labels:
            examples = replace(examples, is_unseen=self.folds.scored)
        trust = Trust.of_checks(self._head(self._own[0]), examples)
        return audit_of(self.loaded, trust.answered_among(examples), self.cfg.data)

    def learning_curve(self) -> dict[str, Any] | None:
        """None unless the score is of these labels, and the networks have not seen them."""
        if self.loaded.has_seen_labels or (self._as_it_stands and not self.has_same_labels):
            return None
        return learning_curve(self.examples, self._head(self._own[0]))

    @cached_property
    def examples(self) -> Examples:
        """Both splits in turn, with the features of the first blocks."""
        embed = (
            self._taught.embed if self._taught else partial(self._own[0].embed, saved=self.saved)
        )
        parts = [embed(self.train), embed(self.test)]
        store = None if self.cfg.data.is_published else self.loaded.store
        return examples_of(parts, self.classes, store)

    def _scored(self, encoders: list[Encoder], folds: Folds) -> Scored:
        logits, heads = [], []
        for encoder in encoders:
            features = self._features(encoder)
            heads.append(folds.fit(self._head(encoder), features))
            logits.append(folds.logits(heads[-1], features))
        answers = Answers.of(torch.cat(logits), self.classes.is_multilabel)
        return Scored(self.examples, [self.train, self.test], folds, answers, encoders[0], heads[0])

    def _head(self, encoder: Encoder) -> Head:
        several, taught = self.classes.is_multilabel, self._taught
        head = replace(self.loaded.head, groups=encoder.groups, is_multilabel=several)
        return taught.head_for(head) if taught and encoder is taught.encoder else head

    def report(self, untrained: bool = False) -> dict[str, Any]:
        """The content of `evaluation.json`."""
        log.info("Scoring %d block(s) by the papers' protocols", len(self.loaded.networks))
        tell_if_cut(self.cfg.data)
        report, probe = self._protocols(self._groups)
        start = None
        if untrained and self._start:
            report["untrained"], start = self._protocols([self._start])
        elif untrained and self.cfg.method == FROZEN:
            report["untrained"] = dict(report)
        verdict = self.verdict([probe, start])
        score = self.score(verdict)
        if score["is_new"]:
            report["classifier"] = score
        sizes = {"train_images": len(self.train), "val_images": len(self.test)}
        return report | {
            "score": score,
            "same_labels": self.has_same_labels,
            "checks": self.checks,
            "verdict": verdict,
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
        masks = [
            split.share_of_each_class(min(1, CURVE_IMAGES / len(split)), spare=0)
            for split in (self.train, self.test)
        ]
        train, test = self.train.select(masks[0]), self.test.select(masks[1])
        encoders = [self.encoder.of([network]).for_a_sample() for network in stages.values()]
        rows = [self._embed(encoder, [train, test]) for encoder in encoders]
        folds = self._folds_of(self.examples.select(np.concatenate(masks)), train, test, rows[0])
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
    def _own(self) -> list[Encoder]:
        """The encoders of the classifier's features. The papers' protocols take no close-ups."""
        return [self._taught.encoder] if self._taught else self._groups

    @cached_property
    def _taught(self) -> Taught | None:
        """What the points teach, as in a fit on these labels."""
        if self.saved and (stored := self._classifier) and stored.patch_head:
            return Taught(stored.patch_head, self.loaded.encoder_of(stored), self.saved)
        if self.saved or self.cfg.evaluation.affine:  # A transform moves the subject.
            return None
        images, is_split = self.train, self._has_held_out or self.cfg.data.val_fraction
        if not is_split and self.test.source is images.source:
            images = images.joined(self.test)
        if not has_points(images):
            return None
        return teach(self.encoder, self.encoder.embed(images), self.classes)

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
        if encoder is self._own[0]:
            return self.examples.features
        if (features := self._kept.get(id(encoder))) is None:
            features = self._embed(encoder, [self.train, self.test])
            if not any(encoder is other for other in self._groups):
                self._kept[id(encoder)] = features
        return features

    def _embed(self, encoder: Encoder, splits: list[ImageSet]) -> Tensor:
        return torch.cat([encoder.embed(split, self.saved).vectors for split in splits], dim=1)

    @cached_property
    def folds(self) -> Folds:
        """The verdict's. Both networks have a say in what a series is, so that it favours none."""
        if not self._start or not self.cfg.is_trained or not self._has_series:
            return self._own_folds
        return self._folds_of(self.examples, self.train, self.test, self._features(self._start))

    @cached_property
    def _own_folds(self) -> Folds:
        return self._folds_of(self.examples, self.train, self.test)

    @property
    def _has_series(self) -> bool:
        """Whether series are looked for. A published data set has none, and orbits are named."""
        has_orbits = self.train.orbits is not None and self.test.orbits is not None
        return not has_orbits and not self.cfg.data.is_published

    def _folds_of(
        self, examples: Examples, train: ImageSet, test: ImageSet, start: Tensor | None = None
    ) -> Folds:
        """Cross-validate, unless enough held-out images are named or the networks saw labels."""
        is_few = len(self.test) < FEW_HELD_OUT or not self._has_held_out
        is_crossed = is_few and len(self.train) + len(self.test) <= MAX_CROSS_VALIDATED
        is_crossed &= not self.loaded.has_seen_labels
        if self._has_series:
            head, compared = self._head(self._own[0]), [] if start is None else [start[0]]
            if is_crossed:
                return examples.folds(head, compared)
            return examples.held_out(len(train), head, compared)

        series = np.arange(len(examples))
        if train.orbits is not None and test.orbits is not None:
            series = np.unique(np.r_[train.orbits, test.orbits], return_inverse=True)[1]
        if is_crossed:
            return Folds.cross_validated(examples.labels, self.classes, series)
        return Folds.held_out(examples.labels, self.classes, series[len(train) :])

    @cached_property
    def _has_held_out(self) -> bool:
        return has_held_out(self.cfg.data)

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

    @cached_property
    def _classifier(self) -> Classifier | None:
        """The stored classifier, if `predict` would use it."""
        loaded, stored = self.loaded, self.stored
        if not stored or loaded.unfinished or not is_used_as_stored(loaded, stored):
            return None
        return stored.first(len(loaded.encoder.networks))

    @cached_property
    def has_same_labels(self) -> bool:
        """Whether the stored classifier was fitted on these very labels."""
        classifier = self._classifier
        if not classifier or classifier.setting not in (None, self.loaded.head.setting):
            return False
        own, stored = self._taught and self._taught.patch_head, classifier.patch_head
        if not (own.is_close(stored) if own and stored else own is stored):
            return False
        names = [self.train.classes[label] for label in self.examples.labels]
        pairs = list(zip(self.examples.keys.tolist(), names, strict=True))
        learnt = {(keys_of([digest]).item(), name) for digest, name in classifier.labels.content()}
        is_split = self._has_held_out or self.cfg.data.val_fraction
        return set(pairs[: len(self.train)] if is_split else pairs) <= learnt <= set(pairs)

    @cached_property
    def _as_it_stands(self) -> Scored | None:
        """The stored classifier's answers for those images here that it was not fitted on."""
        classifier, loaded = self._classifier, self.loaded
        if not classifier or classifier.memory is not None:
            return None
        # Without a copy of its labels, any image may be one that it has seen.
        is_known = classifier.labels.table() or classifier.labels.data.is_published
        is_related = not set(self.classes.names).isdisjoint(classifier.classes)
        is_scored_already = self.has_same_labels and self._own_folds.is_cross_validated
        if not is_known or not is_related or is_scored_already:
            return None
        is_split = self._has_held_out or loaded.has_seen_labels
        splits = [self.test] if is_split else [self.train, self.test]
        parts = [loaded.encoder_of(classifier).embed(split, self.saved) for split in splits]
        return as_it_stands(loaded, classifier, parts, self.cfg.data)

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
