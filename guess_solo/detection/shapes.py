"""Small generated samples, on which a detector learns in seconds."""

import numpy as np
from PIL import Image, ImageDraw

from guess_solo.data.annotations import Annotation, Sample, encode

SIDE, SMALLEST, LARGEST = 64, 16, 30
COLOURS = {"disc": (220, 60, 50), "square": (60, 200, 80), "triangle": (70, 100, 240)}


def draw_samples(count: int, seed: int) -> list[Sample]:
    rng = np.random.default_rng(seed)
    return [_sample(rng) for _ in range(count)]


def _sample(rng: np.random.Generator) -> Sample:
    """One to three shapes, each in a quarter of its own."""
    pixels, annotations, half = rng.integers(0, 70, (SIDE, SIDE, 3), np.uint8), [], SIDE // 2
    for quarter in rng.permutation(4)[: rng.integers(1, 4)]:
        name, side = str(rng.choice(list(COLOURS))), int(rng.integers(SMALLEST, LARGEST + 1))
        left, top = (
            half * np.array(divmod(quarter, 2)) + rng.integers(half - side, size=2)
        ).tolist()
        mask = _mask(name, left, top, left + side - 1, top + side - 1)
        pixels[mask] = COLOURS[name] + rng.integers(-15, 15, 3)
        annotations.append(Annotation(name, (left, top, left + side, top + side), encode(mask)))
    return Sample(Image.fromarray(pixels), (SIDE, SIDE), annotations)


def _mask(name: str, left: int, top: int, right: int, bottom: int) -> np.ndarray:
    pen = ImageDraw.Draw(canvas := Image.new("1", (SIDE, SIDE)))
    if name == "triangle":
        pen.polygon([(left, bottom), (right, bottom), ((left + right) // 2, top)], fill=1)
    else:
        (pen.ellipse if name == "disc" else pen.rectangle)((left, top, right, bottom), fill=1)
    return np.asarray(canvas)
