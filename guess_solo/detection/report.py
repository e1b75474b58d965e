"""A transfer's page: its scores, its loss, and what it finds in some held-out samples."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
import yaml
from matplotlib.figure import Figure
from PIL import Image, ImageDraw, ImageFont, ImageOps

from guess_solo.data.annotations import Annotation, Sample, decode
from guess_solo.detection.config import METRIC_NAMES, PICTURE_NAME, PICTURE_NOTE, Transfer
from guess_solo.detection.metrics import Predictions
from guess_solo.reports.pages import Chart, chart_style, picture_uri, render
from guess_solo.runs.files import replacing, write_text
from guess_solo.runs.folder import read_curve

SHOWN_SAMPLES, SHOWN_SCORE, TILE, GAP = 6, 0.5, 320, 4


def write_transfer_report(
    out: Path,
    title: str,
    cfg: Transfer,
    scores: dict[str, Any],
    samples: Sequence[Sample],
    predictions: Predictions,
) -> None:
    picture = _contact_sheet(
        samples, predictions, list(scores["classes"]), cfg.task == "segmentation"
    )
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


def _contact_sheet(
    samples: Sequence[Sample], predictions: Predictions, classes: list[str], with_masks: bool
) -> Image.Image:
    """Evenly spaced samples: a row of their annotations above a row of predictions."""
    places = np.unique(np.linspace(0, len(samples) - 1, SHOWN_SAMPLES).round().astype(int))
    sheet = Image.new("RGB", (len(places) * (TILE + GAP) - GAP, 2 * TILE + GAP), "white")
    for column, place in enumerate(places):
        sample = samples[place]
        truth = [(annotation, annotation.name) for annotation in sample.annotations]
        sure = [found for found in predictions[place] if found.score >= SHOWN_SCORE]
        guesses = [(t, f"{t.name} {score:.2f}") for t, score in sure or predictions[place][:1]]
        for row, annotations in enumerate((truth, guesses)):
            tile = ImageOps.pad(
                _drawn(sample, annotations, classes, with_masks), (TILE, TILE), color="white"
            )
            sheet.paste(tile, (column * (TILE + GAP), row * (TILE + GAP)))
    return sheet


def _drawn(
    sample: Sample, annotations: list[tuple[Annotation, str]], classes: list[str], with_masks: bool
) -> Image.Image:
    picture = ImageOps.contain(sample.picture(), (TILE, TILE))
    zoom, pen, font = TILE / max(sample.size), ImageDraw.Draw(picture), ImageFont.load_default(14)
    for annotation, text in annotations:
        number = classes.index(annotation.name) if annotation.name in classes else len(classes)
        colour = matplotlib.colors.to_hex(matplotlib.colormaps["Set3"](number % 12))
        if with_masks:
            picture.paste(
                colour,
                mask=Image.fromarray(150 * decode(sample.rle(annotation))).resize(picture.size),
            )
        left, top, right, bottom = (zoom * edge for edge in annotation.box)
        pen.rectangle((left, top, right, bottom), outline=colour, width=2)
        pen.text((left + 3, top + 2), text, colour, font, stroke_width=2, stroke_fill="black")
    return picture
