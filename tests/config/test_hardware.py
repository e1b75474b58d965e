import pytest
import torch

from guess_solo.config.hardware import trainer_hardware, whole_batch
from guess_solo.errors import InputError
from guess_solo.training.configuring import load_config


@pytest.fixture
def choose(monkeypatch):
    def choose(*overrides, gpus=0, bf16=False):
        cfg = load_config("guess", overrides)
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
        monkeypatch.setattr(torch.cuda, "is_available", lambda: gpus > 0)
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        monkeypatch.setattr(torch.cuda, "is_bf16_supported", lambda including_emulation: bf16)
        monkeypatch.setattr(torch.cpu, "_is_avx512_bf16_supported", lambda: bf16)
        return trainer_hardware(cfg) | {"batch": whole_batch(cfg)}

    return choose


@pytest.mark.parametrize(
    ("gpus", "bf16", "asked", "expected"),
    [
        (0, True, "null", "bf16-mixed"),
        (0, False, "null", "32-true"),
        (0, False, "16-mixed", "32-true"),
        (0, True, "32", "32-true"),
        (1, True, "auto", "bf16-mixed"),
        (1, False, "null", "16-mixed"),
    ],
)
def test_precision(choose, gpus, bf16, asked, expected):
    hardware = choose(f"precision={asked}", gpus=gpus, bf16=bf16)
    assert (hardware["accelerator"], hardware["precision"]) == ("cuda" if gpus else "cpu", expected)


def test_several_gpus_are_ddp_with_synchronised_batchnorm(choose):
    hardware = choose("devices=auto", gpus=4)
    assert (hardware["devices"], hardware["batch"]) == ([0, 1, 2, 3], 4096)
    assert hardware["strategy"] == "ddp" and hardware["sync_batchnorm"]


def test_a_recipe_for_gpus_runs_on_a_cpu(choose):
    hardware = choose("accelerator=cpu", "devices=[0]", "strategy=ddp", "sync_batchnorm=true")
    assert (hardware["devices"], hardware["strategy"], hardware["sync_batchnorm"]) == (
        1,
        "auto",
        False,
    )


def test_a_missing_gpu_is_refused(choose):
    with pytest.raises(InputError, match="finds none"):
        choose("accelerator=gpu")
    with pytest.raises(InputError, match="has 2 GPU"):
        choose("devices=[2]", gpus=2)
