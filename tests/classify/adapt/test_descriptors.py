"""What `adapt` makes by default."""

import contextlib
import json
import shutil
import sqlite3
import tarfile

import numpy as np
import onnxruntime
import pytest
import scipy.linalg
import timm
import torch
from PIL import Image

import guess_solo
from guess_solo.cli import main
from guess_solo.models import descriptors
from guess_solo.models.descriptors import Described
from guess_solo.models.grids import Grids, with_grids
from guess_solo.models.projection import WIDTH, Projection, step_of
from tests.classify.adapt.test_adapt import CPU, command, share_right, timms_features
from tests.helpers import results
from tests.pretrained import write_digits, write_network


@pytest.fixture(scope="module")
def described(networks, digits, tmp_path_factory):
    out = tmp_path_factory.mktemp("described") / "run"
    keys = [*CPU, "evaluation.probe_epochs=1"]
    guess_solo.adapt(digits, out, digits, backbone=networks["teacher"], size=64, overrides=keys)
    return out


def assert_rounded_alike(first, second):
    """A value that lies halfway between two levels of a byte may go to either."""
    steps = abs(first - second) / step_of(torch.from_numpy(first)).numpy()
    assert steps.max() < 1.1 and (steps > 0.1).mean() < 0.005


def test_the_root_is_scipys():
    patches = torch.randn(200, 16, generator=torch.Generator().manual_seed(0)) * torch.arange(4, 20)
    ours = descriptors._root((moment := patches.T @ patches)[None], torch.eye(16))[0]
    np.testing.assert_allclose(ours, scipy.linalg.sqrtm(moment.numpy()), atol=0.01 * ours.max())


def grids_with(patches):
    """N x 8 x 12 x 12 `patches` in noise, of which the network's own features show nothing."""
    generator = torch.Generator().manual_seed(0)
    middle = patches + torch.randn(patches.shape, generator=generator)
    return Grids(torch.randn(len(patches), 4, generator=generator), middle, middle)


def separations(patches):
    """For each group, the distance between the even and the odd images' means."""
    (network := torch.nn.Identity()).num_features = 4
    fitted = Described.fitted(network, grids := grids_with(patches))
    features = fitted.describe(grids)
    gaps = (features[::2].mean(dim=0) - features[1::2].mean(dim=0)).split(fitted.groups)
    return dict(zip(("own", "centre", "odd", "pairs", "last"), map(torch.norm, gaps), strict=True))


def test_one_odd_patch_anywhere_shows_in_its_descriptor():
    patches, places = torch.zeros(200, 8, 144), np.random.default_rng(0).integers(144, size=200)
    patches[range(200), [0, 1] * 100, places] = 7
    found = separations(patches.view(200, 8, 12, 12))
    assert found["odd"] > 2 * max(found[name] for name in ("own", "centre", "pairs", "last"))


def test_a_mirror_image_shows_in_the_pairs_alone():
    patches = torch.zeros(200, 8, 12, 12)
    patches[:, 0, 3:9, 4:6] = patches[:, 1, 3:9, 6:8] = 3
    patches[1::2] = patches[1::2].flip(3)
    found = separations(patches)
    assert found["pairs"] > 3 * max(found[name] for name in ("own", "centre", "odd", "last"))


def test_embed_and_the_backbone_give_the_same_five_groups(described, networks, digits):
    model = guess_solo.load(described)
    found, [network] = model.embed(digits / "train"), model.backbones
    inputs = torch.stack([model.preprocess(Image.open(path)) for path in found.paths[::20]])
    alone = torch.cat([network(image) for image in inputs.split(1)]).detach()
    assert_rounded_alike(found.embeddings[::20], alone.numpy())

    groups = torch.from_numpy(found.embeddings).split(network.groups, dim=1)
    lengths = [float(group.square().sum(dim=1).mean()) for group in groups]
    assert lengths == pytest.approx([0.2] * 5, abs=1e-3)
    theirs = timms_features(networks["teacher"], 64, found.paths)
    assert torch.cosine_similarity(groups[0], theirs - theirs.mean(dim=0)).min() > 0.995


def test_an_image_takes_a_byte_a_feature_and_comes_back_as_it_was(described, digits, tmp_path):
    run, images = shutil.copytree(described, tmp_path / "run"), digits / "train"
    (run / "features.sqlite").unlink()
    fresh, stored = (guess_solo.load(run).embed(images).embeddings for _ in range(2))
    np.testing.assert_array_equal(fresh, stored)
    with contextlib.closing(sqlite3.connect(run / "features.sqlite")) as store:
        [[longest]] = store.execute("SELECT max(length(value)) FROM entries")
    assert longest == fresh.shape[1] + 4 < 2400


