import shutil

import pytest

from tests.helpers import shrunk, train


@pytest.fixture(scope="session")
def trained(images, tmp_path_factory):
    options = ["ensemble.size=3", "augmentations.0.mean=[0.3,0.4,0.5]"]
    return train("guess_cpu", *shrunk(images, tmp_path_factory.mktemp("trained")), *options).path


@pytest.fixture
def run(trained, tmp_path):
    """Three GUESS blocks on the coloured images, in a copy of the run's folder."""
    return shutil.copytree(trained, tmp_path / "moved")
