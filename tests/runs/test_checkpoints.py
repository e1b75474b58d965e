import os

import pytest
import torch

from guess_solo.errors import InputError
from guess_solo.runs.checkpoints import load_backbone, read_checkpoint
from tests.helpers import same, train, weights


@pytest.fixture
def run(tiny):
    return train("barlow_twins_cpu", *tiny, "max_epochs=1")


def test_the_backbone_loads_whole_or_not_at_all(run):
    path = run.checkpoint_path(0)
    assert same(load_backbone(path).state_dict(), weights(path, "backbone."))

    checkpoint = read_checkpoint(path)
    del checkpoint["state_dict"]["backbone.layers.2.0.weight"]
    torch.save(checkpoint, path)
    with pytest.raises(InputError, match=r"layers\.2\.0\.weight"):
        load_backbone(path)


@pytest.mark.parametrize("kept", [0, 3, 5000])
def test_a_truncated_checkpoint_is_refused_and_kept(run, tiny, kept):
    path = run.checkpoint_path(0)
    path.write_bytes(path.read_bytes()[:kept])
    with pytest.raises(InputError, match="damaged"):
        train("barlow_twins_cpu", *tiny, "max_epochs=1")
    assert path.stat().st_size == kept


def test_a_flipped_bit_in_a_weight_is_refused(run):
    path = run.checkpoint_path(0)
    content, values = bytearray(path.read_bytes()), weights(path)["projector.0.weight"]
    content[content.index(values.numpy().tobytes())] ^= 1
    path.write_bytes(content)
    with pytest.raises(InputError, match="damaged"):
        load_backbone(path)


def test_a_checkpoint_runs_no_code(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    torch.save({"guess_solo": MakesAFolder()}, tmp_path / "last.ckpt")
    with pytest.raises(InputError, match="more than tensors"):
        read_checkpoint(tmp_path / "last.ckpt")
    assert not (tmp_path / "made").exists()


def test_a_newer_format_is_refused(run):
    torch.save({"guess_solo": {"format_version": 99}}, run.checkpoint_path(0))
    run.config_path.write_text("format_version: 99")
    for read in (run.read_config, lambda: run.is_finished(0)):
        with pytest.raises(InputError, match=r"format 99.*Upgrade"):
            read()
