"""Measures the rows of the table on one data set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field

from guess_solo.classify.adapt import adapting
from guess_solo.classify.adapt.frozen import frozen_config
from guess_solo.classify.adapt.options import (
    DESCRIBED_SIZE,
    DINOV2,
    AdaptOptions,
    ImageStats,
    Network,
    size_for,
)
from guess_solo.classify.heads import measures
from guess_solo.classify.heads.anomalies import anomaly_score, build_memory_bank, patch_distances
from guess_solo.classify.heads.folds import assign_folds
from guess_solo.classify.heads.series import find_series
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.patches import sampled_grids
from guess_solo.classify.suite.draws import (
    BUDGETS,
    Budget,
    Classify,
    Labelled,
    Regression,
    by_head,
    cross_validated_score,
    scores,
)
from guess_solo.config.data import Data
from guess_solo.config.hardware import FAST, describe_hardware
from guess_solo.config.schema import FROZEN
from guess_solo.config.section import Options
from guess_solo.config.views import Side
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import ImageSet
from guess_solo.evaluation.splits import labelled_splits
from guess_solo.features.encoder import Encoder, encoder_for
from guess_solo.features.neighbours import nearest
from guess_solo.runs.folder import Run
from guess_solo.runs.pretrained import untrained_backbone

SIZE_IMAGES, SIZE_IMAGES_A_CLASS = 300, 10
"""The training images on which a frozen network's size is chosen, in all or a class if that is
more."""
GOOD_IMAGES, GOOD_DRAWS = 32, 5


class Settings(Options):
    """The experiment's `key=value` pairs."""

    backbone: Network = DINOV2
    sizes: list[Side] = Field(default_factory=lambda: [112, 224, 336], min_length=1)
    """The sides that a frozen network is tried at."""
    students: list[Network] = Field(
        default_factory=lambda: ["resnet18", "mobilenetv3_small_100.lamb_in1k"]
    )
    minutes: float = Field(10, gt=0)
    good: dict[str, str] = Field(default_factory=lambda: {"tiles": "free"})
    """By data set, the class of the images without a fault."""
    precision: Literal["32-true", "auto", "fast"] = "32-true"
    """The precision of the features that are scored."""


