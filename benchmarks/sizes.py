"""What a classifier costs with many labels, classes, rows or pixels, on made-up features."""

import tempfile
import time
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

import numpy as np
from sklearn.linear_model import RidgeClassifierCV

import guess_solo
from benchmarks.race import Race, Ratio, Trial, timed
from benchmarks.stored import make, make_fitted, process
from guess_solo.classify.app.opening import open_session
from guess_solo.experiments.report.markup import markdown_grid

CLASSES = 20
FILES = "classifier.pt", "features.sqlite"
HUGE_PICTURE = "from PIL import Image; Image.new('RGBA', (20_000, 20_000)).save('huge.png')"

Figures = Iterator[tuple[str, str]]


def races() -> Iterator[Race]:
    for labels in (2000, 20_000):
        with tempfile.TemporaryDirectory() as name:
            make_fitted(root := Path(name), labels, labels, CLASSES)
            yield Race(
                f"A fit of {labels:,} stored labels",
                {"RidgeClassifierCV": partial(_ridge, root), "fit": partial(_fit, root)},
                [Ratio(("RidgeClassifierCV",), "fit", at_least=2)],
            )
            yield Race(
                f"One new image, with {labels:,} labels",
                {call: partial(_one_image, root, call) for call in ("embed", "predict")},
                [Ratio(("predict",), "embed", at_most=1.2)],
            )


def _fit(root: Path) -> Trial:
    return timed(partial(guess_solo.load(root / "run").fit, root / "labels.csv"))


def _ridge(root: Path) -> Trial:
    """It too gives leave-one-out scores. It has its features in memory, and stores nothing."""
    features = guess_solo.load(root / "run").embed(root / "labels.csv").embeddings
    ridge = RidgeClassifierCV([0.1], class_weight="balanced")
    return timed(partial(ridge.fit, features, np.arange(len(features)) % CLASSES))


def _one_image(root: Path, call: str) -> Trial:
    pixels = np.random.default_rng(0).integers(256, size=(375, 500, 3), dtype=np.uint8)
    return timed(partial(getattr(guess_solo.load(root / "run"), call), pixels), repeats=10)


def table() -> str:
    """Figures that have no peer, each from one run."""
    rows = [["Task", "Measured"]]
    for measure in (_many_labels, _the_page, _many_classes, _long_tables, _huge_picture):
        with tempfile.TemporaryDirectory() as name:
            rows += [list(row) for row in measure(Path(name))]
    return markdown_grid(rows)


def _many_labels(root: Path) -> Figures:
    make(root, 20_000, 20_000)
    yield "`fit` on 20,000 labels", _command(root, "fit", "run", "labels.csv")
    classifier, store = ((root / "run" / name).stat().st_size for name in FILES)
    yield "Its `classifier.pt`", f"{classifier / 1e6:.0f} MB"
    yield "The store, for an image", f"{store / 20_000 / 1e3:.1f} kB"


def _the_page(root: Path) -> Figures:
    make_fitted(root, 50_000, 2000)
    words = "adapt", "few.csv", "--out", "run", "--data", "labels.csv"
    yield "`adapt --data` with 2,000 labels", _command(root, *words)
    session = open_session(root / "run", [root / "images"], root / "labels.csv", [])
    yield "The page's standing, with 2,000 labels", _seconds(session.standing)
    yield "Its Copies, among 50,000 images", _seconds(session.grids.copies)


def _many_classes(root: Path) -> Figures:
    make_fitted(root, 5000, 5000, classes=1000)
    call = "Scoring(guess_solo.load('run')._loaded).score()"
    program = f"import guess_solo; from guess_solo.classify.scoring import Scoring; {call}"
    yield "The score of 1,000 classes, with 5,000 labels", _figures(*process(root, "-c", program))


def _long_tables(root: Path) -> Figures:
    make_fitted(root, 200_000)
    paths = [str(path.relative_to(root)) for path in root.glob("images/*/*")]
    for count in (20_000, 200_000):
        (root / "table.csv").write_text("\n".join(["path", *paths[:count]]))
        words = "predict", "run", "table.csv", "--out", f"{count}.csv"
        yield f"`predict` on a table of {count:,} rows", _command(root, *words)


def _huge_picture(root: Path) -> Figures:
    make_fitted(root, 200)
    process(root, "-c", HUGE_PICTURE)
    words = "predict", "run", "huge.png", "--out", "huge.csv"
    yield "`predict` on an RGBA PNG of 400 megapixels", _command(root, *words)


def _command(root: Path, *words: str) -> str:
    return _figures(*process(root, "-m", "guess_solo", *words))


def _figures(seconds: float, gigabytes: float) -> str:
    return f"{seconds:.1f} s, {gigabytes:.1f} GB"


def _seconds(work: Callable[[], object]) -> str:
    start = time.perf_counter()
    work()
    return f"{time.perf_counter() - start:.1f} s"
