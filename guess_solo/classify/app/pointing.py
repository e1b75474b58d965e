"""What the page does with points: it draws them, maps what they teach, and says when to click."""

from collections.abc import Mapping, Sequence

import numpy as np
from PIL import Image, ImageDraw

from guess_solo.classify.app.labels_file import Entry
from guess_solo.classify.clicks import Lesson
from guess_solo.classify.heads.examples import Examples
from guess_solo.classify.heads.patch_head import PatchHead
from guess_solo.classify.heads.ridge import group_shares
from guess_solo.classify.loaded import LoadedRun
from guess_solo.data.boxes import Box, Point, parse_points
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import ImageSet
from guess_solo.data.table import Row, Table
from guess_solo.models.descriptors import ODDITIES

MIN_LABELS, TELLING_SHARE = 10, 0.22
"""Subjects seem small if so many labels give unusual patches this share of the classifier."""
RING = 1 / 50
"""The radius of a point's mark, as a share of the picture's longer side."""


def patch_head_for(loaded: LoadedRun, entries: Mapping[str, Entry]) -> PatchHead | None:
    """The patch head that a fit on these `entries`, by path, would have."""
    rows = [
        Row(path, entry.label, points=parse_points(entry.point))
        for path, entry in entries.items()
        if entry.label and not entry.excluded
    ]
    if not any(row.points for row in rows):
        return None
    images, encoder = ImageSet.for_run(Table(rows), loaded.cfg.data), loaded.encoder
    lesson = Lesson.of(encoder, encoder.for_a_sample().embed(images), Classes.of(images.classes))
    return lesson.fit() if lesson else None


def subjects_seem_small(examples: Examples, groups: Sequence[int]) -> bool:
    """Whether the labels are best explained by a few unusual patches of each image."""
    if not groups or len(examples) < MIN_LABELS:
        return False
    return bool(
        group_shares(examples.features[0], examples.targets, groups)[ODDITIES] >= TELLING_SHARE
    )


def with_marks(picture: Image.Image, shown: Box, points: Sequence[Point]) -> Image.Image:
    """A picture of the `shown` pixels of its file, with a ring around each point."""
    marked = picture.convert("RGB")
    drawing, radius = ImageDraw.Draw(marked), max(3, RING * max(picture.size))
    for point in points:
        x, y = np.multiply(shown.shares_of(point), picture.size).tolist()
        drawing.circle((x, y), radius + 1, outline="black", width=max(2, round(radius / 3) + 2))
        drawing.circle((x, y), radius, outline="white", width=max(1, round(radius / 3)))
    return marked