@dataclass
class Bench:
    """Measures rows on one data set. Its runs' names begin with `place`, and let it continue."""

    data: Data
    settings: Settings
    place: Path
    first_seed: int

    @cached_property
    def splits(self) -> list[ImageSet]:
        data = self.data.model_copy(update={"framing": "whole"})  # As `adapt` sees them.
        return list(labelled_splits(data))

    @cached_property
    def classes(self) -> Classes:
        return Classes.of(self.splits[0].classes, self.data.literal)

    def adapted(self, seed: int, student: str | None = None) -> dict[str, Any]:
        """The scores of what `adapt` makes, with its own head."""
        loaded = self.run(seed, student)
        head = replace(loaded.head, is_multilabel=self.classes.is_multilabel)
        return self._score(loaded.encoder, lambda *_: by_head(head))

    def frozen(self, network: str) -> dict[str, Any]:
        """The scores of a frozen network, at its best size and with its best regression."""
        regression = Regression(self.classes.is_multilabel)

        def best(train: Labelled, budget: Budget) -> Classify:
            folds = self._folds([train])
            return max(
                regression.variants(), key=lambda r: cross_validated_score(r, train, folds, budget)
            )

        return self._score(self.best_frozen(network), best)

    def only_good(self, name: str) -> dict[str, Any]:
        """AUROCs from a few images of the good class `name`: of a 1-NN baseline, and of ours."""
        loaded = self.run(self.first_seed, is_one_class=True)
        train, test = self.splits
        good = train.select(train.labels == train.classes.index(name))
        embedded, test_grids = sampled_grids(loaded.encoder, test, is_whole=True)
        is_fault = embedded.images.labels != good.labels[0]
        baseline = self.best_frozen(self.settings.backbone)
        queries = F.normalize(self._embed(baseline, embedded.images).vectors)

        results = []
        for seed in range(GOOD_DRAWS):
            known = good.select(np.random.default_rng(seed).permutation(len(good))[:GOOD_IMAGES])
            _, known_grids = sampled_grids(loaded.encoder, known)
            memory = build_memory_bank(known_grids.middle)
            batches = test_grids.middle.split(8)
            ours = torch.cat([anomaly_score(patch_distances(batch, memory)) for batch in batches])
            references = F.normalize(self._embed(baseline, known).vectors)
            theirs = -nearest(queries, references, 1).cosines[:, 0]
            results.append([measures.auroc(is_fault, score.numpy()) for score in (theirs, ours)])
        return {"auroc": results, "hardware": describe_hardware(loaded.cfg)}

    def run(self, seed: int, student: str | None = None, is_one_class: bool = False) -> LoadedRun:
        """The run of `adapt` with these choices, which is made unless it exists."""
        settings = self.settings
        is_fast = settings.precision == FAST
        name = self.place.name
        if student:
            name += f"-{student.partition('=')[0]}-{settings.minutes:g}min"
        if is_one_class:
            name += "-one-class"
        if is_fast:
            name += f"-{FAST}"
        run = Run(self.place.with_name(f"{name}-seed{seed}"))

        overrides = [f"seed={seed}"]
        if not is_fast and not student:  # Else it chooses as for a user.
            overrides.append("evaluation.precision=32-true")
        options = AdaptOptions(
            backbone=settings.backbone,
            minutes=settings.minutes,
            student=student,
            overrides=overrides,
        )
        if not run.is_finished(0):
            adapting.adapt_run(run, self.data, options, is_one_class)
        return LoadedRun(run, [] if is_fast else [f"evaluation.precision={settings.precision}"])

    def best_frozen(self, network: str) -> Encoder:
        """A frozen network at its best size. Only large images are tried beyond `adapt`'s own."""
        train = self.splits[0]
        is_large = ImageStats.of(train, self.data).side >= DESCRIBED_SIZE
        sizes = [size for size in self.settings.sizes if is_large or size <= DESCRIBED_SIZE]
        encoders = [self._frozen(network, size) for size in sizes or self.settings.sizes[:1]]
        count = max(SIZE_IMAGES, SIZE_IMAGES_A_CLASS * len(self.classes.names))
        sample = train.sample(min(1, count / len(train)))
        embedded = [self._embed(encoder, sample) for encoder in encoders]
        folds = self._folds(embedded)
        regression = Regression(self.classes.is_multilabel)
        totals = []
        for features in embedded:
            with_few = cross_validated_score(regression, features, folds, Budget(5))
            with_all = cross_validated_score(regression, features, folds, Budget(None))
            totals.append(with_few + with_all)
        return encoders[totals.index(max(totals))]

    def _frozen(self, network: str, size: int) -> Encoder:
        default = self.run(self.first_seed)
        size = size_for(network, size, size)
        cfg = frozen_config(default.run, self.data, FROZEN, network, size)
        cfg.evaluation.precision = self.settings.precision
        return encoder_for(cfg, [untrained_backbone(cfg)], None, default.store)

    def _embed(self, encoder: Encoder, images: ImageSet) -> Labelled:
        features = encoder.embed(images)
        return Labelled(features.vectors[0], self.classes.targets(features.labels))

    def _folds(self, tried: list[Labelled]) -> np.ndarray:
        labels = tried[0].targets.unique(dim=0, return_inverse=True)[1].numpy()
        return assign_folds(find_series([each.vectors for each in tried], labels), labels)

    def _score(
        self, encoder: Encoder, choose: Callable[[Labelled, Budget], Classify]
    ) -> dict[str, Any]:
        """The test scores of every draw of every budget, by the classifier that `choose` gives."""
        train, test = (self._embed(encoder, split) for split in self.splits)
        is_multilabel = self.classes.is_multilabel
        by_budget = {}
        for budget in BUDGETS:
            classify = choose(train, budget)
            by_budget[str(budget)] = [
                scores(classify, train, test, budget, seed, is_multilabel)
                for seed in range(budget.draws)
            ]
        return {
            "size": encoder.preprocessing.shape[1],
            "hardware": describe_hardware(self.run(self.first_seed).cfg),
            "is_multilabel": is_multilabel,
            "scores": by_budget,
        }
