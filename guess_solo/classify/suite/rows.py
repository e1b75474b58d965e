"""Measures the rows of the table on one data set."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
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
from guess_solo.classify.heads.anomalies import distances, remember, strangeness
from guess_solo.classify.heads.series import assign_folds, find_series
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.patches import sampled_grids
from guess_solo.classify.suite.draws import (
    BUDGETS,
    Budget,
    Classify,
    Labelled,
    Regression,
    by_head,
    on_folds,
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
from guess_solo.features.encoder import Encoder, encoder_for, undescribed
from guess_solo.features.neighbours import nearest
from guess_solo.models.descriptors import Undescribed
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
        loaded = self.run(seed, student)
        head = replace(loaded.head, is_multilabel=self.classes.is_multilabel)
        return self._score(loaded.encoder, lambda *_: by_head(head))

    def frozen(self, network: str) -> dict[str, Any]:
        """The scores of a frozen network, at its best size and with its best regression."""
        regression = Regression(self.classes.is_multilabel)

        def best(train: Labelled, budget: Budget) -> Classify:
            folds = self._folds([train])
            return max(regression.variants(), key=lambda r: on_folds(r, train, folds, budget))

        return self._score(self.best_frozen(network), best)

    def only_good(self, name: str) -> dict[str, Any]:
        """AUROCs from a few good images: by the nearest one's own features, and by patches."""
        loaded, (train, test) = self.run(self.first_seed, is_one_class=True), self.splits
        good = train.select(train.labels == train.classes.index(name))
        draws = (np.random.default_rng(k).permutation(len(good)) for k in range(GOOD_DRAWS))
        found, asked = sampled_grids(loaded.encoder, test, is_whole=True)
        is_fault = found.images.labels != good.labels[0]
        plain = self.best_frozen(self.settings.backbone)
        queries, results = self._embed(plain, found.images).vectors, []
        for known in (good.select(rows[:GOOD_IMAGES]) for rows in draws):
            memory = remember(sampled_grids(loaded.encoder, known)[1].middle)
            ours = torch.cat([strangeness(distances(g, memory)) for g in asked.middle.split(8)])
            units = map(torch.nn.functional.normalize, (queries, self._embed(plain, known).vectors))
            theirs = -nearest(next(units), next(units), 1).cosines[:, 0]
            results.append([measures.auroc(is_fault, s.numpy()) for s in (theirs, ours)])
        return {"auroc": results, "hardware": describe_hardware(loaded.cfg)}

    def run(self, seed: int, student: str | None = None, is_one_class: bool = False) -> LoadedRun:
        names = [student.partition("=")[0], f"{self.settings.minutes:g}min"] if student else []
        names += ["one-class"] * is_one_class + [FAST] * (self.settings.precision == FAST)
        run = Run(self.place.with_name("-".join([self.place.name, *names, f"seed{seed}"])))
        asked = self.settings.model_dump(include={"backbone", "minutes"})
        options = AdaptOptions(**asked, student=student, overrides=[f"seed={seed}"])
        if self.settings.precision != FAST and not student:  # Else it chooses as for a user.
            options.overrides.append("evaluation.precision=32-true")
        if not run.is_finished(0):
            adapting.adapt_run(run, self.data, options, is_one_class)
        return LoadedRun(
            run,
            []
            if self.settings.precision == FAST
            else [f"evaluation.precision={self.settings.precision}"],
        )

    def best_frozen(self, network: str) -> Encoder:
        """A frozen network at its best size. Only large images are tried beyond `adapt`'s own."""
        train, side = self.splits[0], ImageStats.of(self.splits[0], self.data).side
        sizes = [s for s in self.settings.sizes if s <= DESCRIBED_SIZE or side >= DESCRIBED_SIZE]
        encoders = [self._frozen(network, size) for size in sizes or self.settings.sizes[:1]]
        count = max(SIZE_IMAGES, SIZE_IMAGES_A_CLASS * len(self.classes.names))
        tried = [self._embed(e, train.sample(min(1, count / len(train)))) for e in encoders]
        folds, regression = self._folds(tried), Regression(self.classes.is_multilabel)
        found = [sum(on_folds(regression, x, folds, Budget(n)) for n in (5, None)) for x in tried]
        return encoders[found.index(max(found))]

    def _frozen(self, network: str, size: int) -> Encoder:
        default, size = self.run(self.first_seed), size_for(network, size, size)
        if (network, size) == (self.settings.backbone, default.cfg.input_view.crop_size):
            return default.encoder.of([Undescribed(default.networks[0])])  # type: ignore[arg-type]
        cfg = frozen_config(default.run, self.data, FROZEN, network, size)
        cfg.evaluation.precision = self.settings.precision
        return encoder_for(cfg, [untrained_backbone(cfg)], None, default.store)

    def _embed(self, encoder: Encoder, images: ImageSet) -> Labelled:
        features = encoder.embed(images)
        vectors = features.vectors[0]
        if isinstance(network := encoder.networks[0], Undescribed):  # As timm would give them.
            fitted = network.described.scale.cpu(), network.described.centre.cpu()
            scale, centre = (undescribed(values, network.described.groups) for values in fitted)
            vectors = vectors / scale + centre
        return Labelled(vectors, self.classes.targets(features.labels))

    def _folds(self, tried: list[Labelled]) -> np.ndarray:
        labels = tried[0].targets.unique(dim=0, return_inverse=True)[1].numpy()
        return assign_folds(find_series([each.vectors for each in tried], labels), labels)

    def _score(
        self, encoder: Encoder, choose: Callable[[Labelled, Budget], Classify]
    ) -> dict[str, Any]:
        (train, test), found = (self._embed(encoder, split) for split in self.splits), {}
        several = self.classes.is_multilabel
        for budget in BUDGETS:
            classify, seeds = choose(train, budget), range(budget.draws)
            found[str(budget)] = [scores(classify, train, test, budget, k, several) for k in seeds]
        return {
            "size": encoder.preprocessing.shape[1],
            "hardware": describe_hardware(self.run(self.first_seed).cfg),
            "is_multilabel": several,
            "scores": found,
        }
