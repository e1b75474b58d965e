"""Tells scientific images from ordinary pictures, and measures their bands."""

import contextlib
import logging
from collections import Counter
from collections.abc import Iterator

import numpy as np

from guess_solo.config.bands import Bands
from guess_solo.config.data import Data
from guess_solo.data.bands import WHITE, is_scientific, numbers_in, picked, scaled
from guess_solo.data.image_set import ImageSet
from guess_solo.data.pictures import RGB
from guess_solo.data.raw import Raw
from guess_solo.data.reading import MAX_SKIPPED
from guess_solo.data.sources.base import Source
from guess_solo.data.splits import load_splits
from guess_solo.errors import InputError

log = logging.getLogger(__name__)

GLANCED_AT, MEASURED = 32, 256
PIXELS_AN_IMAGE = 4096
TAIL = 0.001
"""The share of a band's values, at each end, that cannot widen its range by much."""


def with_bands(data: Data) -> Data:
    """`data` with complete `bands`, if any key of those is set or most images are scientific."""
    bands = data.bands
    if data.is_published and bands:
        raise InputError("data.bands needs data.dataset=custom.")
    if not data.is_published and not (bands and bands.is_complete):
        images, _ = load_splits(data.model_copy(update={"val_path": None, "bands": Bands()}))
        rows = _shuffled(images)
        if bands or _is_mostly_scientific(images.source, rows[:GLANCED_AT]):
            bands = _measure(images.source, rows[:MEASURED], bands or Bands())
    if bands is None:
        return data
    channels = len(bands.pick or ())
    bands = bands.model_copy(update={"ranges": bands.ranges_for(channels)})
    return data.model_copy(update={"bands": bands, "channels": channels})


def _shuffled(images: ImageSet) -> list[int]:
    return np.random.default_rng(0).permutation(images.rows).tolist()


def _is_mostly_scientific(source: Source, rows: list[int]) -> bool:
    kinds = {}
    for row in rows:
        with contextlib.suppress(InputError):  # It is named when the images are read.
            if path := source._file(row):
                kinds[row] = is_scientific(path)
            else:
                kinds[row] = bool((source._raw(row).values > WHITE).any())
    if not source._file(0):  # A dark one among arrays has no header to tell its kind.
        return any(kinds.values())
    return 2 * sum(kinds.values()) > len(kinds)


def _measure(source: Source, rows: list[int], asked: Bands) -> Bands:
    samples = list(_samples(source, rows, asked))
    if not (asked.count or asked.pick or asked.frames) and _are_stacks_of_several_depths(samples):
        log.info("The stacks differ in depth, so each pixel takes its highest value in the stack.")
        asked = asked.model_copy(update={"frames": "max", "count": 1})
        samples = list(_samples(source, rows, asked))
    count = asked.count or Counter(raw.values.shape[2] for raw in samples).most_common(1)[0][0]
    if not (samples := [raw for raw in samples if raw.values.shape[2] == count]):
        raise InputError(f"data.bands.count is {count}, and the images have another number.")
    [(numbers, _)] = Counter(numbers_in(raw.values) for raw in samples).most_common(1)
    samples = [raw for raw in samples if (raw.values.dtype == np.uint8) == (numbers == "bytes")]
    pick = asked.pick or list(range(count))
    is_rgb = samples[0].is_rgb and pick == list(range(RGB))
    known = {"count": count, "pick": pick, "rgb": is_rgb, "numbers": numbers}
    known |= asked.model_dump(exclude_none=True)
    bands, values = Bands.parse(known, "data.bands"), np.concatenate([s.values for s in samples])
    bands.ranges = bands.ranges_for(len(pick)) or list(map(_range, picked(values, bands)[:, 0].T))
    levels = scaled(values, bands)[:, 0].astype(float) / WHITE
    bands.mean = bands.mean or tuple(levels.mean(axis=0).round(6).tolist())
    # A band that never varies is left at its scale.
    bands.std = bands.std or tuple(round(std, 6) or 1.0 for std in levels.std(axis=0).tolist())
    ranges = ", ".join(f"{low:g} to {high:g}" for low, high in bands.ranges[:8])
    log.info("Taking %d of %d band(s), with values from %s.", len(pick), count, ranges)
    return bands


def _are_stacks_of_several_depths(samples: list[Raw]) -> bool:
    """Whether planes cannot be bands. Where no axis is named, a few odd files do not show that."""
    if not any(raw.stack_axes.strip("S") for raw in samples):
        return False
    depths = Counter(raw.values.shape[2] for raw in samples)
    if len(depths) < 3 and any(raw.stack_axes == "C" for raw in samples):
        return False  # They may be two experiments with different stains.
    [(_, usual)] = depths.most_common(1)
    is_named = any(axis in "ZT" for raw in samples for axis in raw.stack_axes)
    return len(samples) - usual > (0 if is_named else MAX_SKIPPED * len(samples))


def _samples(source: Source, rows: list[int], asked: Bands) -> Iterator[Raw]:
    """Some pixels of each readable image, as N x 1 x bands."""
    faults, rng = [], np.random.default_rng(0)
    for row in rows:
        try:
            raw = source._raw(row, asked)
        except InputError as error:
            faults.append(error)
            continue
        pixels = raw.values.reshape(-1, 1, raw.values.shape[2])
        chosen = rng.choice(len(pixels), min(len(pixels), PIXELS_AN_IMAGE), replace=False)
        yield raw._replace(values=pixels[chosen])
    if len(faults) == len(rows):
        raise faults[0]


def _range(values: np.ndarray) -> tuple[float, float]:
    """A band's lowest and highest value, without any few hot pixels far beyond all others."""
    values = values[~np.isnan(values)].astype(float)
    if not len(values):
        return 0.0, 1.0
    least, low, high, most = np.quantile(values, [0, TAIL, 1 - TAIL, 1]).tolist()
    if margin := high - low:
        least, most = max(least, low - margin), min(most, high + margin)
    return (least, most) if least < most else (least, least + max(1, abs(least)))
