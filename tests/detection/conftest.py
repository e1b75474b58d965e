import pytest

from tests.helpers import shrunk, train


@pytest.fixture(scope="session")
def pretrained(images, tmp_path_factory):
    options = shrunk(images, tmp_path_factory.mktemp("pretrained"))
    return train("simclr", *options, "backbone.kwargs.width=8", "max_epochs=1")
