"""Input past a limit is refused, and a command that cannot go on says why in a line."""

import pytest
import torch
from PIL import Image

import guess_solo
from guess_solo.cli import main
from guess_solo.errors import InputError, exit_status

ALIASES = "a0: &a0 [x, x, x]\n" + "".join(
    f"a{k + 1}: &a{k + 1} [{', '.join([f'*a{k}'] * 9)}]\n" for k in range(9)
)
REFERENCES = "a0: x\n" + "".join(f"a{k + 1}: {f'${{a{k}}}' * 9}\n" for k in range(9))


@pytest.mark.parametrize("place", ["named", "included", "experiment", "stored"])
@pytest.mark.parametrize(
    ("text", "message"),
    [
        (ALIASES, "20,000 values, with its aliases"),
        ("a: &a [*a]", "20,000 values, with its aliases"),
        ("a: " + "[" * 2000 + "]" * 2000, "32 levels"),
        ("# " + "x" * 2**20, "1 MiB"),
    ],
    ids=["aliases", "circle", "depth", "size"],
)
def test_yaml_past_a_limit_is_refused(tmp_path, capsys, text, message, place):
    (tmp_path / "config.yaml").write_text(text)
    (tmp_path / "outer.yaml").write_text("defaults: [config, _self_]")
    command = {
        "named": ["pretrain", f"--config={tmp_path}/config.yaml"],
        "included": ["pretrain", f"--config={tmp_path}/outer.yaml"],
        "experiment": ["reproduce", f"{tmp_path}/config.yaml", "--dry-run"],
        "stored": ["evaluate", str(tmp_path)],
    }
    assert main(command[place]) == 2
    assert message in capsys.readouterr().err


def test_references_and_overrides_have_the_same_limits(tmp_path, capsys):
    (tmp_path / "config.yaml").write_text(REFERENCES)
    assert main(["pretrain", f"--config={tmp_path}/config.yaml"]) == 2
    assert main(["pretrain", "--config=demo", "seed=" + "[" * 2000 + "]" * 2000]) == 2
    first, second = capsys.readouterr().err.splitlines()
    assert "with its references" in first and "32 levels" in second


def test_an_image_that_does_not_fit_in_memory_says_so(run, images, monkeypatch):
    def fail(*_):
        raise MemoryError

    model = guess_solo.load(run)
    monkeypatch.setattr(Image.Image, "copy", fail)
    with pytest.raises(InputError, match=r"0\.png: there is not enough memory"):
        model.embed(images / "val/red/0.png")


def test_a_tensor_that_does_not_fit_says_so_and_other_faults_show_whole(capsys):
    assert exit_status(lambda: torch.empty(2**60)) == 1
    assert "not enough memory" in capsys.readouterr().err
    with pytest.raises(RuntimeError):
        exit_status(lambda: torch.ones(2) @ torch.ones(3))


def test_many_missing_files_get_a_count_and_a_few_names(run, images, tmp_path, caplog):
    rows = [images / "val/red/0.png", *(f"{k}.png" for k in range(500))]
    (tmp_path / "list.csv").write_text("\n".join(map(str, ["path", *rows])))
    assert (
        len(guess_solo.load(run, ["data.unreadable=skip"]).embed(tmp_path / "list.csv").skipped)
        == 500
    )
    assert len(caplog.messages) == 11 and "Skipped 500 unreadable of 501" in caplog.messages[-1]


def test_ctrl_c_says_how_to_continue(tiny, monkeypatch, capsys):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("guess_solo.training.saving.BlockCheckpointer.save", interrupt)
    assert main(["pretrain", "--config=barlow_twins_cpu", *tiny]) == 130
    assert "Interrupted. The same command continues" in capsys.readouterr().err