def test_earlier_classifiers_keep_only_the_features_that_the_new_one_lacks(
    described, digits, tmp_path
):
    run = shutil.copytree(described, tmp_path / "run")
    before = guess_solo.load(run).predict(digits / "val").probabilities
    size = (run / "classifier.pt").stat().st_size
    guess_solo.load(run).fit(write_digits(tmp_path / "more", range(210)))
    [earlier] = (run / "earlier-classifiers").iterdir()
    assert earlier.stat().st_size < size - 200 * 2000

    earlier.replace(run / "classifier.pt")
    (run / "features.sqlite").unlink()
    after = guess_solo.load(run).predict(digits / "val").probabilities
    np.testing.assert_allclose(after, before, atol=2e-3)


def test_a_projection_keeps_what_its_sample_shows_and_some_of_the_rest():
    generator = torch.Generator().manual_seed(0)
    axes = torch.linalg.qr(torch.randn(2000, 60, generator=generator)).Q.T
    usual, unseen = torch.randn(300, 50, generator=generator) @ axes[:50], axes[50:]
    (projection := Projection((3, 2000))).fit(torch.nn.functional.pad(usual, (3, 0)))
    short, other = (projection(torch.nn.functional.pad(x, (3, 0))) for x in (usual, unseen))
    assert short.shape == (300, 3 + WIDTH)
    torch.testing.assert_close(short @ short.T, usual @ usual.T, atol=1e-2, rtol=0)
    assert other.norm(dim=1).min() > 0.5


def test_the_verdict_is_against_the_plain_network(described, networks, digits, tmp_path):
    verdict = guess_solo.load(described).evaluate(digits)["verdict"]
    plain = guess_solo.adapt(digits, tmp_path, backbone=networks["teacher"], size=64, minutes=0)
    assert verdict["start"]["value"] == pytest.approx(
        100 * share_right(plain, digits / "val"), abs=1
    )
    ours = 100 * share_right(guess_solo.load(described), digits / "val")
    assert verdict["run"]["value"] == pytest.approx(ours) and verdict["answer"] == "better"


def test_the_exports(described, digits, tmp_path):
    model, paths = guess_solo.load(described), sorted(digits.glob("val/*/*"))[::12]
    expected, pictures = model.predict(paths), [Image.open(p).convert("RGB") for p in paths]
    session = onnxruntime.InferenceSession(model.export("onnx", tmp_path / "a.onnx")[0])
    inputs = {"images": np.stack([model.preprocess(picture) for picture in pictures])}
    features, probabilities = session.run(["features", "probabilities"], inputs)
    assert_rounded_alike(features, model.embed(paths).embeddings)
    np.testing.assert_allclose(probabilities, expected.probabilities, atol=2e-3)

    session = onnxruntime.InferenceSession(model.export("onnx-classifier", tmp_path / "b.onnx")[0])
    labels = [session.run(None, {"pixels": np.asarray(picture)})[0][0] for picture in pictures]
    assert labels == expected.vote.tolist()
    assert "cls_token" in torch.load(model.export("timm", tmp_path / "plain.pt")[0])


def test_fine_tuning_is_judged_against_the_descriptors(described, digits, tmp_path):
    words = ["transfer", str(described), "--task=classification", f"--data={digits}", *CPU]
    assert main([*words, f"--out={tmp_path}", "max_steps=1", "evaluation.probe_epochs=1"]) == 0
    start = json.loads((tmp_path / "evaluation.json").read_text())["verdict"]["start"]["value"]
    assert start == pytest.approx(100 * share_right(guess_solo.load(described), digits / "val"))


@pytest.mark.parametrize("name", ["test_resnet", "test_convnext", "test_efficientnet", "resnet18"])
def test_convolutional_networks(name, digits, tmp_path):
    network, few = write_network(tmp_path, name), write_digits(tmp_path / "few", range(60))
    model = guess_solo.adapt(few, tmp_path / "run", backbone=network, size=64)
    model.predict(few, few, tmp_path / "maps")
    assert len(model.backbones[0].groups) == 5 and share_right(model, digits / "val") > 0.6


