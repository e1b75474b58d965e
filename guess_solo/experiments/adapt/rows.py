"""Measures the rows of the table on one data set."""

import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Literal

from pydantic import Field
from torch import nn

from guess_solo.adaptation.frozen import frozen_config
from guess_solo.adaptation.options import DINOV2, SIZES, AdaptOptions, ImageStats, Network
from guess_solo.api import adapting
from guess_solo.api.loaded import encoder_for
from guess_solo.config.data import Data
from guess_solo.config.hardware import describe_hardware
from guess_solo.config.schema import Config
from guess_solo.config.section import Options
from guess_solo.config.views import Side
from guess_solo.data.image_set import ImageSet
from guess_solo.data.reading import readable
from guess_solo.evaluation.splits import labelled_splits
from guess_solo.experiments.adapt.draws import CANDIDATES, LABELS, Features, Regression
from guess_solo.heads.series import assign_folds, find_series
from guess_solo.runs.folder import Run
from guess_solo.runs.networks import load_network
from guess_solo.runs.pretrained import untrained_backbone

SIZE_IMAGES = 800
"""Of the training split, on which a frozen network's size is chosen."""


class Settings(Options):
    """The experiment's `key=value` pairs."""

    minutes: float = Field(10, gt=0)
    backbone: Network = DINOV2
    students: list[Network] = Field(default_factory=lambda: ["mobilenetv3_small_100.lamb_in1k"])
    sizes: list[Side] = Field(default_factory=lambda: list(SIZES), min_length=1)
    """That a frozen network is tried at."""
    precision: Literal["32-true", "auto"] = "32-true"
    """Of the features that are scored."""


@dataclass
class Bench:
    data: Data
    settings: Settings

    @cached_property
    def splits(self) -> list[ImageSet]:
        data = self.data.model_copy(update={"framing": "whole"})  # As `adapt` sees them.
        return [readable(split, data) for split in labelled_splits(data)]

    def frozen(self, network: str) -> dict[str, Any]:
        """At its best size, and with the best regression for each number of labels."""
        sample = self.splits[0].sample(min(1, SIZE_IMAGES / len(self.splits[0])))
        configs = [self._frozen_config(network, size) for size in self.settings.sizes]
        tried = [_features(untrained_backbone(cfg), sample, cfg) for cfg in configs]
        series = find_series([features.vectors for features in tried], sample.labels)
        scores = [
            Regression().on_folds(features, assign_folds(series, sample.labels), 5)
            for features in tried
        ]
        cfg = configs[scores.index(max(scores))]
        return self._score(untrained_backbone(cfg), cfg, is_tuned=True)

    def adapted(self, run: Run, seed: int, student: str | None, joined: bool) -> dict[str, Any]:
        asked = self.settings.model_dump(include={"backbone", "minutes"})
        options, is_new = (
            AdaptOptions(**asked, student=student, overrides=[f"seed={seed}"]),
            not run.is_started(),
        )
        start, cfg = time.perf_counter(), adapting.adapt_run(run, self.data, options)
        times = {"taken": time.perf_counter() - start, "promised": adapting.promised_seconds(run)}
        cfg.teacher.joined, cfg.evaluation.precision = joined, self.settings.precision
        scores = self._score(load_network(run.checkpoint_path(0), cfg), cfg, is_tuned=False)
        return scores | (times if is_new else {})

    def _frozen_config(self, network: str, size: int) -> Config:
        options = AdaptOptions(backbone=network, size=size, minutes=0)
        cfg = frozen_config(Run(Path("unwritten")), self.data, options, ImageStats(0, size, 0))
        cfg.evaluation.precision = self.settings.precision
        return cfg

    def _score(self, network: nn.Module, cfg: Config, is_tuned: bool) -> dict[str, Any]:
        """A baseline `is_tuned`: it gets the best regression for each number of labels."""
        start = time.perf_counter()
        train, test = (_features(network, split, cfg) for split in self.splits)
        speed = sum(map(len, self.splits)) / (time.perf_counter() - start)
        chosen = dict.fromkeys(LABELS, Regression())
        if is_tuned:
            labels = self.splits[0].labels
            folds = assign_folds(find_series([train.vectors], labels), labels)
            for name, count in LABELS.items():
                scores = [regression.on_folds(train, folds, count) for regression in CANDIDATES]
                chosen[name] = CANDIDATES[scores.index(max(scores))]
        return {
            "size": cfg.input_view.crop_size,
            "images_a_second": speed,
            "hardware": describe_hardware(cfg),
            "regressions": chosen,
            "top1": {
                name: best.on_test(train, test, LABELS[name]) for name, best in chosen.items()
            },
        }


def _features(network: nn.Module, images: ImageSet, cfg: Config) -> Features:
    """Without a store, so that the time is that of the network."""
    features = encoder_for(cfg, [network], images.centre).embed(images)
    return Features(features.vectors[0], features.labels)
