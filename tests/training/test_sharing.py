import pytest
import torch

from guess_solo.runs.checkpoints import training_state
from guess_solo.runs.folder import Run
from guess_solo.training.block import create_method, train_block
from guess_solo.training.configuring import load_config
from guess_solo.training.images import load_images
from guess_solo.training.sharing import share_autoencoder
from tests.helpers import logged, same, train, weights


@pytest.fixture
def train_sharing(tiny, tmp_path):
    def run(*overrides):
        cfg = load_config("guess_cpu", [*tiny, *overrides])
        train_block(cfg, 0, load_images(cfg), autoencoder_store=tmp_path / "store")
        return Run.of(cfg)

    return run


@pytest.mark.parametrize(
    ("common", "change"),
    [
        ([], "method=guess_e"),
        ([], "method=barlow_twins_autoencoder"),
        ([], "method_kwargs.ae_copies=2"),
        (["method_kwargs.autoencoder=variational"], "method_kwargs.beta=0.5"),
    ],
)
def test_a_shared_autoencoder_gives_the_same_block(train_sharing, tiny, common, change):
    assert logged(train_sharing(*common, "name=first").block_path(0), "ae_pretrain_loss")
    second = train_sharing(*common, change)
    assert not logged(second.block_path(0), "ae_pretrain_loss")
    alone = train("guess_cpu", *tiny, *common, change, "name=alone")
    assert same(weights(second.checkpoint_path(0)), weights(alone.checkpoint_path(0)))


def test_the_second_block_is_charged_for_it(train_sharing, tmp_path):
    train_sharing("name=first")
    [path] = (tmp_path / "store").glob("*.pt")
    torch.save(torch.load(path) | {"seconds": 10**6}, path)
    assert training_state(train_sharing("method=guess_e").checkpoint_path(0)).seconds > 10**6


def test_whatever_changes_the_pretraining_changes_the_file(tiny, tmp_path):
    def path(*overrides, block=0):
        cfg = load_config("guess_cpu", [*tiny, *overrides])
        return share_autoencoder(create_method(cfg, block, 3), cfg, block, tmp_path)[0].path

    changes = [
        "seed=6", "augmentations.0.grayscale.prob=0.5", "data.fraction=0.5",
        "optimizer.batch_size=8", "devices=2", "limit_train_batches=1", "scheduler.name=printed",
        "method_kwargs.ae_lr=0.1", "method_kwargs.ae_pretrain_epochs=2",
        "method_kwargs.proj_output_dim=4", "method_kwargs.autoencoder=variational",
    ]  # fmt: skip
    shared = ["ensemble.size=2", "ensemble.shared_views=true"]
    paths = [path(), path(block=1), path(*shared), path(*shared, block=1), *map(path, changes)]
    assert len(set(paths)) == len(paths)
    assert path("max_epochs=9", "optimizer.lr=1", "method_kwargs.coupled=true") == paths[0]
