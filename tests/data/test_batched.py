import os

import numpy as np
import pytest
import torch
from PIL import Image
from scipy.stats import ks_2samp, kstest
from torchvision.transforms import RandomResizedCrop as Reference
from torchvision.transforms import functional as tv

from benchmarks.counting import Operations
from guess_solo.config.views import RandomResizedCrop, View
from guess_solo.data import augmenting
from guess_solo.data.batched import BatchedViews, Loader
from guess_solo.data.image_set import ImageSet
from guess_solo.data.randoms import PER_VIEW, ViewRandoms, crop_boxes, seeded_uniform
from guess_solo.data.streams import Streams
from guess_solo.data.views import AugmentedViews, views_of
from tests.helpers import image_set, same, train, weights

CPU = torch.device("cpu")
RAMP = np.linspace(0, 1, 16)
STEPS = {
    "color_jitter": {
        "prob": 0.8,
        "brightness": 0.4,
        "contrast": 0.4,
        "saturation": 0.4,
        "hue": 0.1,
    },
    "grayscale": {"prob": 0.3},
    "gaussian_blur": {"prob": 0.5},
    "solarization": {"prob": 0.5},
    "equalization": {"prob": 0.5},
    "horizontal_flip": {"prob": 0.5},
}


def pictures():
    """One noisy image, whose red grows to the right and whose green grows downwards."""
    ramps = np.stack(np.broadcast_arrays(RAMP, RAMP[:, None], 0.3), axis=2)
    image = 30 + 120 * ramps + 80 * np.random.default_rng(0).random(ramps.shape)
    return image_set(image.astype(np.uint8)[None], np.array([7]), [])


def view(**settings):
    defaults = {"crop_size": 24, "num_crops": 1, "mean": (0.5, 0.4, 0.3), "std": (0.2, 0.3, 0.4)}
    return View(**defaults | settings)


def batched(views, seeds, images=None):
    return BatchedViews(images or pictures(), views, CPU).batch([(0, seed) for seed in seeds])


@pytest.fixture
def on_disk(tmp_path):
    pictures().picture(0).save(tmp_path / "a.png")
    return image_set([tmp_path / "a.png"], [7])


def statistics(images):
    """Colour, contrast, left against right, and sharpness."""
    sideways = images[..., :12].mean(dim=(2, 3)) - images[..., 12:].mean(dim=(2, 3))
    edges = images.diff(dim=3).abs().mean(dim=(2, 3))
    return torch.cat([images.mean(dim=(2, 3)), images.std(dim=(2, 3)), sideways, edges], dim=1)


@pytest.mark.parametrize("step", STEPS)
def test_views_are_distributed_as_solo_learns(step):
    settings, seeds = {step: STEPS[step]}, range(1000)
    samples = AugmentedViews(pictures(), [view(**settings)]).__getitems__([(0, s) for s in seeds])
    theirs = statistics(torch.stack([views[0] for _, views, _ in samples]))

    def distance(**settings):
        ours = statistics(batched([view(**settings)], seeds)[1][0])
        return ks_2samp(ours, theirs).statistic.max()

    assert distance(**settings) < 0.12 < distance()


@pytest.mark.parametrize(("height", "width", "low"), [(32, 32, 0.2), (20, 30, 0.08), (6, 40, 0.9)])
def test_crops_are_distributed_as_torchvisions(height, width, low):
    torch.manual_seed(0)
    image = torch.empty(3, height, width)
    theirs = [Reference.get_params(image, (low, 1), (3 / 4, 4 / 3)) for _ in range(2000)]
    randoms = ViewRandoms.of(seeded_uniform(np.arange(2000), PER_VIEW))
    ours = crop_boxes(randoms, view(rrc=RandomResizedCrop(crop_min_scale=low)), height, width)
    assert ks_2samp(ours, theirs).statistic.max() < 0.06
    assert (ours[:, :2] >= 0).all() and (ours[:, :2] + ours[:, 2:] <= (height, width)).all()


def test_an_images_views_depend_on_its_seed_alone():
    views = [view(num_crops=2, **STEPS), view(crop_size=8, num_crops=3)]
    _, whole, labels = batched(views, range(16))
    assert [crop.shape[-1] for crop in whole] == [24, 24, 8, 8, 8] and labels.tolist() == [7] * 16
    assert len(torch.cat(whole[:2]).unique(dim=0)) == 32
    torch.testing.assert_close(batched(views, range(8, 16))[1], [crop[8:] for crop in whole])


