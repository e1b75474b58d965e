"""A user deletes what is listed as a copy, so no different picture may be."""

import shutil

import numpy as np
import pytest
import torch
from PIL import Image, ImageDraw, ImageFilter, ImageOps
from sklearn.datasets import load_digits

import guess_solo
from benchmarks.review import CHANGES, group_numbers
from guess_solo.features.neighbours import unit

DIGITS = load_digits().images


def texture(seed, size=(64, 64), contrast=50):
    noise = np.random.default_rng(seed).integers(-contrast, contrast + 1, (*size[::-1], 3))
    return Image.fromarray((110 + noise).astype(np.uint8)).filter(ImageFilter.GaussianBlur(1.5))


def within_bars(seed, contrast=50):
    return ImageOps.pad(texture(seed, (64, 36), contrast), (64, 64))


def within_a_disc(seed):
    ImageDraw.Draw(mask := Image.new("L", (64, 64))).ellipse((8, 8, 56, 56), 255)
    return Image.composite(texture(seed, contrast=15), Image.new("RGB", (64, 64)), mask)


def on_one_ground(seed):
    ground, rng = texture(999, (128, 128), 100), np.random.default_rng(seed)
    x, y = 10 + 15 * (seed % 7), 10 + 15 * (seed // 7)
    ground.paste(tuple(rng.integers(170, 210, 3).tolist()), (x, y, x + 8, y + 8))
    return ground


def in_another_colour(seed):
    picture = texture(999)
    picture.paste((*np.roll([200, 60, 60 + 140 * (seed // 3 % 2)], seed).tolist(),), (9, 9, 40, 40))
    return picture


def groups(pictures):
    """With features that say little more than the pixels do."""
    small = np.stack([picture.resize((12, 12)) for picture in pictures])
    return group_numbers(unit(torch.from_numpy(small).flatten(1).float()), pictures).tolist()


@pytest.mark.parametrize(
    ("draw", "count"),
    [
        (texture, 40),
        (within_bars, 40),
        (lambda seed: within_bars(seed, contrast=15), 40),
        (within_a_disc, 30),
        (on_one_ground, 30),
        (in_another_colour, 6),
        (lambda seed: Image.fromarray((DIGITS[seed] * 15).astype(np.uint8)).convert("RGB"), 100),
        (lambda seed: Image.new("RGB", (64, 64), (20 * seed,) * 3), 10),
    ],
)
def test_what_pictures_share_makes_them_no_copies(draw, count):
    pictures = list(map(draw, range(count)))
    assert groups([*pictures, pictures[2].copy()]) == [*range(count), 2]


@pytest.mark.parametrize("draw", [texture, within_bars, on_one_ground])
def test_planted_copies_are_found_among_them(draw):
    pictures, rng = list(map(draw, range(8))), np.random.default_rng(0)
    copies = [change(pictures[k], rng) for k, change in enumerate(CHANGES.values())]
    assert groups(pictures + copies) == [*range(8), *range(5)]


def test_a_chain_does_not_grow():
    first, last = (np.asarray(texture(seed), float) - 110 for seed in (0, 1))
    angles = np.linspace(0, np.pi / 2, 10)
    mixes = (110 + first * np.cos(angle) + last * np.sin(angle) for angle in angles)
    numbers = groups([Image.fromarray(mix.round().astype(np.uint8)) for mix in mixes])
    assert len(set(numbers)) < 10 and max(abs(k - kept) for k, kept in enumerate(numbers)) <= 3


def test_more_copies_than_candidates_make_one_group_led_by_the_largest():
    original = texture(0, (96, 96))
    sizes = [*range(50, 75), 96]
    assert groups([original.resize((side, side)) for side in sizes]) == [25] * 26


def test_a_file_is_not_its_own_copy(run, tmp_path):
    (inner := tmp_path / "a/sub").mkdir(parents=True)
    for seed in range(6):
        texture(seed).save(inner / f"{seed}.png")
    (tmp_path / "a/0-link.png").symlink_to(inner / "0.png")
    (tmp_path / "alias").symlink_to(inner)
    model, places = guess_solo.load(run), [tmp_path / "a", inner, tmp_path / "alias"]
    result = model.review(places)
    assert result.duplicates == [] and len(result.to_label) == 6
    assert len(model.embed([inner, inner]).paths) == 6

    shutil.copy(inner / "1.png", tmp_path / "a/copy.png")
    texture(1).resize((48, 48)).save(tmp_path / "a/a-smaller-one.png")
    rows = [(r["path"].rpartition("/")[2], r["keep"]) for r in model.review(places).duplicates]
    assert rows == [("copy.png", True), ("1.png", False), ("a-smaller-one.png", False)]
