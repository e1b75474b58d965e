import csv
import json
import math
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.datasets import ImageFolder
from torchvision.transforms.functional import to_tensor

import guess_solo
from guess_solo.cli import main
from guess_solo.data.preprocessing import PlainImages
from guess_solo.errors import InputError
from guess_solo.runs.folder import Run
from tests.helpers import images_at, python, train, write_images


def command(*args):
    return main(list(map(str, args)))


def predicted(run, images, out, *more):
    assert command("predict", run, images, "--out", out, *more) == 0
    with out.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def test_embeddings_are_the_blocks_features_side_by_side(run, images, tmp_path, monkeypatch):
    monkeypatch.setattr("guess_solo.features.forward.PIXELS_A_BATCH", 1)  # So there are two.
    folder = shutil.copytree(images / "train", tmp_path / "new")
    files, model = replace(images_at(folder), centre=None), guess_solo.load(run)
    (folder / "green/broken.png").touch()
    assert command("embed", run, folder, "--out", tmp_path / "out/features") == 0

    written = np.load(tmp_path / "out/features")
    assert list(written["paths"]) == files.names()
    assert list(written["skipped"]) == [str(folder / "green/broken.png")]
    inputs = PlainImages(files, Run(run).config.input_view).batch(list(range(len(files))))
    blocks = [backbone(inputs).detach() for backbone in model.backbones]
    np.testing.assert_allclose(written["embeddings"], torch.cat(blocks, dim=1), atol=1e-5)

    one = model.embed([files.names()[20]]).embeddings[0]
    by_hand = model.backbones[2](model.preprocess(Image.open(files.names()[20]))[None])
    np.testing.assert_allclose(one, written["embeddings"][20], atol=1e-5)
    np.testing.assert_allclose(one[64:], by_hand.detach()[0], atol=1e-5)


def test_pictures_in_memory_give_what_their_files_do(run, images):
    model, files = guess_solo.load(run), ImageFolder(images / "val")
    expected, pictures = model.embed(images / "val"), [picture for picture, _ in files]
    pixels, tensors = np.stack(pictures), torch.stack(list(map(to_tensor, pictures)))
    mixed = [images / "val/blue", *pictures[6:9], *pixels[9:12], *tensors[12:]]
    dicts = [{"image": picture, "label": 0} for picture in pictures]
    for given in (pictures, pixels, pixels / 255, tensors, tensors.numpy(), files, mixed, dicts):
        np.testing.assert_array_equal(model.embed(given).embeddings, expected.embeddings)
    for one in (pictures[0], pixels[0], tensors[0], expected.paths[:1]):
        np.testing.assert_allclose(model.embed(one).embeddings, expected.embeddings[:1], atol=1e-5)
    grey = [picture.convert("L") for picture in pictures]
    np.testing.assert_array_equal(*(model.embed(x).embeddings for x in (grey, np.stack(grey))))
    with pytest.raises(InputError, match="not normalised"):
        model.embed(tensors[0] - 0.5)

    by_folder, by_dataset = (model.predict(pixels, data) for data in (images / "val", files))
    np.testing.assert_array_equal(by_folder.probabilities, by_dataset.probabilities)
    assert by_dataset.paths[1] == "1" and by_dataset.classes.tolist() == files.classes


def test_embedding_loads_neither_lightning_nor_solo_learn(run, images, tmp_path):
    guess_solo.load(run).fit()  # Fitting the classifier may take what it likes.
    command = ["predict", run, images, "--out", tmp_path / "out.csv"]
    loaded = python("-X", "importtime", "-m", "guess_solo", *command).stderr
    heavy = {"hydra", "matplotlib", "pytorch_lightning", "sklearn", "solo", "timm", "wandb"}
    assert not heavy & {line.split("|")[-1].strip() for line in loaded.splitlines()}


def test_predictions_name_the_class_and_put_the_doubtful_first(run, images, tmp_path):
    folder = shutil.copytree(images / "val", tmp_path / "new")
    Image.new("RGB", (40, 30), (100, 100, 100)).save(folder / "grey.jpg")
    first, *rest = predicted(run, folder, tmp_path / "out.csv")
    assert first["path"] == str(folder / "grey.jpg") and len(rest) == 18
    for row in rest:
        assert row["vote"] == row["block_2"] == row["path"].split("/")[-2]
        assert float(row["agreement"]) == 1 and float(row["entropy"]) < float(first["entropy"])

    result = guess_solo.load(run).predict(folder)
    assert result.classes.tolist() == ["blue", "green", "red"]
    shares = (result.block_votes == result.vote[:, None]).mean(axis=1)
    entropies = [-sum(p * math.log(p) for p in row) for row in result.probabilities]
    np.testing.assert_allclose([result.agreement, result.entropy], [shares, entropies], atol=1e-5)


def test_a_run_without_labels_is_used_with_a_few(tiny, images, tmp_path, capsys):
    flat = [f"data.train_path={images / 'train/red'}", "data.val_path=null"]
    run = train("guess_cpu", *tiny, *flat).path
    assert command("predict", run, images, "--out", tmp_path / "out.csv") == 2
    assert "--data FOLDER_OR_CSV" in capsys.readouterr().err

    write_images(tmp_path / "other", per_class=5, size=(30, 30))
    assert command("evaluate", run, "--data", tmp_path / "other") == 0
    report = json.loads((run / "evaluation-other.json").read_text())
    assert (report["data"]["val_images"], report["knn"]["vote"]) == (3, 100)
    assert 0 < report["linear"]["calibration_error"]["vote"] < 100
    assert guess_solo.load(run).evaluate(tmp_path / "other") == report


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("embed {run} missing --out a.npz", "no folder or file"),
        ("embed {run} {run} --out a.npz", "no images in"),
        ("embed {run} list.csv --out a.npz", "Cannot read the image"),
        ("embed {run} {images} --out .", "is a folder"),
        ("embed {run} {images} --out list.csv/a.npz", "not a writable folder"),
        ("embed {run} {images} --out a.npz ensemble.size=4", "block-3 is not finished"),
        ("embed {run} {images} --out a.npz data.unreadble=error", "mean data.unreadable?"),
        ("predict {run} list.csv --out list.csv", "is an input"),
        ("evaluate {run} --data list.csv --out list.csv", "is an input"),
        ("export {run} --format onyx --out a.pt", "Did you mean onnx?"),
        ("export {run} --format timm --out a.pt", "timm has no narrow"),
        ("export {run} --format onnx --block 3 --out a.pt", "the last is 2"),
        ("report {run} --block 3", "no checkpoint"),
    ],
)
def test_refusals(run, images, tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "list.csv").write_text("path\ngone.png\n")
    assert command(*(part.format(run=run, images=images) for part in arguments.split())) == 2
    [line] = capsys.readouterr().err.splitlines()
    assert message in line and not list(tmp_path.glob("a.*"))
