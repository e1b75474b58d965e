"""Finds and reads image files."""

import os
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from guess_solo.errors import InputError

SUFFIXES = (
    ".avif", ".bmp", ".gif", ".jfif", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif", ".tiff",
    ".webp",
)  # fmt: skip
SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN"})


def find_images(root: Path) -> list[str]:
    """The images at any depth below `root`, relative to it and sorted. Hidden ones are left out."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    found = []
    for folder, folders, files in os.walk(root, followlinks=True):
        folders[:] = [f for f in folders if not f.startswith(".") and f not in SYSTEM_FOLDERS]
        relative = Path(folder).relative_to(root)
        paths = (relative / name for name in files if not name.startswith("."))
        found += [path.as_posix() for path in paths if path.suffix.lower() in SUFFIXES]
    return sorted(found)


def read_image(path: Path, draft_side: int | None = None) -> Image.Image:
    """The picture in 8-bit RGB, upright and with any transparency on white.

    A JPEG is decoded at a half, a quarter or an eighth if both sides keep `draft_side` pixels.
    """
    try:
        with Image.open(path) as file:
            if draft_side:
                file.draft(None, (draft_side, draft_side))
            return _to_rgb(ImageOps.exif_transpose(file))
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise InputError(f"Cannot read the image {path}: {error}") from error


def _to_rgb(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):  # 16-bit grey, which `convert` would clip to white
        image = Image.fromarray((np.asarray(image) / 257).round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image.convert("RGB")
