import random
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image
from torch.utils.data import DataLoader

from guess_solo.config.views import View
from guess_solo.data.preprocessing import PlainImages
from guess_solo.data.streams import Streams
from guess_solo.data.views import AugmentedViews, needed_side
from tests.helpers import image_set
from tests.processes import CONTEXT


def pictures():
    pixels = np.random.default_rng(0).integers(40, 200, size=(8, 12, 18, 3), dtype=np.uint8)
    return image_set(pixels, np.arange(8), [])


def view(crop_size=24, **settings):
    return View(crop_size=crop_size, num_crops=2, mean=(0, 0, 0), std=(1, 1, 1), **settings)


def batches(streams, size):
    draws = list(streams)
    assert len(draws) == len(streams)
    return [draws[start : start + size] for start in range(0, len(draws), size)]


def test_a_stream_is_a_new_shuffle_each_epoch_and_seed():
    streams = Streams(10, [1], batch_size=4)
    first = list(streams)
    assert len({index for index, _ in first}) == 8 and list(streams) == first
    streams.set_epoch(1)
    assert not set(first) & {*streams, *Streams(10, [2], batch_size=4)}


def test_ranks_split_each_batch_of_one_rank():
    left, right = (batches(Streams(21, [1], 2, rank, world_size=2), 2) for rank in range(2))
    assert [a + b for a, b in zip(left, right, strict=True)] == batches(Streams(21, [1], 4), 4)


def test_shared_views_are_every_blocks_own_batches():
    shared = batches(Streams(12, [1, 2, 3], 4), 4)
    for turn, seed in enumerate([1, 2, 3]):
        assert shared[turn::3] == batches(Streams(12, [seed], 4), 4)


def test_views_are_the_same_in_workers_that_unpickle_them_and_leave_the_generators_alone():
    views = AugmentedViews(pictures(), [view(gaussian_blur={"prob": 1})])
    states = torch.get_rng_state(), random.getstate()
    views.__getitems__([(0, 1)])
    assert torch.equal(torch.get_rng_state(), states[0]) and random.getstate() == states[1]

    here = list(DataLoader(views, 4, sampler=Streams(8, [1], 4)))
    spawned = DataLoader(
        views, 4, sampler=Streams(8, [1], 4), num_workers=1, multiprocessing_context=CONTEXT
    )
    torch.testing.assert_close(list(spawned), here, rtol=0, atol=0)
    indices, (view_a, view_b), labels = here[0]
    assert torch.equal(indices, labels) and not torch.equal(view_a, view_b)


def test_a_view_without_augmentation_is_the_evaluation_image():
    plain = view(rrc={"enabled": False})
    [(_, views, _)] = AugmentedViews(pictures(), [plain]).__getitems__([(3, 0)])
    assert torch.equal(views[0], PlainImages(pictures(), plain).batch([3])[0])


def test_plain_images_of_the_right_size_skip_pillow_and_come_out_alike():
    square = image_set(pictures().pixels[:, :, :12], np.arange(8), [])
    plain = view(rrc={"enabled": False}, crop_size=12)
    images = PlainImages(square, plain)
    [(_, views, _)] = AugmentedViews(square, [plain]).__getitems__([(3, 0)])
    [((_, image), (_, label))] = images.loader(2, 0, torch.device("cpu"), [5, 3])
    assert images.is_batched and label == 3 and torch.equal(image, views[0])


def test_a_draft_is_smaller_but_enlarges_no_crop(tmp_path):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.radial_gradient("L").resize((800, 400)).save(tmp_path / "photo.jpg", exif=exif)
    side = needed_side([view(crop_size=32), view(crop_size=8)])
    assert side == 83  # The narrowest crop of 83 x 83 is sqrt(0.2 x 3/4) of it wide: 32.1.

    images = image_set([tmp_path / "photo.jpg"], [0])
    whole, draft = images.picture(0), replace(images, draft_side=side).picture(0)
    assert (whole.size, draft.size) == ((400, 800), (100, 200))
    assert np.abs(np.asarray(draft, int) - np.asarray(whole.reduce(4))).max() <= 3


@pytest.mark.parametrize(
    "step",
    [
        "rand_augment",
        "color_jitter",
        "grayscale",
        "gaussian_blur",
        "solarization",
        "equalization",
        "horizontal_flip",
    ],
)
def test_each_augmentation_takes_effect(step):
    def first_view(**settings):
        views = AugmentedViews(pictures(), [view(rrc={"enabled": False}, **settings)])
        return views.__getitems__([(0, 0)])[0][1][0]

    strength = {"brightness": 0.9} if step == "color_jitter" else {}
    assert not torch.equal(first_view(**{step: {"prob": 1, **strength}}), first_view())
