"""Reads an image file as an ordinary picture."""

import contextlib
import functools
import importlib.util
import io
import math
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from guess_solo.data.archives import open_file
from guess_solo.data.finding import HEIF_SUFFIXES
from guess_solo.errors import InputError

MAX_PIXELS = 500_000_000
HUGE_PIXELS, STRIP_PIXELS = 2**26, 2**22
"""A huge picture is converted in strips, since each whole copy of it would take gigabytes."""
_one_huge_picture = threading.Lock()

# Pillow's own limit, which can only be set for the process, is below a phone's 200 megapixels.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

if HAS_HEIF := bool(importlib.util.find_spec("pillow_heif")):  # An extra: its wheels are GPL.
    importlib.import_module("pillow_heif").register_heif_opener()


def read_image(path: Path, draft_side: int | None = None) -> Image.Image:
    """The picture as a viewer shows it: see `as_shown`.

    A JPEG is decoded at a half, a quarter or an eighth if both sides keep `draft_side` pixels. Any
    picture that is still huge is then shrunk as far.
    """
    with _opened(path) as file:
        if draft_side:
            file.draft(None, (draft_side, draft_side))
        if file.width * file.height <= HUGE_PIXELS:
            return as_shown(file)
        with _one_huge_picture:
            factor = max(1, min(file.size) // draft_side) if draft_side else 1
            shown = _shown_in_strips(file, factor)
            file.close()
        return shown


def _shown_in_strips(file: Image.Image, factor: int) -> Image.Image:
    """`as_shown`, and smaller by a whole `factor`. It turns the `file` itself upright."""
    ImageOps.exif_transpose(file, in_place=True)
    shown = Image.new("RGB", (math.ceil(file.width / factor), math.ceil(file.height / factor)))
    rows = factor * math.ceil(STRIP_PIXELS / file.width / factor)
    for top in range(0, file.height, rows):
        strip = file.crop((0, top, file.width, min(top + rows, file.height)))
        shown.paste(as_shown(strip).reduce(factor), (0, top // factor))
    return shown


def shown_size(path: Path) -> tuple[int, int]:
    """The width and height that `read_image` would give."""
    with _opened(path) as file:
        # A TIFF's size is given upright. Orientations from 5 on swap the sides.
        orientation = 1 if file.format == "TIFF" else file.getexif().get(ExifTags.Base.Orientation)
        return (file.height, file.width) if orientation in (5, 6, 7, 8) else file.size


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    with reading(path) as file, open_image(file) as image:
        yield image


def open_image(file: BinaryIO) -> Image.Image:
    image = Image.open(file)
    if image.width * image.height > MAX_PIXELS:
        raise Image.DecompressionBombError
    return image


@contextlib.contextmanager
def reading(path: Path) -> Iterator[BinaryIO]:
    """The image's open file. Whatever goes wrong inside is named as a fault of that image."""
    try:
        with open_file(path) as file:
            yield file
        return
    except MemoryError:
        reason = "there is not enough memory to decode it"
    except Image.DecompressionBombError:
        reason = f"it is over the limit of {MAX_PIXELS:,} pixels"
    except Image.UnidentifiedImageError:
        reason = "it is damaged, or in a format that Pillow does not read"
        if path.suffix.lower() in HEIF_SUFFIXES and not HAS_HEIF:
            reason = "it needs the heic extra. In a clone, run: pip install '.[heic]'"
    except Exception as error:  # Pillow's decoders raise all kinds on a damaged file.
        reason = getattr(error, "strerror", None) or str(error).rstrip(".") or "it is damaged"
    raise InputError(f"Cannot read the image {path}: {reason}.")


def as_shown(image: Image.Image) -> Image.Image:
    """An image as a viewer shows it: in 8-bit sRGB, upright, and with transparency on white."""
    profile, image = image.info.get("icc_profile"), ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Grey of more than 8 bits, which `convert` would clip.
        levels = np.nan_to_num(np.asarray(image)) * (255 if image.mode == "F" else 1 / 257)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode not in ("CMYK", "RGB"):
        image = image.convert("RGB")
    transform = _to_srgb(profile, image.mode) if profile else None
    if transform:
        return transform.apply(image)
    return image if image.mode == "RGB" else image.convert("RGB")


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """The transform for a colour profile. Like a viewer, it ignores one that does not fit."""
    with contextlib.suppress(ImageCms.PyCMSError):
        source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        flags = ImageCms.Flags.NOCACHE  # Threads share the transform.
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=flags)
    return None
