import json
import shlex
import shutil
import signal

import pytest
from PIL import Image

from guess_solo.cli import main
from guess_solo.cli.parser import create_parser
from guess_solo.config.compose import SHIPPED
from guess_solo.runs.folder import Run
from tests.helpers import ROOT, python, wait_for
from tests.processes import Forked


def test_main_pretrain_then_evaluate_from_elsewhere(tiny, images, tmp_path, capsys):
    relative = ["data.train_path=train", "data.val_path=val", "ensemble.size=2"]
    output = Forked(
        ROOT / "main_pretrain.py", "--config", "guess_cpu.yaml", *tiny, *relative, cwd=images
    ).output()
    assert "online probe" in output and "Warning" not in output

    assert main(["evaluate", str(tmp_path / "run"), "--untrained", "evaluation.knn_k=3"]) == 0
    report = json.loads((tmp_path / "run/evaluation.json").read_text())
    assert len(report["linear"]["blocks"]) == 2 and report["settings"]["knn_k"] == 3
    rows = {
        line.split()[0]: line.split()[1:]
        for line in capsys.readouterr().out.splitlines()
        if line.strip()
    }
    assert rows["vote"][:2] == [f"{report[name]['vote']:.2f}" for name in ("linear", "knn")]
    assert {"untrained", "block-0", "block-1", "mean"} <= rows.keys()


def test_no_held_out_images_is_no_cause_for_a_warning(tiny, recwarn):
    assert main(["pretrain", "--config", "barlow_twins_cpu", *tiny, "data.val_path=null"]) == 0
    assert not [warning for warning in recwarn if "Total length" in str(warning.message)]


@pytest.mark.parametrize(("folder", "command"), [("train", "evaluate"), ("train/red", "report")])
def test_the_hint_after_training_runs_as_printed(tiny, images, folder, command, capsys):
    own = [f"data.train_path={images / folder}", "data.val_path=null", "name=my run", "max_steps=1"]
    assert main(["pretrain", "--config", "barlow_twins_cpu", *tiny, *own]) == 0
    words = shlex.split(capsys.readouterr().err.rpartition("guess-solo ")[2])
    assert words[0] == command and main(words) == 0


def test_solo_learns_flags(tiny, tmp_path):
    flags = ["--config-path", str(SHIPPED), "--config-name", "barlow_twins_cpu"]
    assert main(["pretrain", *tiny[:3], *flags, *tiny[3:]]) == 0
    assert Run(tmp_path / "run").is_finished(0)


def test_a_refusal_is_one_line(tmp_path, capsys):
    assert main(["evaluate", str(tmp_path)]) == 2
    assert (
        capsys.readouterr().err
        == f"guess-solo: {tmp_path} is not a run folder: it has no config.yaml.\n"
    )


def test_a_workers_refusal_is_one_line_too(tiny, images, tmp_path, capsys):
    broken = shutil.copytree(images / "train", tmp_path / "train") / "red/3.png"
    broken.write_text("not a picture")
    data = [f"data.train_path={tmp_path / 'train'}", "data.num_workers=1", "data.dataset=imagenet"]
    Image.new("RGB", (200, 200)).save(tmp_path / "train/blue/0.png")  # So the files are streamed.
    assert main(["pretrain", "--config", "guess_cpu", *tiny, *data, "data.unreadable=error"]) == 2
    errors = capsys.readouterr().err
    assert f"guess-solo: Cannot read the image {broken}" in errors and "Traceback" not in errors


def test_lists_of_any_length_and_a_folder_with_a_comma(tmp_path):
    names, folder = [str(number) for number in range(200)], tmp_path / "cats, dogs"
    folder.mkdir()
    flags = [f"--{flag}={','.join(names)}" for flag in ("rows", "seeds", "datasets")]
    args = create_parser().parse_args(["reproduce", "table1", *flags, f"--transfer={folder}"])
    assert args.rows == args.datasets == names and args.seeds == list(range(200))
    assert args.transfer == [str(folder)]


def test_help_loads_no_torch():
    output = python("-X", "importtime", "-m", "guess_solo", "pretrain", "--help")
    assert "--config" in output.stdout and "torch" not in output.stderr


def test_sigterm_stops_the_pretraining_with_a_failing_status(tiny):
    command = ["pretrain", "--config", "guess_cpu", *tiny, "method_kwargs.ae_pretrain_epochs=9999"]
    process = Forked("-m", "guess_solo", *command)
    wait_for(lambda: "Autoencoder epoch" in process.log.read_text())
    process.terminate()
    assert process.wait(60) == 128 + signal.SIGTERM


def test_wandb_gets_one_run_a_block(tiny, tmp_path, offline_wandb):
    command = ["pretrain", "--config", "guess_cpu", *tiny, *offline_wandb, "ensemble.size=2"]
    Forked("-m", "guess_solo", *command).output()
    for block in range(2):
        [log] = (tmp_path / f"run/block-{block}/wandb").glob("offline-run-*/*.wandb")
        written = log.read_bytes()
        assert all(
            text.encode() in written
            for text in (f"run/block-{block}", "ae_pretrain_loss", "val_acc1")
        )
        assert (tmp_path / f"run/block-{block}/logs/version_0/metrics.csv").exists()
