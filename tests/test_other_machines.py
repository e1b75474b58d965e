"""What differs on macOS and Windows, with a Hub's cache, and with several ranks."""

import json
import multiprocessing
import os
import time
from pathlib import Path
from types import SimpleNamespace

import onnx
import pytest
import safetensors
import timm
import torch

import guess_solo
from guess_solo.classify.adapt import pace, schedule
from guess_solo.config.hardware import scoring
from guess_solo.config.teacher import Teacher
from guess_solo.data.sources.given import data_of
from guess_solo.data.workers import worker_options
from guess_solo.errors import InputError
from guess_solo.runs import licences
from guess_solo.runs.folder import Run
from guess_solo.training.launching import RareSigtermChecks
from tests.helpers import python
from tests.processes import on_two_ranks

SCRIPT = """
import multiprocessing, sys
multiprocessing.set_start_method("spawn", force=True)
print("The script begins")
import guess_solo
model = guess_solo.pretrain("barlow_twins_cpu", overrides=sys.argv[2:])
print(len(model.predict(sys.argv[1]).vote), "answers")
"""


def test_a_script_needs_no_guard_where_workers_are_spawned(tiny, images, tmp_path):
    (script := tmp_path / "script.py").write_text(SCRIPT)
    keys = [*tiny, "data.num_workers=1", "data.pipeline=solo", "max_epochs=1", "data.val_path=null"]
    printed = python(script, images / "val", *keys, cwd=tmp_path).stdout
    assert printed.count("The script begins") == 1 and "18 answers" in printed


def test_what_only_the_script_has_is_read_without_workers(monkeypatch):
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda allow_none: "spawn")
    own = type("Pictures", (), {"__module__": "__main__"})()
    assert [worker_options(x, 2)["num_workers"] for x in ([1], [own], [lambda: 0])] == [2, 0, 0]


def cached(folder, name, file):
    """As the Hub's cache holds it: a link to a file without a suffix."""
    (folder / "blobs").mkdir()
    (folder / "blobs/0a1b").write_bytes(Path(file).read_bytes())
    (link := folder / name).symlink_to("blobs/0a1b")
    return link


def test_weights_from_the_hubs_cache_under_the_hubs_name(networks, images, tmp_path):
    name, file = networks["student"].split("=")
    backbone = f"hf-hub:timm/{name}={cached(tmp_path, 'model.safetensors', file)}"
    keys = ["augmentations.0.mean=[0.5]", "augmentations.0.std=0.25"]
    model = guess_solo.adapt(images, tmp_path / "run", backbone=backbone, minutes=0, overrides=keys)
    assert Run.open(model.path).config.backbone.name == name
    assert (model.preprocess.mean, model.preprocess.std) == ((0.5,) * 3, (0.25,) * 3)


def test_the_hubs_names_are_no_folders_and_its_links_keep_their_kind(tmp_path):
    assert Teacher(networks=["timm/resnet18", "hf_hub:timm/resnet34"]).networks == [
        "resnet18",
        "resnet34",
    ]
    with pytest.raises(InputError, match="NAME=FILE"):
        Teacher.parse({"networks": ["hf-hub:someone/model"]})
    (tmp_path / "table").write_text("path,label\na.png,cat")
    link = cached(tmp_path, "labels.csv", tmp_path / "table")
    assert data_of(link).train_places == [link]


def test_a_licence_is_named_and_goes_into_the_exports(
    networks, images, tmp_path, caplog, monkeypatch
):
    settings = timm.get_pretrained_cfg("test_resnet")
    settings.license = "cc-by-nc-4.0"
    monkeypatch.setattr(licences, "pretrained_settings", lambda name: settings)
    licences.warn_of_licence.cache_clear()
    model = guess_solo.adapt(images, tmp_path / "run", backbone=networks["student"], minutes=0)
    assert caplog.text.count("cc-by-nc-4.0. That is non-commercial") == 1
    file, card, _ = model.export("safetensors", tmp_path / "a.safetensors")
    assert "\nlicense: cc-by-nc-4.0\n" in card.read_text()
    written = onnx.load(model.export("onnx", tmp_path / "a.onnx", block=0)[0]).metadata_props
    expected = {"test_resnet": "cc-by-nc-4.0"}
    for metadata in (
        safetensors.safe_open(file, "pt").metadata(),
        {p.key: p.value for p in written},
    ):
        assert json.loads(metadata["licences"]) == expected
    heir = Run.open(model.path).config
    heir.backbone.pretrained, heir.teacher.networks = False, [str(model.path)]
    assert licences.licences_of(heir) == expected


def test_fp32_scoring_switches_tf32_off_and_on_again():
    convolutions = torch.backends.cudnn.conv
    with scoring(torch.device("cuda"), "32-true"):
        assert convolutions.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert convolutions.fp32_precision == "tf32" and torch.backends.cudnn.allow_tf32


def adapt_at_this_ranks_pace(images, networks):
    a_step = 1.0 if os.environ["RANK"] == "0" else 0.5
    pace.seconds_a_step, pace.seconds_an_image = lambda *_: a_step, lambda *_: 0.001
    schedule.MIN_STEPS = 1
    time.sleep(a_step)
    keys = ["devices=2", "teacher.size=32", "data.num_workers=0", "evaluation.probe_epochs=1"]
    choices = {"backbone": networks["teacher"], "student": networks["student"], "size": 32}
    guess_solo.adapt(images, "run", images, minutes=0.6, overrides=keys, **choices)


def test_two_ranks_that_differ_in_speed_train_one_student(images, networks, tmp_path):
    printed = on_two_ranks(adapt_at_this_ranks_pace, images, networks, cwd=tmp_path)
    assert "is ready" in printed and Run.open(tmp_path / "run").is_finished(0)


def test_a_lightning_without_the_patched_method_is_left_alone():
    loop = SimpleNamespace()
    RareSigtermChecks().on_fit_start(
        SimpleNamespace(fit_loop=SimpleNamespace(epoch_loop=loop)), None
    )
    assert not vars(loop)
