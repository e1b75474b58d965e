"""Small seeded data sets of the kinds that users bring. Stored runs were trained on them."""

import numpy as np
import tifffile
from PIL import Image


def write_wide(root, counts=(12, 12), seed=0):
    """Frames of 16:9 whose subject lies outside the central square. The classes are mirrored."""
    rng = np.random.default_rng(seed)
    for name, count in zip(("left", "right"), counts, strict=True):
        (root / name).mkdir(parents=True)
        for index in range(count):
            pixels = rng.integers(90, 110, (36, 64, 3), dtype=np.uint8)
            top = rng.integers(4, 12)
            pixels[top : top + 20, :10] = (250, 240, 20)
            frame = pixels if name == "left" else pixels[:, ::-1]
            Image.fromarray(frame).save(root / name / f"{index}.png")
    return root


def _infrared(path, values):
    tifffile.imwrite(path, values, photometric="rgb", extrasamples=[2])


def _pages(path, values):
    for page in np.moveaxis(values, 2, 0):
        tifffile.imwrite(path, page, append=True)


def _depths(path, values):
    planes = np.moveaxis(values[..., 2:], 2, 0)
    stack = np.stack([0 * planes + 3, planes, planes // 2])
    tifffile.imwrite(path, stack, imagej=True, metadata={"axes": "ZCYX"})


def _cube(path, values):
    tifffile.imwrite(path, values.repeat(5, axis=2))


TIFFS = {
    "infrared-8": (_infrared, np.uint8),
    "infrared-16": (_infrared, np.uint16),
    "pages": (_pages, np.uint16),
    "depths": (_depths, np.uint16),
    "cube": (_cube, np.uint16),
}


def write_tiffs(root, kind, per_class=8, seed=0):
    """Of 12 x 12 px, in which only the last band tells the classes apart."""
    rng, (write, dtype) = np.random.default_rng(seed), TIFFS[kind]
    for name, level in {"dry": 20, "wet": 160}.items():
        (root / name).mkdir(parents=True)
        for index in range(per_class):
            values = rng.integers(20, 60, (12, 12, 4)) + np.array([0, 0, 0, level])
            write(root / name / f"{index}.tif", (values * dtype(0).nbytes ** 4).astype(dtype))
    return root