@pytest.mark.parametrize("name", ["hiera_tiny_224", "swin_tiny_patch4_window7_224", "levit_128s"])
@torch.no_grad()
def test_other_families_give_their_patches_in_the_same_pass(name):
    network, images = timm.create_model(name, num_classes=0).eval(), torch.rand(1, 3, 224, 224)
    features, middle, last = with_grids(network, images)
    torch.testing.assert_close(features, network(images))
    assert middle.shape[2] == middle.shape[3] > last.shape[2] == last.shape[3]


@pytest.mark.parametrize("count", [1, 3])
def test_images_that_are_all_alike_give_usable_features(networks, digits, tmp_path, count):
    blank = [Image.new("RGB", (9, 9), "grey")] * count
    model = guess_solo.adapt(blank, tmp_path, backbone=networks["teacher"], size=32)
    model.predict(blank, digits / "train")
    assert share_right(model, digits / "val") > 0.4


def test_minutes_and_blocks_are_not_needed(described, networks, digits, tmp_path):
    run = shutil.copytree(described, tmp_path / "run")
    words = command(networks, digits, run, "--size=64")
    assert main([*words, "--minutes=10", "ensemble.size=3"]) == 0 == main(words)
    assert main([*words, "--minutes=0"]) == 2 and len(guess_solo.load(run).backbones) == 1


def test_the_experiment_scores_each_row_once(networks, tmp_path, monkeypatch):
    for name in ("first", "second"):
        write_digits(tmp_path / name / "train", range(100))
        write_digits(tmp_path / name / "test", range(200, 260))
    for folder in tmp_path.glob("*/*/digit [0-24-7]"):
        shutil.rmtree(folder)
    shutil.make_archive(tmp_path / "second", "xztar", tmp_path, "second")
    shutil.rmtree(tmp_path / "second")
    monkeypatch.setattr(
        "guess_solo.classify.adapt.options.whole_size", lambda _, size, **__: min(size, 48)
    )
    monkeypatch.setattr("guess_solo.classify.suite.draws.Budget.draws", 2)
    monkeypatch.setattr("guess_solo.classify.suite.draws.Regression.variants", lambda r: [r])
    words = ["reproduce", "adapt", f"--data-root={tmp_path}", f"--out={tmp_path / 'out'}"]
    assert main(words) == 2
    words += ["--datasets=first,second", f"backbone={networks['teacher']}", "sizes=[32,48]"]
    assert main([*words, "--dry-run"]) == 0 and not (tmp_path / "out/table.md").exists()
    assert main([*words, "good.first=digit 3"]) == 0

    rows, table = results(tmp_path / "out"), (tmp_path / "out/table.md").read_text()
    assert len(rows) == 2 * 2 * 7 * 2 + 2 * 5 and "Worst difference" in table and "AUROC" in table

    def mean(row, labels):
        return np.mean(
            [float(r["balanced"]) for r in rows if (r["row"], r["labels"]) == (row, labels)]
        )

    assert f"{mean('frozen', '1'):.1f} → {mean('adapt', '1'):.1f}" in table
    assert all(mean(row, "1 at random") + 5 < mean(row, "all") for row in ("frozen", "adapt"))
    monkeypatch.setattr("guess_solo.classify.suite.rows.Bench.run", None)
    assert main([*words, "good.first=digit 3"]) == 0 and results(tmp_path / "out") == rows


def test_the_experiment_unpacks_nothing_outside_its_folder(tmp_path, capsys):
    with tarfile.open(tmp_path / "set.tar.xz", "w:xz") as archive:
        archive.addfile(tarfile.TarInfo("../../stray.png"))
    words = ["reproduce", "adapt", f"--data-root={tmp_path}", f"--out={tmp_path / 'out'}"]
    assert main([*words, "--datasets=set"]) == 2 and "lies outside" in capsys.readouterr().err
    assert not list(tmp_path.rglob("stray.png"))


@pytest.mark.slow
def test_adapting_helps(tmp_path):
    """With the defaults from the Hub, at five labels a class, against the frozen network."""
    images, scores = write_digits(tmp_path / "digits", range(50, 350)), []
    labels = write_digits(tmp_path / "labels", range(50))
    for minutes in (0, None):
        model = guess_solo.adapt(images, tmp_path / str(minutes), labels, minutes=minutes, size=224)
        scores.append(share_right(model, images))
    print(scores)
    assert scores[1] > scores[0] + 0.05
