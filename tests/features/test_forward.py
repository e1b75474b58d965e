import threading

import numpy as np
import pytest
import torch
from torch import nn

from guess_solo.config import hardware
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.data.reading import read_each
from guess_solo.errors import NotFinite
from guess_solo.features import forward
from tests.helpers import images_at

CPU = torch.device("cpu")
STEPS = Preprocessing(4, 4, (0, 0, 0), (1, 1, 1))
DARK, BRIGHT = (np.full((10, 4, 4, 3), level, np.uint8) for level in (51, 255))


@pytest.fixture
def in_half(monkeypatch):
    """A pass in fp16, as `fast` is on a GPU."""
    for module in (hardware, forward):
        monkeypatch.setattr(module, "is_half", lambda device, precision: precision == "fast")
    return lambda network: forward.Forward(network, STEPS, CPU, "fast")


def amplifier(*after):
    """Bright images overflow fp16 in it, and dark ones do not."""
    layer = nn.Linear(48, 2, bias=False)
    layer.weight.data = torch.tensor([[2000.0], [1000.0]]).expand(2, 48).clone()
    return nn.Sequential(nn.Flatten(), layer, *after)


def test_half_precision_is_kept_until_an_image_overflows(in_half, caplog):
    caplog.set_level("INFO", "guess_solo")
    network = in_half(amplifier())
    assert network(DARK)[0] == pytest.approx([19_200, 9_600], rel=1e-3)
    assert network.precision == "fast"
    assert network(np.concatenate([DARK, BRIGHT]))[-1].tolist() == [96_000, 48_000]
    assert caplog.text.count("runs in fp32") == 1


def test_an_overflow_that_ends_in_finite_features_is_found_too(in_half):
    class Inverse(nn.Module):
        def forward(self, values):
            return 48_000 / values

    assert in_half(amplifier(Inverse()))(BRIGHT)[0].tolist() == [0.5, 1]


def test_only_weights_that_fail_in_fp32_have_diverged(in_half):
    network = amplifier()
    network[1].weight.data[0, 0] = torch.nan
    with pytest.raises(NotFinite, match="diverged"):
        in_half(network)(DARK)


def test_a_batch_that_does_not_fit_is_halved_for_good():
    sizes = []

    def network(images):
        sizes.append(len(images))
        if len(images) > 3:
            raise torch.OutOfMemoryError
        return images.flatten(1)

    pixels = np.random.default_rng(0).integers(256, size=(10, 4, 4, 3), dtype=np.uint8)
    passing = forward.Forward(network, STEPS, CPU, "32-true")
    for _ in range(2):
        assert np.array_equal(passing(pixels), STEPS.normalise(pixels).flatten(1))
    assert sizes == [10, 5, *[2] * 10]


@pytest.mark.parametrize(
    ("gib", "side", "size"), [(80, 224, 334), (4, 224, 41), (80, 32, 4096), (0.01, 518, 1)]
)
def test_a_gpus_batch_follows_its_free_memory(monkeypatch, gib, side, size):
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda device: (int(gib * 2**29), 0))
    monkeypatch.setattr(torch.cuda, "memory_reserved", lambda device: int(gib * 2**30))
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: int(gib * 2**29))
    assert forward.batch_size(torch.device("cuda"), side * side) == size


def test_the_next_batch_is_read_while_the_caller_is_busy(images):
    read = threading.Semaphore(0)
    results = read_each(images_at(images / "train"), lambda _: read.release(), "error", 2, ahead=30)
    next(results)
    assert all(read.acquire(timeout=60) for _ in range(31))