def test_the_numbers_of_neighbouring_seeds_are_uniform_and_unrelated():
    randoms = seeded_uniform(np.arange(20_000), 8)
    assert kstest(randoms, "uniform").statistic.max() < 0.015
    assert abs(np.corrcoef(np.hstack([randoms[1:], randoms[:-1]]).T) - np.eye(16)).max() < 0.03


def test_each_image_is_jittered_in_its_own_order(monkeypatch):
    monkeypatch.setattr(augmenting, "CACHED_VALUES", 50 * 3 * 16 * 16)
    jitter = {"prob": 0.8, "brightness": 0.9, "contrast": 0.9, "saturation": 0.9, "hue": 0.4}
    plain = {"crop_size": 16, "rrc": {"enabled": False}, "mean": (0, 0, 0), "std": (1, 1, 1)}
    [made], [[image]] = (batched([view(**plain, color_jitter=j)], range(n))[1]
                         for j, n in [(jitter, 120), ({}, 1)])  # fmt: skip
    randoms = ViewRandoms.of(seeded_uniform(np.arange(120), PER_VIEW))
    steps = [tv.adjust_brightness, tv.adjust_contrast, tv.adjust_saturation, tv.adjust_hue]
    amounts = [0.1, 0.1, 0.1, -0.4] + randoms.amounts * [1.8, 1.8, 1.8, 0.8]
    for row, own in enumerate(made):
        expected = image
        for step in randoms.order[row].argsort() if randoms.jitter[row] < 0.8 else ():
            expected = steps[step](expected, amounts[row, step])
        torch.testing.assert_close(own, expected, atol=1e-4, rtol=0)


def test_files_give_the_views_of_memory_but_for_rounding(on_disk):
    views = [view(num_crops=2, **STEPS | {"equalization": {}}), view(crop_size=(8, 12))]
    files, memory = (batched(views, range(40), images) for images in (on_disk, pictures()))
    torch.testing.assert_close(files, memory, atol=4 / 255 / 0.2, rtol=0)


def test_two_views_take_few_operations(monkeypatch):
    monkeypatch.setattr(augmenting, "CACHED_VALUES", 2**40)  # As on a GPU.
    steps = {name: STEPS[name] for name in ("color_jitter", "grayscale", "horizontal_flip")}
    views = BatchedViews(pictures(), [view(num_crops=2, **steps)], CPU)
    draws = [(0, seed) for seed in range(1024)]
    views.batch(draws)
    with Operations() as counted:
        views.batch(draws)
    assert counted.all <= 130 and 0 < counted.copies <= 4


def test_workers_are_kept_and_change_no_view(on_disk, monkeypatch, tmp_path):
    def noting(*_):
        (tmp_path / f"{os.getpid()}.pid").touch()
        return Image.open(tmp_path / "a.png")

    monkeypatch.setattr(ImageSet, "picture", noting)
    views, epochs = BatchedViews(on_disk, [view(**STEPS)], CPU), {0: [], 1: []}
    for workers, made in epochs.items():
        loader = Loader.of(views, 2, Streams(1, [1], 2, epoch_size=4), workers, False)
        for epoch in range(3):
            loader.sampler.set_epoch(epoch)
            made += list(loader)
    torch.testing.assert_close(*epochs.values(), atol=0, rtol=0)
    assert len(list(tmp_path.glob("*.pid"))) == 2


def test_what_cannot_be_batched_goes_through_solo_learn(on_disk):
    def kind(images, pipeline, **settings):
        return type(views_of(images, [view(), view(**settings)], pipeline, CPU))

    assert kind(on_disk, "auto") is kind(pictures(), "auto") is BatchedViews
    assert kind(pictures(), "auto", rand_augment={"prob": 0.1}) is AugmentedViews
    assert kind(on_disk, "solo") is AugmentedViews


def test_solo_learns_pipeline_can_be_chosen(tiny, monkeypatch):
    fast = train("barlow_twins_cpu", *tiny, "name=fast")
    monkeypatch.delattr(BatchedViews, "__getitems__")
    slow = train("barlow_twins_cpu", *tiny, "data.pipeline=solo")
    assert not same(weights(fast.checkpoint_path(0)), weights(slow.checkpoint_path(0)))
