"""A transfer's page: its scores, its loss, and what it finds in some held-out scenes."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import yaml
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont, ImageOps

from guess_solo.detection.config import METRIC_NAMES, PICTURE_NAME, PICTURE_NOTE, Transfer
from guess_solo.detection.metrics import Predictions
from guess_solo.detection.scenes import Scene, Thing, decode
from guess_solo.reports.pages import Chart, chart_style, picture_uri, render
from guess_solo.runs.files import replacing, write_text
from guess_solo.runs.folder import read_curve

SHOWN_SCENES, SHOWN_SCORE, TILE, GAP = 6, 0.5, 320, 4


def write_transfer_report(
    out: Path,
    title: str,
    cfg: Transfer,
    scores: dict[str, Any],
    scenes: Sequence[Scene],
    predictions: Predictions,
) -> None:
    picture = _samples(scenes, predictions, list(scores["classes"]), cfg.task == "segmentation")
    with replacing(out / PICTURE_NAME) as draft:
        picture.save(draft, "JPEG", quality=90)
    with chart_style():
        figure = Figure(figsize=(6.4, 3.2), layout="constrained")
        curve = read_curve(out, "train_loss", clock="step")
        figure.add_subplot(xlabel="Step", ylabel="Loss").plot(list(curve), list(curve.values()))
    page = render(
        __package__,
        "report.html",
        title=title,
        scores=scores,
        metrics={key: name for key, name in METRIC_NAMES.items() if key in scores},
        picture=picture_uri(picture),
        note=PICTURE_NOTE,
        charts=[Chart("Training loss", figure)] if curve else [],
        config=yaml.safe_dump(cfg.model_dump(mode="json"), sort_keys=False, allow_unicode=True),
    )
    write_text(out / "report.html", page)


def _samples(
    scenes: Sequence[Scene], predictions: Predictions, classes: list[str], with_masks: bool
) -> Image.Image:
    """Evenly spaced scenes: a row of their annotations above a row of predictions."""
    places = np.unique(np.linspace(0, len(scenes) - 1, SHOWN_SCENES).round().astype(int))
    sheet = Image.new("RGB", (len(places) * (TILE + GAP) - GAP, 2 * TILE + GAP), "white")
    for column, place in enumerate(places):
        scene = scenes[place]
        truth = [(thing, thing.name) for thing in scene.things]
        sure = [found for found in predictions[place] if found.score >= SHOWN_SCORE]
        guesses = [(t, f"{t.name} {score:.2f}") for t, score in sure or predictions[place][:1]]
        for row, things in enumerate((truth, guesses)):
            tile = ImageOps.pad(
                _drawn(scene, things, classes, with_masks), (TILE, TILE), color="white"
            )
            sheet.paste(tile, (column * (TILE + GAP), row * (TILE + GAP)))
    return sheet


def _drawn(
    scene: Scene, things: list[tuple[Thing, str]], classes: list[str], with_masks: bool
) -> Image.Image:
    picture = ImageOps.contain(scene.picture(), (TILE, TILE))
    zoom, pen, font = TILE / max(scene.size), ImageDraw.Draw(picture), ImageFont.load_default(14)
    for thing, text in things:
        number = classes.index(thing.name) if thing.name in classes else len(classes)
        colour = matplotlib.colors.to_hex(matplotlib.colormaps["Set3"](number % 12))
        if with_masks:
            picture.paste(
                colour, mask=Image.fromarray(150 * decode(scene.rle(thing))).resize(picture.size)
            )
        left, top, right, bottom = (zoom * edge for edge in thing.box)
        pen.rectangle((left, top, right, bottom), outline=colour, width=2)
        pen.text((left + 3, top + 2), text, colour, font, stroke_width=2, stroke_fill="black")
    return picture
