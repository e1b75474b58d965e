"""`python -m benchmarks.trust DATA RUNS` measures what `predict` says about its own answers.

DATA holds data sets, each with `train` and `test`. A default run of each is adapted in RUNS, where
it is kept. The rest works on stored features.
"""

import argparse
import itertools
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

import guess_solo
from benchmarks.users import CLAIMS, HABITS, ROUND, User
from guess_solo.classify.fitting import KNOWN_IMAGES
from guess_solo.classify.heads import measures
from guess_solo.classify.heads.examples import Examples
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.ood import OODDetector
from guess_solo.classify.heads.trust import Trust
from guess_solo.classify.suite.draws import Budget
from guess_solo.classify.suite.running import SUITE
from guess_solo.data.classes import Classes
from guess_solo.data.sources.given import data_of
from guess_solo.data.splits import named_splits
from guess_solo.experiments.report.markup import markdown_grid
from guess_solo.features.encoder import undescribed
from guess_solo.features.neighbours import sample_of

DRAWS, STRANGERS = 5, 100
LABELS, ACCEPTING_USERS = 300, 40
FOLDER, SHORT_WIDTH = 1000, 128
"""A simulated user's images, and the principal components that stand in for their features."""

Figures = Iterator[tuple[str, float]]


class Split(NamedTuple):
    vectors: Tensor
    labels: Tensor


@dataclass(frozen=True)
class Embedded:
    train: Split
    test: Split
    classes: Classes
    head: Head
    groups: np.ndarray
    """Of both splits in turn."""
    centre: Tensor
    scale: Tensor
    """With `centre`, what the run does to the backbone's own features."""

    @classmethod
    def of(cls, place: Path, run: Path) -> Self:
        tables = [place / f"{split}.csv" for split in ("train", "test")]
        data = data_of(tables[0] if tables[0].exists() else place)
        data.val_path = data.val_path or str(tables[1])
        model = guess_solo.load(run) if run.exists() else guess_solo.adapt(data.train_path, run)
        loaded, splits = model._loaded, [split for split in named_splits(data) if split]
        found = map(loaded.encoder.embed, splits)
        train, test = (Split(features.vectors[0], features.labels) for features in found)
        classes, weights = Classes.of(splits[0].classes), loaded.networks[0].state_dict()
        head = replace(loaded.head, is_multilabel=classes.is_multilabel)
        own = (undescribed(weights[key], head.groups) for key in ("centre", "scale"))
        groups = np.concatenate([split.groups() for split in splits])
        return cls(train, test, classes, head, groups, *own)

    def fit(self, examples: Examples) -> Head:
        return self.head.fit(examples.features, self.classes.targets(examples.labels))

    def a_class(self, count: int, seed: int) -> Examples:
        rows = Budget(count).draw(self.classes.targets(self.train.labels), seed)
        vectors, labels = (part[rows] for part in self.train)
        return Examples.of(vectors[None], labels.numpy(), self.classes)

    def is_right(self, answers: Answers, split: Split) -> np.ndarray:
        return measures.is_right(answers, self.classes.targets(split.labels))


def confidence(data: Embedded) -> Figures:
    """The mean distance over the draws, so that too much and too little do not cancel."""
    for count, seed in ((count, seed) for count in (5, 20) for seed in range(DRAWS)):
        examples = data.a_class(count, seed)
        answers = data.fit(examples).answers(data.test.vectors[None])
        calibrated = Trust.fit(data.head, examples).calibration(answers)
        for name, values in {"confidence": calibrated, "probability": answers.belief}.items():
            gap = values.mean() - data.is_right(answers, data.test).mean()
            yield f"Mean {name} off by, {count} a class", 100 * abs(float(gap))


def strangers(data: Embedded, others: list[Embedded]) -> Figures:
    """All runs have one backbone, so an image's own features follow from those in another run."""
    known = sample_of(undescribed(data.train.vectors, data.head.groups), KNOWN_IMAGES)
    familiar, own = OODDetector.fit(known), undescribed(data.test.vectors, data.head.groups)
    yield "Own test images unfamiliar", 100 * float((familiar.ood_score(own) > 1).float().mean())
    for other in others:
        theirs = sample_of(undescribed(other.test.vectors, other.head.groups), STRANGERS)
        rows = (theirs / other.scale + other.centre - data.centre) * data.scale
        yield "Other sets' unfamiliar", 100 * float((familiar.ood_score(rows) > 1).float().mean())


def acceptance(data: Embedded, seed: int) -> Figures:
    """The folder is the test split, of which the user labels 300 images in rounds of `review`."""
    user = User(data.head, data.classes, *data.test, seed=seed)
    user.begin()
    for _ in range(LABELS // ROUND):
        user.review()
    look = user.look()
    accepted, _ = look.coverage.accepted(0.05, look.confidence)
    yield "Checks among the labels", look.coverage.checks
    yield "Wrong of all other answers", 100 * look.is_wrong[user.is_open].mean()
    yield "Accepted at 5% error", 100 * accepted[user.is_open].mean()
    yield "Users who can accept any", 100 * bool(accepted.any())
    if accepted.any():
        yield "Wrong of the accepted", 100 * look.is_wrong[accepted].mean()


def stopping(data: Embedded, users: range) -> Figures:
    """A claim holds for a user only if it does at every look, wherever they might stop."""
    vectors, labels = map(torch.cat, zip(data.train, data.test, strict=True))
    centred = vectors - vectors.mean(dim=0)
    short = centred @ torch.svd_lowrank(sample_of(centred, FOLDER), SHORT_WIDTH)[2]
    head = replace(data.head, groups=(SHORT_WIDTH,))
    for habit, seed in itertools.product(HABITS, users):
        rows = sample_of(torch.arange(len(short)), FOLDER if seed % 2 else FOLDER * 3 // 5, seed)
        user = User(head, data.classes, short[rows], labels[rows], seed, data.groups[rows])
        held = defaultdict(list)
        for _ in habit(user):
            for claim, holds in user.claims():
                held[claim].append(holds)
        for kind in CLAIMS:
            own = [all(looks) for (name, _), looks in held.items() if name == kind]
            yield f"{habit.__name__}, {kind}: is told", 100 * bool(own)
            is_true = np.mean(own) if own and kind == "a count" else all(own)
            yield f"{habit.__name__}, {kind}: is never misled", 100 * float(is_true)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trust")
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--sets", nargs="+", default=[*SUITE, "boards"], help="default: ten")
    parser.add_argument("--users", type=int, default=20, help="of each habit on each set (20)")
    parser.add_argument("--accept", default="eurosat-8k", help="the set to accept answers on")
    args, figures = parser.parse_args(), defaultdict[str, dict[str, list[float]]](dict)
    torch.manual_seed(0)
    sets = {name: Embedded.of(args.data / name, args.runs / name) for name in args.sets}
    for name, data in sets.items():
        others = [other for other in sets.values() if other is not data]
        parts = [confidence(data), strangers(data, others)]
        parts += [stopping(data, range(args.users))]
        parts += [acceptance(data, seed) for seed in range(ACCEPTING_USERS) if name == args.accept]
        for figure, value in (pair for part in parts for pair in part):
            figures[figure].setdefault(name, []).append(value)

    rows = [["", *sets, "Mean"]]
    for figure, values in figures.items():
        means = {name: np.mean(own) for name, own in values.items()}
        cells = (f"{means[name]:.1f}" if name in means else "" for name in sets)
        rows.append([figure, *cells, f"{np.mean(list(means.values())):.1f}"])
    print(markdown_grid(rows))


if __name__ == "__main__":
    main()
