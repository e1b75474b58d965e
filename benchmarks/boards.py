"""`python -m benchmarks.boards DATA RUNS` measures new batches and false alarms.

DATA holds `boards` and `tiles`. Their runs are kept in RUNS.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
import torch

import guess_solo
from guess_solo.classify.heads import measures
from guess_solo.classify.heads.anomalies import cut_for_false_alarms
from guess_solo.classify.suite.draws import Classify, Labelled, Regression, by_head
from guess_solo.classify.suite.rows import Bench, Settings
from guess_solo.experiments.data_sets import find_data_set
from guess_solo.experiments.report.markup import markdown_grid
from guess_solo.features.encoder import Encoder

NEW_LABELS, DRAWS, SEED = 20, 10, 5
GOOD_IMAGES, RATES = 150, (0.02, 0.05, 0.1)


def new_batches(place: Path, runs: Path) -> str:
    """The errors on the test batches, with all training labels and a few of each new batch."""
    bench = Bench(
        find_data_set(str(place), place).data, Settings.parse({}), runs / place.name, SEED
    )
    run, groups = bench.run(SEED), bench.splits[1].groups()

    def errors(encoder: Encoder, classifiers: list[Classify]) -> list[str]:
        """The best of the `classifiers` on the test images, which favours the baseline."""
        train, test = (bench._embed(encoder, split) for split in bench.splits)
        rates = [[_error(c, train, test, groups, n) for c in classifiers] for n in (0, NEW_LABELS)]
        return [f"{min(own):.1f}" for own in rates]

    frozen = errors(bench.best_frozen(bench.settings.backbone), [*Regression(False).variants()])
    header = ["Wrong in the new batches, %", "No label of them", f"{NEW_LABELS} of each"]
    return markdown_grid(
        [header, ["frozen", *frozen], ["adapt", *errors(run.encoder, [by_head(run.head)])]]
    )


def _error(
    classify: Classify, train: Labelled, test: Labelled, groups: np.ndarray, count: int
) -> float:
    rates = []
    for seed in range(DRAWS if count else 1):
        order = np.random.default_rng(seed).permutation(len(groups))
        drawn = np.concatenate([order[groups[order] == name][:count] for name in np.unique(groups)])
        known = Labelled(*map(torch.cat, zip(train, test.select(drawn), strict=True)))
        asked = test.select(np.setdiff1d(order, drawn))
        rates.append(np.mean(~measures.is_right(classify(known, asked.vectors), asked.targets)))
    return 100 * float(np.mean(rates))


def false_alarms(name: str, known: list[Path], unseen: list[Path], runs: Path) -> list[str]:
    labels = pd.DataFrame({"path": known, "label": "good"})
    model = guess_solo.adapt(labels, runs / f"{name}-good", labels)
    stored, strangeness = model._loaded.stored_classifier(), model.predict(unseen).strangeness
    assert stored and stored.good_scores is not None
    cuts = [cut_for_false_alarms(stored.good_scores.strangeness, rate) for rate in RATES]
    shares = [f"{100 * np.mean(strangeness > cut):.1f}" for cut in cuts if cut]
    return [name, str(len(known)), str(len(unseen)), *shares]


def good_images(data: Path) -> Iterator[tuple[str, list[Path], list[Path]]]:
    """For `tiles` the test split's are unseen, and for `boards` the rest of its known batches."""
    rng = np.random.default_rng(0)

    def shuffled(paths: list[Path]) -> list[Path]:
        return [paths[row] for row in rng.permutation(len(paths))]

    train, test = (sorted(data.glob(f"tiles/{split}/free/*")) for split in ("train", "test"))
    yield "tiles", shuffled(train)[: 2 * GOOD_IMAGES], test
    table = pd.read_csv(data / "boards/train.csv")
    boards = shuffled([data / "boards" / path for path in table.path[table.label == "good"]])
    yield "boards", boards[:GOOD_IMAGES], boards[GOOD_IMAGES:]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.boards")
    parser.add_argument("data", type=Path)
    parser.add_argument("runs", type=Path)
    args = parser.parse_args()
    header = ["False alarms, %", "Labelled", "Unseen", *(f"Asked: {rate}" for rate in RATES)]
    rows = [false_alarms(*images, args.runs) for images in good_images(args.data)]
    print(markdown_grid([header, *rows]), flush=True)
    print(new_batches(args.data / "boards", args.runs))


if __name__ == "__main__":
    main()
