"""Finds and reads image files."""

import contextlib
import functools
import importlib.util
import io
import os
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageCms, ImageOps

from guess_solo.errors import InputError

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = (
    ".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif",
    ".tiff", ".webp", *HEIF_SUFFIXES,
)  # fmt: skip
SYSTEM_FOLDERS = frozenset({"__MACOSX", "@eaDir", "$RECYCLE.BIN", "System Volume Information"})
MAX_PIXELS = 500_000_000

# Pillow's own limit, which can only be set for the process, is below a phone's 200 megapixels.
Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS and max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)

if HAS_HEIF := bool(importlib.util.find_spec("pillow_heif")):  # An extra: its wheels are GPL.
    importlib.import_module("pillow_heif").register_heif_opener()


def find_images(root: Path) -> list[str]:
    if not (found := find_files(root, SUFFIXES)):
        raise InputError(f"There are no images in {root}.")
    return found


def find_files(root: Path, suffixes: tuple[str, ...]) -> list[str]:
    """Those at any depth below `root`, relative to it and sorted. Hidden ones are left out."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    found = []
    for name, folders, files in os.walk(root, onerror=_refuse, followlinks=True):
        folder = Path(name)
        folders[:] = [f for f in folders if not _is_clutter(f) and not _is_loop(folder / f)]
        paths = (folder.relative_to(root) / file for file in files if not _is_clutter(file))
        found += [path.as_posix() for path in paths if path.suffix.lower() in suffixes]
    return sorted(found)


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}.")


def _is_clutter(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def _is_loop(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.absolute().parents))


def read_image(path: Path, draft_side: int | None = None) -> Image.Image:
    """The picture as a viewer shows it: see `as_shown`.

    A JPEG is decoded at a half, a quarter or an eighth if both sides keep `draft_side` pixels.
    """
    with _opened(path) as file:
        if draft_side:
            file.draft(None, (draft_side, draft_side))
        return as_shown(file)


def shown_size(path: Path) -> tuple[int, int]:
    """The width and height that `read_image` would give."""
    with _opened(path) as file:
        # A TIFF's size is given upright. Orientations from 5 on swap the sides.
        orientation = 1 if file.format == "TIFF" else file.getexif().get(ExifTags.Base.Orientation)
        return (file.height, file.width) if orientation in (5, 6, 7, 8) else file.size


@contextlib.contextmanager
def _opened(path: Path) -> Iterator[Image.Image]:
    try:
        with Image.open(path) as file:
            if file.width * file.height > MAX_PIXELS:
                raise Image.DecompressionBombError
            yield file
        return
    except Image.DecompressionBombError:
        reason = f"it is over the limit of {MAX_PIXELS:,} pixels"
    except Image.UnidentifiedImageError:
        reason = "it is damaged, or in a format that Pillow does not read"
        if path.suffix.lower() in HEIF_SUFFIXES and not HAS_HEIF:
            reason = "it needs the heic extra. In a clone, run: pip install '.[heic]'"
    except Exception as error:  # Pillow's decoders raise all kinds on a damaged file.
        reason = getattr(error, "strerror", None) or str(error)
    raise InputError(f"Cannot read the image {path}: {reason}.")


def as_shown(image: Image.Image) -> Image.Image:
    """In 8-bit sRGB, upright and with any transparency on white."""
    profile, image = image.info.get("icc_profile"), ImageOps.exif_transpose(image)
    if image.mode.startswith(("I", "F")):  # Grey of more than 8 bits, which `convert` would clip.
        levels = np.nan_to_num(np.asarray(image)) * (255 if image.mode == "F" else 1 / 257)
        image = Image.fromarray(levels.round().clip(0, 255).astype(np.uint8))
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    if image.mode != "CMYK":
        image = image.convert("RGB")
    transform = _to_srgb(profile, image.mode) if profile else None
    return transform.apply(image) if transform else image.convert("RGB")


@functools.lru_cache(maxsize=16)
def _to_srgb(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform | None:
    """Like a viewer, ignore a profile that is damaged or meant for another mode."""
    with contextlib.suppress(ImageCms.PyCMSError):
        source, target = io.BytesIO(profile), ImageCms.createProfile("sRGB")
        flags = ImageCms.Flags.NOCACHE  # Threads share the transform.
        return ImageCms.buildTransform(source, target, mode, "RGB", flags=flags)
    return None
