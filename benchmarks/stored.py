"""`python -m benchmarks.stored [COUNT ...]`: whole commands on images whose features are stored.

The images are noise of 8 x 8 pixels, and their features are made up: a cluster for each class, and
one of twenty images. The run is `adapt`'s default.
"""

import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np

import guess_solo
from benchmarks.race import Race, Ratio, Trial, timed
from guess_solo.experiments.report.markup import markdown_grid
from guess_solo.features.digests import file_digests

RARE, A_FOLDER = 20, 2000
LAUNCHER = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, capture_output=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""
"""A child's peak memory starts at its parent's, so a small process stands between."""


def make(root: Path, count: int, labels: int = 200, classes: int = 20) -> None:
    """The folder `images`, the run `run` with their features, and `labels.csv`.

    A quarter of the labels are checks.
    """
    rng, paths = np.random.default_rng(0), list[str]()
    for number in range(count):
        if number % A_FOLDER == 0:
            (folder := root / "images" / str(number // A_FOLDER)).mkdir(parents=True)
        (path := folder / f"{number}.ppm").write_bytes(b"P6 8 8 255\n" + rng.bytes(192))
        paths.append(str(path))
    (few := root / "few.csv").write_text("\n".join(["path", *paths[:32]]))
    loaded = (model := guess_solo.adapt(few, root / "run"))._loaded
    [part], width = loaded.encoder.parts, model.embed(few).embeddings.shape[1]
    kind = loaded.encoder.kind_of(part, loaded.images(few))

    clusters, centres = np.arange(count) % classes, rng.normal(size=(classes + 1, width))
    if labels < count:
        clusters[-RARE:] = classes
    time.sleep(2)  # A younger file's digest is not stored.
    for start in range(0, count, A_FOLDER):
        found = file_digests(paths[start : start + A_FOLDER], loaded.store)
        means = centres[clusters[start : start + A_FOLDER]].astype(np.float32)
        vectors = (means + 1.5 * rng.standard_normal(means.shape, np.float32)) / width**0.5
        values = loaded.encoder.packed(part, vectors)
        loaded.store.put(kind, dict(zip((d or b"" for d, _ in found), values, strict=True)))
    rows = [f"{paths[k]},kind {clusters[k]},{4 * k < labels}" for k in range(labels)]
    (root / "labels.csv").write_text("\n".join(["path,label,random", *rows]))


def make_fitted(root: Path, count: int, labels: int = 200, classes: int = 20) -> None:
    make(root, count, labels, classes)
    guess_solo.load(root / "run").fit(root / "labels.csv")


def process(root: Path, *words: str) -> tuple[float, float]:
    """The seconds and the peak gigabytes of `python WORDS`."""
    start, launch = time.perf_counter(), [sys.executable, "-c", LAUNCHER, sys.executable, *words]
    peak = int(subprocess.check_output(launch, cwd=root))
    return time.perf_counter() - start, peak / (1e9 if sys.platform == "darwin" else 1e6)


def command(name: str, *options: str) -> tuple[str, ...]:
    return "-m", "guess_solo", name, "run", "images", "--out", f"{name}-out", *options


def _trial(root: Path, *words: str) -> Trial:
    return timed(partial(process, root, *words))


def races() -> Iterator[Race]:
    with tempfile.TemporaryDirectory() as name:
        make_fitted(root := Path(name), 2000)
        contenders = {
            "import torch": partial(_trial, root, "-c", "import torch"),
            "predict": partial(_trial, root, *command("predict")),
        }
        title = "A whole process on 2,000 stored images"
        yield Race(title, dict(contenders), [Ratio(("predict",), "import torch", at_most=1.5)])


def table(counts: Sequence[int] = (20_000, 200_000)) -> str:
    rows = [["Images", "predict, s", "GB", "review, s", "GB", "Of the rare cluster, offered"]]
    for count in counts:
        with tempfile.TemporaryDirectory() as name:
            make_fitted(root := Path(name), count)
            # By default this round would hold only random checks, and choose no image.
            review = command("review", "--budget=50", "--checks=10")
            figures = [*process(root, *command("predict")), *process(root, *review)]
            lines = (root / "review-out/to_label.csv").read_text().splitlines()[1:]
            rare = sum(int(Path(line.split(",")[0]).stem) >= count - RARE for line in lines)
            rows.append([f"{count:,}", *(f"{x:.1f}" for x in figures), str(rare)])
    return markdown_grid(rows)


if __name__ == "__main__":
    print(table(list(map(int, sys.argv[1:]))) if sys.argv[1:] else table())
