import json
import shutil
from types import SimpleNamespace

import pytest
import torch

from guess_solo.checking import checks, speed
from guess_solo.cli import main
from guess_solo.config.schema import Machine
from guess_solo.methods import GuessPlus
from guess_solo.training import monitors, trainer
from guess_solo.training.configuring import load_config
from tests.helpers import python


def only(monkeypatch, *names):
    every = checks.Checks.all
    monkeypatch.setattr(checks.Checks, "all", lambda self: {k: every(self)[k] for k in names})


def test_a_precision_that_computes_wrongly_fails_and_the_rest_goes_on(tmp_path, monkeypatch):
    loss = GuessPlus.loss

    def wrong(self, step):
        return {k: v * (1 + torch.is_autocast_enabled("cpu")) for k, v in loss(self, step).items()}

    monkeypatch.setattr(GuessPlus, "loss", wrong)
    only(monkeypatch, "guess_plus", "barlow_twins")
    keys = ["accelerator=cpu", "precision=bf16-mixed"]
    assert main(["check", f"--out={tmp_path / 'out.json'}", *keys]) == 1
    report = json.loads((tmp_path / "out.json").read_text())
    bad, good = report["checks"]
    assert (bad["outcome"], good["outcome"]) == ("failed", "passed")
    assert "fp32 on the CPU" in good["found"] and "Traceback" in bad["details"]
    assert report["machine"]["torch"] in torch.__version__


def test_a_resume_that_forgets_its_place_fails(tmp_path, monkeypatch):
    own = checks.Checks(Machine(accelerator="cpu", precision="32"), tmp_path)
    assert "same weights" in own.resuming()
    monkeypatch.setattr(torch.optim.Adam, "load_state_dict", lambda *_: None)
    shutil.rmtree(tmp_path / "resumed")
    with pytest.raises(checks.Failed, match="differ"):
        checks.Checks(own.machine, tmp_path).resuming()


def test_the_duration_covers_all_blocks_and_the_autoencoder(tiny, tmp_path, monkeypatch):
    now, end = [0.0], trainer.EpochSummary.on_train_batch_end
    for module in (speed, monitors):
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: now[0]))

    def two_seconds(*args):
        now[0] += 2
        end(*args)

    monkeypatch.setattr(trainer.EpochSummary, "on_train_batch_end", two_seconds)
    plain = speed.measure(load_config("barlow_twins_cpu", [*tiny, "ensemble.size=5"]), tmp_path)
    assert plain.images_a_second == 8
    assert plain.expected_seconds * (1 - plain.chores_share) == pytest.approx(5 * 2 * 3 * 2)
    keys = [*tiny, "method_kwargs.ae_pretrain_epochs=100"]
    assert 300 < speed.measure(load_config("guess_cpu", keys), tmp_path).expected_seconds < 640
    assert not (tmp_path / "run").exists()


def test_a_config_whose_data_is_not_downloaded_stays_offline(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(speed, "MAX_STEPS", 4)
    monkeypatch.setattr(speed, "WARM_UP_SECONDS", 0)
    only(monkeypatch)
    assert main(["check", "--config=barlow_twins_cpu", "optimizer.batch_size=8"]) == 0
    assert "Noise stood in" in capsys.readouterr().out and not [*tmp_path.iterdir()]


def test_bad_arguments_are_refused_at_once(tmp_path, capsys):
    (config := tmp_path / "mine.yaml").write_text("defaults: [demo]\n")
    assert main(["check", f"--config={config}", f"--out={config}"]) == 2
    assert main(["check", "precison=32"]) == 2
    assert "Did you mean precision" in capsys.readouterr().err


@pytest.mark.slow
def test_this_machine_passes(tmp_path):
    output = python("-m", "guess_solo", "check", "--config=demo", cwd=tmp_path).stdout
    assert output.count("passed") >= len(checks.RECIPES) + 3
