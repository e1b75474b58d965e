import gc
import logging
import os
import shutil
from pathlib import Path

import hypothesis
import pytest
import torch

from tests.helpers import shrunk, train, write_images
from tests.pretrained import write_digits, write_network

hypothesis.settings.register_profile(
    "seeded", derandomize=True, max_examples=40, deadline=None, database=None
)
hypothesis.settings.load_profile("seeded")

# The tensors are tiny, so threads cost more than they give.
torch.set_num_threads(1)
os.environ["OMP_NUM_THREADS"] = "1"


# The imports make millions of objects that stay, and which the collector need not look at.
gc.disable()


def pytest_collection_finish():
    gc.freeze()
    gc.set_threshold(100_000)
    gc.enable()


def pytest_runtest_setup(item):
    if item.get_closest_marker("upstream") and not os.environ.get("SOLO_LEARN"):
        pytest.skip("SOLO_LEARN does not name a checkout of solo-learn")


@pytest.fixture(autouse=True)
def restore_logging(monkeypatch):
    """The commands take over our logger, which would hide later tests' records from `caplog`."""
    log = logging.getLogger("guess_solo")
    monkeypatch.setattr(log, "handlers", [])
    monkeypatch.setattr(log, "propagate", True)


@pytest.fixture
def offline_wandb(tmp_path, monkeypatch):
    """Overrides that switch W&B on, with a client that reaches neither network nor home folder."""
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / name))
    return ["wandb.enabled=true", "wandb.offline=true"]


@pytest.fixture(scope="session")
def solo_learn():
    return Path(os.environ["SOLO_LEARN"]).resolve()


@pytest.fixture(scope="session")
def images(tmp_path_factory):
    """Three classes that differ in colour: 48 images in train/ and 18 in val/."""
    root = tmp_path_factory.mktemp("images")
    write_images(root / "train", per_class=16, seed=0)
    write_images(root / "val", per_class=6, seed=1)
    return root


@pytest.fixture
def tiny(images, tmp_path):
    return shrunk(images, tmp_path)


@pytest.fixture(scope="session")
def trained(images, tmp_path_factory):
    options = ["ensemble.size=3", "augmentations.0.mean=[0.3,0.4,0.5]"]
    return train("guess_cpu", *shrunk(images, tmp_path_factory.mktemp("trained")), *options).path


@pytest.fixture
def run(trained, tmp_path):
    """Three GUESS blocks on the coloured images, in a copy of the run's folder."""
    return shutil.copytree(trained, tmp_path / "moved")


@pytest.fixture(scope="session")
def networks(tmp_path_factory):
    """A teacher and a student, as `NAME=FILE`."""
    folder = tmp_path_factory.mktemp("networks")
    names = {"teacher": "test_vit", "student": "test_resnet"}
    return {role: write_network(folder, name) for role, name in names.items()}


@pytest.fixture(scope="session")
def digits(tmp_path_factory):
    """200 images in train/ and 120 in val/."""
    root = tmp_path_factory.mktemp("digits")
    write_digits(root / "train", range(200))
    write_digits(root / "val", range(200, 320))
    return root
