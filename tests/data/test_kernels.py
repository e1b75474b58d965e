import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageFilter, ImageOps
from torchvision.transforms import functional as tv

from guess_solo.data import kernels

PIXELS = np.random.default_rng(0).integers(256, size=(3, 14, 20, 3), dtype=np.uint8)
PIXELS[:, 0, :4] = [(0, 0, 0), (255, 255, 255), (90, 90, 90), (200, 10, 10)]
IMAGES = torch.from_numpy(PIXELS).permute(0, 3, 1, 2).contiguous().float()


def by_pillow(function):
    return torch.stack([tv.pil_to_tensor(function(Image.fromarray(p))) for p in PIXELS]).float()


@given(
    st.integers(0, 6), st.integers(0, 9), st.integers(1, 8), st.integers(1, 11), st.integers(4, 24)
)
def test_a_resized_crop_is_pillows(top, left, height, width, size):
    box = (left, top, left + width, top + height)
    expected = by_pillow(lambda image: image.crop(box).resize((size, size), Image.BICUBIC))
    boxes = list(torch.tensor([[14 - top - height, 20 - left - width, height, width]] * 3).T)
    # Pillow rounds to bytes after each of its two passes.
    assert (kernels.resized_crop(IMAGES, boxes, (size, size)) - expected).abs().max() < 1.3


@pytest.mark.parametrize("name", ["brightness", "contrast", "saturation", "hue"])
def test_each_image_is_adjusted_by_its_own_amount_as_torchvision_would(name):
    amounts = [-0.5, 0.07, 0.3] if name == "hue" else [0.0, 0.7, 1.4]
    adjust = getattr(tv, f"adjust_{name}")
    expected = [255 * adjust(image / 255, x) for image, x in zip(IMAGES, amounts, strict=True)]
    result, x = IMAGES.clone(), torch.tensor(amounts).view(-1, 1, 1, 1)
    if name == "hue":
        kernels.hue_(result, x)
    else:
        kernels.blend_(result, x, (1 - x) * (name == "saturation"), (1 - x) * (name == "contrast"))
    torch.testing.assert_close(result, torch.stack(expected), atol=0.01, rtol=0)


def test_solarising_and_equalising_are_pillows():
    assert torch.equal(kernels.solarise(IMAGES), by_pillow(ImageOps.solarize))
    assert torch.equal(kernels.equalise(IMAGES), by_pillow(ImageOps.equalize))


def test_a_blur_is_near_pillows_box_approximation():
    expected = by_pillow(lambda image: image.filter(ImageFilter.GaussianBlur(1.5)))
    error = (kernels.blur(IMAGES, torch.tensor([1.5, 1.5, 1.0])) - expected)[..., 4:-4, 4:-4].abs()
    assert error[:2].mean() < 1.5 and error[2].mean() > 4
