import numpy as np
import pytest
import torch
from scipy.stats import ks_2samp
from torchvision.transforms import RandomResizedCrop as Reference

from guess_solo.config.views import RandomResizedCrop, View
from guess_solo.data.batched import BatchedViews, Dice, can_batch, crop_boxes
from guess_solo.data.views import AugmentedViews
from tests.helpers import image_set, same, train, weights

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


def batched(views, seeds):
    source = BatchedViews(pictures(), views, torch.device("cpu"))
    return source.__getitems__([(0, seed) for seed in seeds])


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
    ours = crop_boxes(Dice(range(2000), 1), RandomResizedCrop(crop_min_scale=low), height, width)
    assert ks_2samp(ours, theirs).statistic.max() < 0.06
    assert (ours[:, :2] >= 0).all() and (ours[:, :2] + ours[:, 2:] <= (height, width)).all()


def test_an_images_views_depend_on_its_seed_alone():
    views = [view(num_crops=2, **STEPS), view(crop_size=8, num_crops=3)]
    _, whole, labels = batched(views, range(16))
    assert [crop.shape[-1] for crop in whole] == [24, 24, 8, 8, 8] and labels.tolist() == [7] * 16
    assert len(torch.cat(whole[:2]).unique(dim=0)) == 32
    torch.testing.assert_close(batched(views, range(8, 16))[1], [crop[8:] for crop in whole])


def test_what_cannot_be_batched_goes_through_solo_learn():
    assert can_batch(pictures(), [view(**STEPS)])
    assert not can_batch(pictures(), [view(), view(rand_augment={"prob": 0.1})])
    assert not can_batch(image_set(["a.png"], [0]), [view()])


def test_solo_learns_pipeline_can_be_chosen(tiny, monkeypatch):
    fast = train("barlow_twins_cpu", *tiny, "name=fast")
    monkeypatch.delattr(BatchedViews, "__getitems__")
    slow = train("barlow_twins_cpu", *tiny, "data.pipeline=solo")
    assert not same(weights(fast.checkpoint_path(0)), weights(slow.checkpoint_path(0)))
