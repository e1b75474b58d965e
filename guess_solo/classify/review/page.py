"""The page on which a review's lists can be read and passed on."""

from typing import Any

import numpy as np
from PIL import Image

from guess_solo.classify.columns import name_in
from guess_solo.classify.report.scores import learning_chart
from guess_solo.classify.review.collection import Collection
from guess_solo.classify.review.lists import Lists
from guess_solo.data.pictures import Picture
from guess_solo.features.neighbours import nearest
from guess_solo.messages import printable, with_progress
from guess_solo.reports.pages import Chart, chart_style, picture_uri, render
from guess_solo.reports.pictures import as_rgb
from guess_solo.reports.scatter import feature_map, tsne

SHOWN = {"to_label": 1000, "suspect_labels": 300, "duplicates": 300, "outliers": 100}
MAPPED = 1500
SIDE = 160


def review_page(
    collection: Collection, lists: Lists, notes: list[str], curve: dict[str, Any] | None
) -> str:
    """The page's HTML, with the first rows of the `lists`, and any learning `curve`."""
    places = {path: index for index, path in enumerate(collection.paths)}
    shown = {
        name: [row | {"path": name_in(row)} for row in rows[: SHOWN[name]]]
        for name, rows in lists._asdict().items()
    }
    paths = dict.fromkeys(row["path"] for rows in shown.values() for row in rows)
    uris = _pictures(collection, [places[path] for path in paths])
    with chart_style():
        charts = [_map(collection)]
        if curve:
            charts.append(learning_chart(curve))
        return render(
            __package__,
            "page.html",
            title=f"A review of {len(places):,} images",
            lists=shown,
            pictures=dict(zip(paths, uris, strict=True)),
            totals={name: len(rows) for name, rows in lists._asdict().items()},
            charts=charts,
            notes=notes,
        )


def _pictures(collection: Collection, rows: list[int]) -> list[str]:
    """The images as JPEG data URIs. They stay out of the store, which travels with the run."""
    shown = with_progress(rows, "Drawing the page", len(rows))
    return [picture_uri(_small(collection.drafts.picture(row))) for row in shown]


def map_points(collection: Collection) -> tuple[np.ndarray, np.ndarray]:
    """The indices of a sample that no label changes, and its 2 x N places on a t-SNE map."""
    sample = np.random.default_rng(0).permutation(len(collection.images))[:MAPPED]
    rows = collection.rows
    points = collection.remember("map", lambda: tsne(rows[sample].numpy()).tolist())
    return sample, np.array(points)


def _map(collection: Collection) -> Chart:
    """The map's chart. A labelled image outside the sample is drawn on its nearest in it."""
    labels = collection.images.labels
    rows = collection.rows
    sample, points = map_points(collection)
    outside = np.setdiff1d(np.flatnonzero(labels >= 0), sample)[: MAPPED // 3]
    if len(outside):
        closest = nearest(rows[outside], rows[sample], 1).rows[:, 0].numpy()
        points = np.hstack([points, points[:, closest]])
    classes = [printable(name) for name in collection.images.classes]
    return feature_map(points, labels[np.concatenate([sample, outside])], classes)


def _small(picture: Picture) -> Image.Image:
    image = as_rgb(picture)
    image.thumbnail((SIDE, SIDE))
    return image
