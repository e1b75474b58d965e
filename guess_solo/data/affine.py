"""Orbits made of single images by affine transforms."""

from dataclasses import replace

import numpy as np

from guess_solo.config.data import Affine, Data
from guess_solo.data.image_set import ImageSet
from guess_solo.data.reading import MAX_DECODED_BYTES

IDENTITY = np.eye(2, 3)


def with_orbits(images: ImageSet, data: Data) -> ImageSet:
    """The images in the orbits that training draws from."""
    if data.orbits == "affine":
        images = affine_orbits(images, data.affine)
    return replace(images, orbits=images.labels, is_canonical=None) if data.class_orbits else images


def affine_orbits(images: ImageSet, affine: Affine) -> ImageSet:
    """An orbit for each image: the image as its canonical member, and seeded transforms of it."""
    rows = np.arange(len(images)).repeat(affine.size)
    is_original = np.arange(len(rows)) % affine.size == 0
    warps = random_warps(affine, len(rows), seed=0)
    warps[is_original] = IDENTITY
    return replace(_warped(images, rows, warps), orbits=rows, is_canonical=is_original)


def transformed(images: ImageSet, affine: Affine, seed: int) -> ImageSet:
    """Each image replaced by a random member of its orbit."""
    return _warped(images, np.arange(len(images)), random_warps(affine, len(images), seed))


def random_warps(affine: Affine, count: int, seed: int) -> np.ndarray:
    """The 2 x 3 maps from a new picture to its source, about the centre, in shorter sides."""
    turn, shear, zoom, *shift = np.random.default_rng(seed).uniform(-1, 1, (count, 5)).T
    angle, slant = np.radians(affine.degrees * turn), np.tan(np.radians(affine.shear * shear))
    low, high = affine.scale
    cos, sin = np.cos(angle), np.sin(angle)
    forward = np.array([[cos, cos * slant - sin], [sin, sin * slant + cos]])
    backward = np.linalg.inv((forward * (low + (high - low) * (zoom + 1) / 2)).transpose(2, 0, 1))
    offset = affine.translate * np.stack(shift, axis=1)[..., None]
    return np.concatenate([backward, -backward @ offset], axis=2)


def _warped(images: ImageSet, rows: np.ndarray, warps: np.ndarray) -> ImageSet:
    """These rows under their `warps`: decoded now if they fit in memory, and else as read."""
    members, pixels = replace(images.select(rows), warps=warps), images.pixels
    if pixels is None or len(rows) * pixels[0].nbytes > MAX_DECODED_BYTES:
        return members
    warped = np.empty((len(rows), *pixels.shape[1:]), pixels.dtype)
    for row in range(len(rows)):
        warped[row] = np.asarray(members.picture(row))
    return members.decoded(warped)
