"""`python -m benchmarks.clicks RUN SET [PLACES.csv]`: what a click on each labelled image adds.

SET has class folders in `train` and `test`, and RUN is adapted on `train`. PLACES has the columns
`path`, `point` and `box`, with paths from SET. Without it, every click is at the image's centre.
"""

import argparse
import csv
import math
import shutil
import tempfile
import time
from collections import defaultdict
from pathlib import Path

import numpy as np
from sklearn.metrics import balanced_accuracy_score

import guess_solo
from guess_solo.classify.results import Predictions
from guess_solo.data.boxes import Box, Point, parse_box, parse_points, points_cell
from guess_solo.data.cropping import extent_of
from guess_solo.spreadsheet import to_csv

HEADER = ["path", "label", "point"]
MAX_TEST_IMAGES = 40
"""Of each class."""
SLIP = 0.05
"""How far a careless click is off, as a share of each side."""
BESIDE = 1 / 16
"""A point this share of each side outside a box is beside it. That is one patch."""

Places = dict[Path, tuple[tuple[Point, ...], Box | None]]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.clicks")
    for name in ("run", "set"):
        parser.add_argument(name, type=Path)
    parser.add_argument("places", type=Path, nargs="?")
    parser.add_argument("--labels", type=int, default=5, help="of each class")
    parser.add_argument("--draws", type=int, default=5)
    parser.add_argument("--careless", action="store_true", help="also with clicks that are off")
    args = parser.parse_args()
    root = args.set.resolve()
    places = _read_places(args.places, root) if args.places else {}
    test = _drawn(root / "test", MAX_TEST_IMAGES, seed=0)
    truth, figures = [path.parent.name for path in test], defaultdict[str, list[float]](list)
    kinds = {"no clicks": None, "clicks": 0.0} | ({"careless": SLIP} if args.careless else {})

    with tempfile.TemporaryDirectory() as name:
        model = guess_solo.load(shutil.copytree(args.run, Path(name, "run")))
        for seed in range(args.draws):
            labelled, rng = _drawn(root / "train", args.labels, seed), np.random.default_rng(seed)
            for kind, slip in kinds.items():
                rows = [[p, p.parent.name, _clicked(p, places, slip, rng)] for p in labelled]
                (table := Path(name, "labels.csv")).write_text(to_csv([HEADER, *rows]))
                start = time.process_time()
                model.fit(table)
                figures[f"{kind}: seconds to fit"].append(time.process_time() - start)
                result = model.predict(test)
                score = balanced_accuracy_score(truth, result.vote)
                figures[f"{kind}: balanced top-1"].append(100 * score)
                confidence = result.confidence.mean() - np.mean(result.vote == np.array(truth))
                figures[f"{kind}: confidence less top-1"].append(100 * confidence)
                figures[f"{kind}: unfamiliar"].append(100 * result.unfamiliar.mean())
                if places and slip is not None:
                    figures[f"{kind}: in or beside the box"].append(_hits(result, places))
    for figure, values in figures.items():
        print(f"{figure}: {np.mean(values):.1f}  {np.round(values, 1).tolist()}")


def _read_places(table: Path, root: Path) -> Places:
    with table.open(newline="") as file:
        rows = list(csv.DictReader(file))
    return {root / r["path"]: (parse_points(r["point"]), parse_box(r["box"])) for r in rows}


def _drawn(split: Path, count: int, seed: int) -> list[Path]:
    """At most `count` random images of each class."""
    rng, drawn = np.random.default_rng(seed), []
    for folder in sorted(split.iterdir()):
        files = sorted(folder.iterdir())
        drawn += [files[index] for index in rng.permutation(len(files))[:count]]
    return drawn


def _clicked(path: Path, places: Places, slip: float | None, rng: np.random.Generator) -> str:
    """The cell of an image's points, each moved by `slip` in a random direction."""
    if slip is None:
        return ""
    extent, points = extent_of(str(path)), []
    for point in places[path][0] if places else [extent.point_at(0.5, 0.5)]:
        angle = rng.uniform(0, 2 * math.pi)
        moved = np.add(extent.shares_of(point), [slip * math.cos(angle), slip * math.sin(angle)])
        points.append(extent.point_at(*moved.clip(0, 1)) if slip else point)
    return points_cell(tuple(points))


def _hits(result: Predictions, places: Places) -> float:
    """The percentage of the images with a box whose predicted point lies in or beside it."""
    assert result.predicted_point is not None
    hits = []
    for path, cell in zip(result.paths, result.predicted_point, strict=True):
        if box := places[Path(path)][1]:
            [point], margin = parse_points(cell), BESIDE * np.array(extent_of(path).size)
            hits.append(all(box[:2] - margin <= point) and all(point <= box[2:] + margin))
    return 100 * float(np.mean(hits))


if __name__ == "__main__":
    main()
