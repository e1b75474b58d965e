"""The page on which a review's lists are seen, and labels are given and corrected."""

import hashlib
import json
from typing import Any

import numpy as np
from PIL import Image

from guess_solo.data.pictures import Picture, shown_bands
from guess_solo.presentation.pages import chart_style, picture_uri, render
from guess_solo.presentation.scatter import feature_map
from guess_solo.review.lists import Lists
from guess_solo.review.subject import Subject

SHOWN = {"to_label": 1000, "suspect_labels": 300, "duplicates": 300, "outliers": 100}
MAPPED = 1500
SIDE = 160


def review_page(subject: Subject, lists: Lists) -> str:
    places = {path: index for index, path in enumerate(subject.paths)}
    shown = {name: rows[: SHOWN[name]] for name, rows in lists._asdict().items()}
    known = np.flatnonzero(subject.labels >= 0)
    labels = [(subject.paths[index], subject.names[index]) for index in known]
    content: dict[str, Any] = {"classes": subject.images.classes, "lists": shown}
    content["labels"] = [*labels, *subject.unread.items()]
    # The browser keeps a user's answers under this key.
    content["key"] = hashlib.sha256(json.dumps(subject.paths[:100]).encode()).hexdigest()
    paths = dict.fromkeys(row["path"] for rows in shown.values() for row in rows)
    content["pictures"] = [
        (p, picture_uri(_small(subject.images.picture(places[p])))) for p in paths
    ]

    mapped = np.random.default_rng(0).permutation(len(places))[:MAPPED]
    mapped = np.union1d(mapped, np.flatnonzero(subject.images.labels >= 0)[: MAPPED // 3])
    with chart_style():
        classes = [_printable(name) for name in subject.images.classes]
        chart = feature_map(subject.rows[mapped].numpy(), subject.images.labels[mapped], classes)
        totals = {name: len(rows) for name, rows in lists._asdict().items()}
        title = f"A review of {len(places):,} images"
        values = {"content": content, "totals": totals, "charts": [chart]}
        return render(__package__, "page.html", title=title, has_script=True, **values)


def _small(picture: Picture) -> Image.Image:
    if isinstance(picture, np.ndarray):
        bands = shown_bands(picture.shape[2])
        picture = Image.fromarray(picture[..., bands].round().astype(np.uint8))
    picture.thumbnail((SIDE, SIDE))
    return picture


def _printable(name: str) -> str:
    return "".join(letter if letter.isprintable() else "?" for letter in name)
