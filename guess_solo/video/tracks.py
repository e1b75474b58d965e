"""Follows shots or faces through a video's frames."""

import itertools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np
from PIL import Image
from scipy.optimize import linear_sum_assignment
from skimage.data import lbp_frontal_face_cascade_filename
from skimage.feature import Cascade

from guess_solo.video.frames import Frame

SEARCHED_SIDE, SMALLEST_FACE = 288, 24
"""In pixels: the shorter side that a frame is shrunk to, and the smallest face in it."""
MARGIN = 1.3
LOST_SECONDS = 1.0
FARTHEST_MOVE = 1.0
"""How far a face may move between two sightings, in its widths. A change of size counts too."""


class Sighting(NamedTuple):
    track: int
    seconds: float
    image: Image.Image
    symmetry: float | None = None


class Box(NamedTuple):
    """A square, by its centre."""

    x: float
    y: float
    side: float

    def distance(self, other: "Box") -> float:
        move = math.hypot(self.x - other.x, self.y - other.y) / self.side
        return move + abs(math.log(other.side / self.side))

    def cut_from(self, image: Image.Image, margin: float) -> Image.Image:
        half = round(margin * self.side / 2)
        x, y = round(self.x), round(self.y)
        return image.crop((x - half, y - half, x + half, y + half))


def follow_shots(frames: Iterable[Frame]) -> Iterator[Sighting]:
    return (Sighting(frame.shot, frame.seconds, frame.image) for frame in frames)


def follow_faces(frames: Iterable[Frame]) -> Iterator[Sighting]:
    """Yield each face on its nearest track. A cut, or a second without it, ends a track."""
    cascade, numbers = Cascade(lbp_frontal_face_cascade_filename()), itertools.count()
    for _, shot in itertools.groupby(frames, lambda frame: frame.shot):
        tracks: dict[int, tuple[float, Box]] = {}
        for seconds, _, image in shot:
            boxes = _find_faces(cascade, image)
            owners = _match({track: box for track, (_, box) in tracks.items()}, boxes)
            for place, box in enumerate(boxes):
                track = owners[place] if place in owners else next(numbers)
                tracks[track] = seconds, box
                face = box.cut_from(image, MARGIN)
                yield Sighting(track, seconds, face, symmetry(box.cut_from(image, 1)))
            tracks = {k: last for k, last in tracks.items() if seconds - last[0] < LOST_SECONDS}


def _find_faces(cascade: Cascade, image: Image.Image) -> list[Box]:
    zoom = max(1, min(image.size) / SEARCHED_SIDE)
    grey = image.convert("L").resize((round(image.width / zoom), round(image.height / zoom)))
    sizes = (SMALLEST_FACE,) * 2, (min(grey.size),) * 2
    boxes: list[Box] = []
    found = cascade.detect_multi_scale(np.asarray(grey), 1.15, 1, *sizes)
    for hit in sorted(found, key=lambda hit: -hit["width"]):
        side = hit["width"]
        box = Box(zoom * (hit["c"] + side / 2), zoom * (hit["r"] + side / 2), zoom * side)
        if all(math.hypot(box.x - b.x, box.y - b.y) > b.side / 2 for b in boxes):
            boxes.append(box)  # Otherwise it is the same face again, or a part of it.
    return boxes


def _match(tracks: dict[int, Box], boxes: list[Box]) -> dict[int, int]:
    """The track of each box that has one."""
    distances = np.array([[last.distance(box) for last in tracks.values()] for box in boxes])
    distances = distances.reshape(len(boxes), len(tracks)).clip(max=FARTHEST_MOVE)
    pairs = zip(*linear_sum_assignment(distances), strict=True)
    return {box: list(tracks)[k] for box, k in pairs if distances[box, k] < FARTHEST_MOVE}


def symmetry(face: Image.Image) -> float:
    """The correlation with its mirror image, about the best axis near the middle: -1 to 1."""
    grey = np.asarray(face.convert("L").resize((48, 48)), float)
    windows = (grey[:, left : left + 40] for left in range(9))
    centred = (window - window.mean() for window in windows)
    return max(float((w * w[:, ::-1]).sum() / max((w * w).sum(), 1e-9)) for w in centred)
