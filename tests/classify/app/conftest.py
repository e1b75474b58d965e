import shutil

import pytest

import guess_solo
from tests.helpers import write_images


@pytest.fixture(scope="session")
def colours(networks, tmp_path_factory):
    root = tmp_path_factory.mktemp("colours")
    write_images(root / "photos", per_class=40)
    shutil.copy(root / "photos/red/1.png", root / "photos/red/copy.png")
    guess_solo.adapt(root / "photos", root / "run", backbone=networks["student"], size=32)
    return root


@pytest.fixture
def project(colours, tmp_path, monkeypatch):
    """The working directory, with 121 images in photos/ and their run."""
    monkeypatch.chdir(root := shutil.copytree(colours, tmp_path / "project"))
    return root
