"""Draws each large image with the classes of its tiles."""

from collections import defaultdict
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from guess_solo.classify.results import Predictions
from guess_solo.data.boxes import Box, name_of
from guess_solo.data.cropping import extent_of
from guess_solo.data.image_set import ImageSet
from guess_solo.messages import printable, with_progress
from guess_solo.reports.pictures import as_rgb
from guess_solo.runs.files import replacing
from guess_solo.runs.outputs import writing

MAX_SIDE, DOTS_AN_INCH = 2048, 100
OPACITY = 0.45
MAX_LISTED = 20


def save_tile_maps(result: Predictions, tiles: ImageSet, files: dict[str, Path]) -> None:
    """Write a picture for each file of the `tiles`, to the path that `files` gives for it."""
    answers = result.vote
    if result.labels is not None:
        answers = np.where(result.labels != "", result.labels, answers)
    classes = sorted({*result.classes.tolist(), *answers.tolist()})
    colours = _colours(result, answers, classes)
    indices = {name: index for index, name in enumerate(tiles.names())}
    by_file = defaultdict[str, dict[Box, tuple[int, int]]](dict)
    for row, (file, box) in enumerate(zip(result.paths.tolist(), result.boxes, strict=True)):
        by_file[file][box or extent_of(file)] = row, indices[name_of(file, box)]

    for file, rows in with_progress(by_file.items(), "Maps", len(by_file)):
        width, height = max(box.right for box in rows), max(box.bottom for box in rows)
        scale = min(1, MAX_SIDE / max(width, height))
        canvas = Image.new("RGB", (max(1, round(scale * width)), max(1, round(scale * height))))
        for box, (row, index) in rows.items():
            small = Box(*(round(scale * edge) for edge in box))
            if min(small.size):
                tile = as_rgb(tiles.picture(index)).resize(small.size)
                tint = Image.new("RGB", small.size, tuple(colours[row]))
                canvas.paste(Image.blend(tile, tint, OPACITY), small)
        legend = {str(answers[row]): colours[row] for row, _ in rows.values()}
        if not answers[0]:
            legend = dict(zip(["ordinary", "strangest"], _heat(np.array([0, 1.0])), strict=True))
        with writing(files[file]), replacing(files[file]) as draft:
            _with_legend(canvas, legend).savefig(draft, format="png", bbox_inches="tight")


def _colours(result: Predictions, answers: np.ndarray, classes: list[str]) -> np.ndarray:
    """Each tile's red, green and blue: of its class or, where it has none, of its strangeness."""
    from matplotlib import colormaps

    if not answers[0]:
        above = (result.strangeness - np.median(result.strangeness)).clip(0)
        return _heat(above / max(above.max(), 1e-12))
    palette = colormaps["tab10" if len(classes) <= 10 else "tab20"]
    return palette(np.searchsorted(classes, answers) % palette.N, bytes=True)[:, :3]


def _heat(shares: np.ndarray) -> np.ndarray:
    from matplotlib import colormaps

    return colormaps["turbo"](0.1 + 0.8 * shares, bytes=True)[:, :3]


def _with_legend(canvas: Image.Image, legend: dict[str, np.ndarray]) -> Any:
    from matplotlib.figure import Figure
    from matplotlib.patches import Patch

    figure = Figure(figsize=tuple(np.divide(canvas.size, DOTS_AN_INCH)), dpi=DOTS_AN_INCH)
    axes = figure.add_axes((0, 0, 1, 1))
    axes.imshow(canvas)
    axes.set_axis_off()
    if names := sorted(legend)[:MAX_LISTED]:
        swatches = [Patch(color=legend[name] / 255) for name in names]
        shown = axes.legend(
            swatches, map(printable, names), loc="upper left", bbox_to_anchor=(1, 1)
        )
        for text in shown.get_texts():
            text.set_parse_math(False)
    return figure
