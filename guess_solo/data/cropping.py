"""Cuts boxes out of image files, each of which is decoded once for all its boxes."""

import functools
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from PIL import Image

from guess_solo.config.bands import Bands
from guess_solo.data.archives import stamp
from guess_solo.data.bands import read_raw
from guess_solo.data.boxes import Box, file_and_box
from guess_solo.data.decoding import read_image, shown_size
from guess_solo.data.raw import Raw
from guess_solo.errors import InputError

MIN_KEPT, MAX_KEPT, MAX_KEPT_BYTES = 2, 16, 2**28
"""The last few decoded files are kept. Two always are, as threads pass from one to the next."""


@dataclass
class _Decoded:
    lock: threading.Lock = field(default_factory=threading.Lock)
    content: Any = None
    size: int = 0


_kept: OrderedDict[object, _Decoded] = OrderedDict()
_keeping = threading.Lock()


def read_box(file: str, box: Box) -> Image.Image:
    picture = _decoded(file, "picture", read_image)
    _check(file, box, *picture.size)
    return picture.crop(box)


def read_raw_box(file: str, box: Box, bands: Bands | None) -> Raw:
    raw = _decoded(file, repr(bands), functools.partial(read_raw, bands=bands))
    _check(file, box, raw.values.shape[1], raw.values.shape[0])
    return raw._replace(values=raw.values[box.top : box.bottom, box.left : box.right].copy())


def extent_of(name: str) -> Box:
    """The pixels of its file that the image of this name covers."""
    file, box = file_and_box(name)
    if box:
        return box
    try:
        width, height = shown_size(Path(file))
    except InputError:  # Pillow does not open every scientific image.
        height, width, _ = read_raw(Path(file)).values.shape
    return Box(0, 0, width, height)


def _check(file: str, box: Box, width: int, height: int) -> None:
    try:
        box.check_inside(width, height)
    except InputError as error:
        raise InputError(f"Cannot read the image {file}: {error}.") from None


def _decoded(file: str, form: str, decode: Callable[[Path], Any]) -> Any:
    key = file, form, stamp(file)
    with _keeping:
        entry = _kept.setdefault(key, _Decoded())
        _kept.move_to_end(key)
        while len(_kept) > MAX_KEPT or (
            len(_kept) > MIN_KEPT and sum(other.size for other in _kept.values()) > MAX_KEPT_BYTES
        ):
            _kept.popitem(last=False)
    with entry.lock:
        if entry.content is None:
            entry.content = content = decode(Path(file))
            is_raw = isinstance(content, Raw)
            entry.size = content.values.nbytes if is_raw else 4 * content.width * content.height
        return entry.content
