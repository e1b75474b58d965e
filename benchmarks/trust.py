"""`python -m benchmarks.trust DATA RUNS` measures what `predict` says about its own answers.

DATA holds data sets, each with `train` and `test`. A default run of each is adapted in RUNS, where
it is kept. The rest works on stored features.
"""

import argparse
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

import guess_solo
from guess_solo.classify.fitting import KNOWN_IMAGES
from guess_solo.classify.heads import measures
from guess_solo.classify.heads.audit import score_for
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.heads.learning import learning_curve
from guess_solo.classify.heads.ood import OODDetector
from guess_solo.classify.heads.ridge import image_weights
from guess_solo.classify.heads.sequential import mean_interval
from guess_solo.classify.heads.trust import Examples, Trust
from guess_solo.classify.review.choosing import offer
from guess_solo.classify.suite.draws import Budget
from guess_solo.classify.suite.running import SUITE
from guess_solo.data.classes import Classes
from guess_solo.data.sources.given import data_of
from guess_solo.data.splits import named_splits
from guess_solo.experiments.report.markup import markdown_grid
from guess_solo.features.encoder import undescribed
from guess_solo.features.neighbours import sample_of

DRAWS, STRANGERS = 5, 100
ROUND, LABELS = 50, 300
FOLDER, SHORT_WIDTH = 1000, 128
"""A simulated user's images, and the principal components that stand in for their features."""
MAX_ERRORS, MAX_MISSED = (0.05, 0.1, 0.2), 0.2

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
        return cls(train, test, classes, head, *own)

    def fit(self, examples: Examples) -> Head:
        return self.head.fit(examples.features, self.classes.targets(examples.labels))

    def a_class(self, count: int, seed: int) -> Examples:
        rows = Budget(count).draw(self.classes.targets(self.train.labels), seed)
        vectors, labels = (part[rows] for part in self.train)
        return Examples(vectors[None], labels.numpy(), self.classes, np.zeros(len(rows), bool))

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


def more_labels(data: Embedded) -> Figures:
    """From 5 labels a class to 10. The score is the one that the forecast is of."""
    weights = image_weights(data.classes.targets(data.test.labels)).numpy()
    for seed in range(DRAWS):
        few, more = (data.a_class(count, seed) for count in (5, 10))
        if curve := learning_curve(few.folds(data.head), data.head, few.features):
            before, after = (
                data.is_right(data.fit(examples).answers(data.test.vectors[None]), data.test)
                for examples in (few, more)
            )
            gains = after.astype(float) - before
            yield "Gain from 5 to 10 a class, forecast", curve["gain"]
            yield "Gain from 5 to 10 a class, found", 100 * np.average(gains, weights=weights)


def rounds(data: Embedded, folder: Split, seed: int) -> Iterator[tuple[Examples, Split]]:
    """After each of `review`'s rounds, the labels so far and the images without one."""
    labels, is_check = torch.full_like(folder.labels, -1), np.zeros(len(folder.labels), bool)
    order = sample_of(torch.arange(len(labels)), len(labels), seed)
    for _ in range(min(LABELS, 2 * len(labels) // 3) // ROUND):
        found = offer(data.head, folder.vectors[None], labels, data.classes, order, ROUND)
        rows = torch.cat([found.chosen, found.checks])
        labels[rows], is_check[found.checks.numpy()] = folder.labels[rows], True
        examples = Examples(folder.vectors[None], labels.numpy(), data.classes, is_check)
        yield examples.select(examples.labels >= 0), Split(*(x[labels < 0] for x in folder))


def acceptance(data: Embedded, seed: int) -> Figures:
    """The folder is the test split, of which the user labels 300 images."""
    *_, (examples, rest) = rounds(data, data.test, seed)
    answers, trust = data.fit(examples).answers(rest.vectors[None]), Trust.fit(data.head, examples)
    checks = trust.checks
    accepted = trust.calibration(answers).numpy() >= checks.cut_for_errors(0.05).threshold
    yield "Checks among the labels", len(checks)
    yield "Accepted at 5% error", 100 * accepted.mean()
    if accepted.any():
        yield "Wrong of the accepted", 100 * np.mean(~data.is_right(answers, rest)[accepted])
    ours = np.mean([high - low for _, low, high in checks.counts(answers.chosen.numpy())])
    alone = np.mean([np.diff(mean_interval(column)) for column in checks.truth.T])
    spread = np.sqrt(len(accepted) * (len(accepted) + len(checks)))
    yield "Counts' intervals, as a percentage of the checks' alone", 100 * ours / (alone * spread)


def stopping(data: Embedded, users: range) -> Figures:
    """A claim holds for a user only if it does after every round, wherever they might stop."""
    centred = data.train.vectors - data.train.vectors.mean(dim=0)
    axes = torch.svd_lowrank(sample_of(centred, FOLDER), SHORT_WIDTH)[2]
    data, short = replace(data, head=replace(data.head, groups=(SHORT_WIDTH,))), centred @ axes
    for user in users:
        rows, held = sample_of(torch.arange(len(short)), FOLDER, user), defaultdict(list)
        for examples, rest in rounds(data, Split(short[rows], data.train.labels[rows]), user):
            for claim, holds in _claims(data, examples, rest):
                held[claim].append(holds)
        for (name, _), looks in held.items():
            yield name, 100 * all(looks)


def _claims(data: Embedded, examples: Examples, rest: Split) -> Iterator[tuple[tuple, bool]]:
    answers = data.fit(examples).answers(rest.vectors[None])
    trust = Trust.of_checks(data.head, examples)
    checks, sureness = trust.checks, trust.calibration
    is_wrong, truth = ~data.is_right(answers, rest), data.classes.targets(rest.labels).numpy()
    if not (error := checks.error_rate(len(examples.labels) - len(checks), len(truth))):
        return
    yield ("The error rate's interval holds", 0), error.low <= 100 * is_wrong.mean() <= error.high
    for bound in MAX_ERRORS:
        accepted = sureness(answers).numpy() >= checks.cut_for_errors(bound).threshold
        yield ("The error bound holds", bound), is_wrong[accepted].sum() <= bound * accepted.sum()
    for column, (_, low, high) in enumerate(checks.counts(answers.chosen.numpy())):
        yield ("A count's interval holds", column), low <= truth[:, column].sum() <= high
    commonest = [int(truth.sum(axis=0).argmax())]
    scores = score_for(answers.probabilities.numpy(), commonest)[truth[:, commonest[0]]]
    missed = scores < checks.cut_for_misses(commonest, MAX_MISSED).threshold
    yield ("The bound on misses holds", 0), missed.mean() <= MAX_MISSED


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.trust")
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    parser.add_argument("--sets", nargs="+", default=SUITE, help="default: the suite's nine")
    parser.add_argument("--users", type=int, default=45, help="to simulate on each set (45)")
    parser.add_argument("--accept", default="eurosat-8k", help="the set to accept answers on")
    args, figures = parser.parse_args(), defaultdict[str, dict[str, list[float]]](dict)
    torch.manual_seed(0)
    sets = {name: Embedded.of(args.data / name, args.runs / name) for name in args.sets}
    for name, data in sets.items():
        others = [other for other in sets.values() if other is not data]
        parts = [confidence(data), strangers(data, others), more_labels(data)]
        parts += [stopping(data, range(args.users))]
        parts += [acceptance(data, seed) for seed in range(20) if name == args.accept]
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
