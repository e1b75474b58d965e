"""What a user has made survives every command, and a run goes on when their files change."""

import json
import shlex
import shutil

import pytest
import safetensors.torch
import torch
import torchvision
import yaml

import guess_solo
from guess_solo.classify.classifier import read_classifier
from guess_solo.cli import main
from guess_solo.errors import InputError
from guess_solo.runs.folder import Run
from guess_solo.runs.pretrained import untrained_backbone
from guess_solo.training.configuring import load_config
from tests.helpers import (
    same,
    shrunk,
    stopped_after_a_save,
    train,
    weights,
    with_backbone,
    write_images,
)


def write_labels(path, folder):
    rows = (f"{file},{file.parent.name}\n" for file in sorted(folder.glob("*/*.png")))
    path.write_text("path,label\n" + "".join(rows))
    return path


def snapshot(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize(
    "command",
    [
        "predict moved photos --out labels.csv",
        "predict moved photos --out link.csv",
        "predict moved photos --out edited.csv",
        "predict moved photos --out species.csv",
        "embed moved photos --out unicode.txt",
        "embed moved photos --out README.md",
        "reproduce quick --scale smoke --report-only --out mine",
        "embed moved photos --out photos/red/0.png",
        "embed moved photos --out moved/classifier.pt",
        "evaluate moved --out moved/images.json",
        "evaluate moved --out coco.json",
        "report moved --out moved/block-0/../config.yaml",
        "export moved --format safetensors --out moved/block-0/last.ckpt",
        "export moved --format safetensors --out moved/images",
        "export moved --format safetensors --out README",
        "pretrain --config demo.yaml name=mine checkpoint.dir=.",
    ],
)
def test_no_output_replaces_what_cannot_be_made_again(run, images, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    labels = write_labels(
        tmp_path / "labels.csv", shutil.copytree(images / "val", tmp_path / "photos")
    )
    (tmp_path / "link.csv").symlink_to(labels)
    (tmp_path / "edited.csv").write_text("path,vote,agreement,entropy,block_0\na.png,a,1,0,a,b\n")
    (tmp_path / "unicode.txt").write_text("path\tlabel\na.png\tcat\n", encoding="utf-16")
    (tmp_path / "coco.json").write_text('{"images": [{"file_name": "a.png"}]}')
    (tmp_path / "species.csv").write_text("photo,species\na.png,oak\n")
    (tmp_path / "README.md").write_text("Mine")
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine/config.yaml").write_text("defaults: [guess_cpu]")
    (tmp_path / "mine/results.csv").write_text("site,yield\nnorth,3\n")
    before = snapshot(tmp_path)
    assert main(command.split()) == 2
    assert snapshot(tmp_path) == before


@pytest.mark.parametrize(
    ("command", "file", "old", "new"),
    [
        ("predict moved photos --out out.csv", "out.csv", ",red,", ",blue,"),
        (
            "review moved photos --data labels.csv --out r",
            "r/suspect_labels.csv",
            ",blue,",
            ",red,",
        ),
        ("review moved photos --out r", "r/outliers.csv", "/red/", "/checked/"),
        ("review moved photos --similar photos/red/0.png --out r", "r/similar.csv", "red", "ok"),
        ("export moved --format safetensors --out w", "w.md", "no classifier", "my notes"),
        ("evaluate moved ensemble.size=1 --out e.json", "e.json", "verdict", "my verdict"),
        ("reproduce quick --scale smoke --report-only --out r", "r/table.tex", "Quick", "Ours"),
    ],
)
def test_an_output_is_replaced_until_it_is_edited(
    run, images, tmp_path, monkeypatch, capsys, command, file, old, new
):
    monkeypatch.chdir(tmp_path)
    labels = write_labels(
        tmp_path / "labels.csv", shutil.copytree(images / "val", tmp_path / "photos")
    )
    labels.write_text(labels.read_text().replace("red/0.png,red", "red/0.png,blue"))
    assert main(command.split()) == 0 == main(command.split())
    content = (tmp_path / file).read_bytes()
    assert old.encode() in content
    (tmp_path / file).write_bytes(content.replace(old.encode(), new.encode(), 1))
    before = snapshot(tmp_path)
    assert main(command.split()) == 2 and "has been changed since" in capsys.readouterr().err
    assert snapshot(tmp_path) == before


def test_an_edit_during_the_work_is_kept_and_records_move_with_their_folder(run, images, tmp_path):
    result = guess_solo.load(run).predict(images / "val")
    result.save(tmp_path / "old/out.csv")
    table = (tmp_path / "old").rename(tmp_path / "new") / "out.csv"
    result.save(table)
    table.write_text(table.read_text().replace("vote", "label", 1))
    with pytest.raises(InputError, match="has been changed"):
        result.save(table)


def test_a_report_without_checksums_is_moved_aside(tmp_path):
    words = ["reproduce", "quick", "--scale=smoke", "--report-only", f"--out={tmp_path}"]
    assert main(words) == 0
    shutil.rmtree(tmp_path / ".guess-solo")
    (tmp_path / "table.md").write_text("Mine")
    assert main(words) == 0 and (tmp_path / "earlier-1/table.md").read_text() == "Mine"


def test_results_on_other_images_are_all_kept(run, images, tmp_path):
    labels = write_labels(tmp_path / "labels.csv", images / "train")
    for more in ([], [f"data.val_path={images / 'val'}"], [], []):
        assert main(["evaluate", str(run), f"--data={labels}", "ensemble.size=1", *more]) == 0
    results = {path.name: json.loads(path.read_text()) for path in run.glob("evaluation*")}
    assert results["evaluation-labels.json"]["data"]["val_images"] == 9
    assert {own["data"]["val_images"] for own in results.values()} == {9, 18}


def test_only_a_fit_takes_in_a_restored_file(run, images, tmp_path):
    photos = shutil.copytree(images / "train", tmp_path / "photos")
    labels, model = write_labels(tmp_path / "labels.csv", photos), guess_solo.load(run)
    (photos / "red/0.png").rename(tmp_path / "away.png")
    model.predict(images / "val/red", labels)
    (tmp_path / "away.png").rename(photos / "red/0.png")
    model.predict(images / "val/red")
    assert read_classifier(Run(run)).images == 47
    model.fit()
    assert read_classifier(Run(run)).images == 48
    shutil.rmtree(photos)
    assert set(model.predict(images / "val/red").vote) == {"red"}


@pytest.mark.parametrize("change", ["optimizer.lr=0.5", "optimizer.weight_decay=0.1"])
def test_settings_that_a_checkpoint_would_overrule_are_refused(trained, tiny, change):
    start = [f"resume_from_checkpoint={trained}/block-0/last.ckpt", "max_epochs=3"]
    with pytest.raises(InputError, match=f"its own settings .{change.partition('=')[0]}"):
        train("guess_cpu", *tiny, *start, change)


@pytest.mark.parametrize("source", ["train", "lists/labels.csv"])
@pytest.mark.parametrize("move", [shutil.move, shutil.copytree])
def test_a_renamed_or_copied_project_continues(images, tmp_path, source, move):
    def options(project):
        return [*shrunk(project, project / "runs"), f"data.train_path={project / source}"]

    old, new = shutil.copytree(images, tmp_path / "old"), tmp_path / "new"
    (old / "lists").mkdir()
    table = write_labels(old / "lists/labels.csv", old / "train")
    table.write_text(table.read_text().replace(str(old), ".."))
    unbroken = weights(train("barlow_twins_cpu", *options(old), "name=whole").checkpoint_path(0))
    with stopped_after_a_save(1):
        train("barlow_twins_cpu", *options(old))
    move(old, new)
    assert same(weights(train("barlow_twins_cpu", *options(new)).checkpoint_path(0)), unbroken)
    assert guess_solo.load(new / "runs/whole").evaluate()["data"]["val_images"] == 18


def test_added_pictures_come_with_a_command_that_goes_on(images, tiny, tmp_path):
    photos = shutil.copytree(images / "train", tmp_path / "my photos")
    options = [*tiny, f"data.train_path={photos}", "ensemble.size=2"]
    old = train("barlow_twins_cpu", *options)
    write_images(photos / "unlabelled", per_class=2, seed=3)
    with pytest.raises(InputError, match="6 added") as refusal:
        train("barlow_twins_cpu", *options)
    words = shlex.split(str(refusal.value).partition("guess-solo ")[2])
    assert main([*words, "optimizer.lr=1e-12"]) == 0
    new = Run(tmp_path / "run-2")
    assert len(json.loads(new.inventory_path.read_text())) == 54
    for block in range(2):
        first, second = (weights(run.checkpoint_path(block), "backbone.") for run in (old, new))
        torch.testing.assert_close(first["layers.0.0.weight"], second["layers.0.0.weight"])


def test_a_run_of_format_1_keeps_its_classes_and_pixels(tiny, tmp_path):
    from tests.data.test_bands import VALUES, tiff

    for name in ("train", "test"):
        (tmp_path / "set" / name).mkdir(parents=True)
        for index in range(8):
            tiff(VALUES[..., 0] + index)(tmp_path / f"set/{name}/{index}.tif")
    options = [*tiny, f"data.train_path={tmp_path / 'set'}", "data.val_path=null"]
    with stopped_after_a_save(1):
        train("barlow_twins_cpu", *options, "format_version=1")
    run = Run(tmp_path / "run")
    stored = yaml.safe_load(run.config_path.read_text()) | {"format_version": 1}
    for key in ("literal", "bands", "framing", "file_checks"):
        del stored["data"][key]
    run.config_path.write_text(yaml.safe_dump(stored))

    model = guess_solo.load(train("barlow_twins_cpu", *options).path)
    assert model.predict(tmp_path / "set").classes.tolist() == ["test", "train"]
    assert model.preprocess.bands is None and model.preprocess.shape[0] == 3
    assert load_config("barlow_twins_cpu", [*options, "name=new"]).data.channels == 1


@pytest.mark.parametrize("kind", ["torchvision", "safetensors"])
def test_our_own_export_is_a_starting_point(tiny, tmp_path, kind):
    options = [*with_backbone(tiny, "resnet18"), "max_steps=1", "data.val_path=null"]
    model = guess_solo.pretrain(
        "barlow_twins_cpu", [*options, "augmentations.0.mean=[0.1,0.2,0.3]"]
    )
    file, _, settings = model.export(kind, tmp_path / "weights")
    if kind == "safetensors":
        settings.unlink()
    cfg = load_config("barlow_twins_cpu", [*options, "name=new", f"backbone.checkpoint={file}"])
    assert cfg.backbone.stem == "small" and cfg.augmentations[0].mean == (0.1, 0.2, 0.3)
    assert same(untrained_backbone(cfg).state_dict(), model.backbones[0].state_dict())


@pytest.mark.parametrize(
    "save",
    [
        torch.save,
        safetensors.torch.save_file,
        lambda state, path: torch.save({"model": {f"module.{k}": state[k] for k in state}}, path),
    ],
)
def test_a_plain_state_dict_is_one_too(tiny, tmp_path, save):
    state = torchvision.models.resnet18(num_classes=2).state_dict()
    save(state, file := tmp_path / "weights")
    options = [*with_backbone(tiny, "resnet18"), f"backbone.checkpoint={file}"]
    loaded = untrained_backbone(load_config("barlow_twins_cpu", options)).state_dict()
    assert same(loaded, {key: state[key] for key in state if not key.startswith("fc.")})


def test_a_run_to_start_from_brings_its_normalisation(trained, tiny):
    cfg = load_config("guess_cpu", [*tiny, f"backbone.checkpoint={trained}"])
    assert cfg.augmentations[0].mean == (0.3, 0.4, 0.5)
