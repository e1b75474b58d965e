"""Subjects that are pasted at known places: their heat maps, and their strangeness."""

import csv
import shutil

import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image

import guess_solo
from guess_solo.classify.heads.anomalies import MAP_SIDE
from guess_solo.classify.heads.evidence import HeatMaps
from guess_solo.classify.heads.head import Head
from guess_solo.classify.maps import map_files
from guess_solo.cli import main
from guess_solo.errors import InputError
from guess_solo.models.small import TexturedNet
from tests.helpers import COLOURS, in_chromium, shrunk, train

WIDTH, HEIGHT, SIDE = 192, 96, 16


def paste(folder, colour, count, seed):
    """On noise, a square of that colour or none. The name gives its centre."""
    rng = np.random.default_rng(seed)
    folder.mkdir(parents=True)
    for number in range(count):
        pixels = rng.integers(110, 140, (HEIGHT, WIDTH, 3), dtype=np.uint8)
        top, left = rng.integers([HEIGHT - SIDE, WIDTH - SIDE])
        if colour:
            pixels[top : top + SIDE, left : left + SIDE] = COLOURS[colour]
        Image.fromarray(pixels).save(folder / f"{number}_{top + SIDE // 2}_{left + SIDE // 2}.png")


def miss(heat, path):
    """From the map's peak to the subject, in sides of the image."""
    _, y, x = path.rpartition("/")[2].removesuffix(".png").split("_")
    peak = (np.array(np.unravel_index(heat.argmax(), heat.shape)) + 0.5) / heat.shape
    return np.abs(peak - [int(y) / HEIGHT, int(x) / WIDTH]).max()


def drawn_heat(map_file, path):
    drawn = Image.open(map_file)
    plain = Image.open(path).resize(drawn.size, Image.Resampling.BICUBIC)
    return np.asarray(drawn, float) @ [1, -1, 0] - 0.3 * (np.asarray(plain, float) @ [1, -1, 0])


@pytest.fixture(scope="module")
def squares(tmp_path_factory):
    root = tmp_path_factory.mktemp("squares")
    for seed, colour in enumerate(COLOURS):
        paste(root / "train" / colour, colour, 16, seed)
        paste(root / "val" / colour, colour, 4, 9 + seed)
    return root


@pytest.mark.parametrize("network", ["teacher", "student"])
def test_the_map_peaks_on_the_subject(networks, squares, tmp_path, network):
    chosen = {"backbone": networks[network], "size": 192}
    model = guess_solo.adapt(squares / "train", tmp_path / "run", **chosen)
    result = model.predict(squares / "val", squares / "train", tmp_path / "maps")
    misses = [
        miss(drawn_heat(*pair), pair[1]) for pair in zip(result.maps, result.paths, strict=True)
    ]
    assert np.mean(np.less(misses, 0.17)) > 0.9
    assert Image.open(result.maps[0]).size == (224, 112) and "/maps/blue/" in result.maps[0]


@pytest.mark.parametrize("network", ["teacher", "student", None])
def test_runs_without_descriptors_have_maps_too(networks, squares, tmp_path, network):
    """Beside blank images. Among other colours, a weak network may know red by what it lacks."""
    shutil.copytree(squares / "train/red", tmp_path / "labels/red")
    paste(tmp_path / "labels/blank", None, 16, 5)
    if network:
        chosen = {"backbone": networks[network], "size": 192, "minutes": 0}
        model = guess_solo.adapt(tmp_path / "labels", tmp_path / "run", **chosen)
    else:
        keys = ["augmentations.0.crop_size=64", "ensemble.size=2", "data.framing=whole"]
        model = guess_solo.load(train("barlow_twins_cpu", *shrunk(squares, tmp_path), *keys).path)
    result = model.predict(squares / "val/red", tmp_path / "labels", tmp_path / "maps")
    assert max(map(miss, map(drawn_heat, result.maps, result.paths), result.paths)) < 0.17


def test_maps_have_names_of_their_own_inside_their_folder(run, images, tmp_path):
    names = [
        "/a/x.jpg",
        "/a/X.png",
        "/a/../../x.jpg",
        "/a/b/" + 300 * "é" + ".jpg",
        "/a/..",
        "/a/x.jpg",
    ]
    files = map_files(tmp_path / "maps", names, [])
    assert len({str(file).lower() for file in files.values()}) == 5
    assert all(file.resolve().is_relative_to(tmp_path / "maps") for file in files.values())

    photos, out = (
        shutil.copytree(images / "val", tmp_path / "photos"),
        f"--out={tmp_path / 'out.csv'}",
    )
    assert main(["predict", str(run), str(photos), out, f"--maps={photos / 'maps'}"]) == 2
    words = ["predict", str(run), str(photos), out, f"--maps={tmp_path / 'maps'}"]
    assert main(words) == 0 == main(words)
    (mine := tmp_path / "maps/red/0.png").write_text("my own")
    assert main(words) == 2 and mine.read_text() == "my own"


@pytest.fixture(scope="module")
def inspected(networks, tmp_path_factory):
    """MVTec's layout, adapted without `--data`."""
    root = tmp_path_factory.mktemp("inspected")
    paste(root / "parts/train/good", None, 8, 0)
    for seed, (name, colour) in enumerate({"good": None, "rust": "red", "moss": "green"}.items()):
        paste(root / "parts/test" / name, colour, 5, 1 + seed)
    paste(root / "parts/ground_truth/rust", "blue", 2, 0)
    guess_solo.adapt(root / "parts", root / "run", backbone=networks["teacher"], size=192)
    return root


def test_adapt_suggests_ranking_the_held_out_images(inspected, networks, capsys):
    flags = [f"--out={inspected / 'run'}", f"--backbone={networks['teacher']}", "--size=192"]
    assert main(["adapt", str(inspected / "parts"), *flags]) == 0
    assert f"predict {inspected / 'run'} {inspected / 'parts/test'} " in capsys.readouterr().err


def test_labels_of_one_class_rank_by_strangeness(inspected, tmp_path):
    words = ["predict", str(inspected / "run"), str(inspected / "parts/test")]
    assert main([*words, f"--out={tmp_path / 'out.csv'}", f"--maps={tmp_path / 'maps'}"]) == 0
    rows = list(csv.DictReader((tmp_path / "out.csv").read_text().splitlines()))
    assert ["/good/" in row["path"] for row in rows] == [False] * 10 + [True] * 5
    assert float(rows[0]["strangeness"]) > float(rows[-1]["strangeness"]) and not rows[0]["vote"]
    assert max(miss(drawn_heat(row["map"], row["path"]), row["path"]) for row in rows[:10]) < 0.15


def test_one_class_is_scored_reported_and_exported(inspected, tmp_path, capsys):
    run = shutil.copytree(inspected / "run", tmp_path / "run")
    model = guess_solo.load(run)
    scores = model.evaluate()["strangeness"]
    assert (scores["auroc"], scores["good_images"], list(scores["classes"])) == (
        100,
        5,
        ["moss", "rust"],
    )
    expected = model.predict(paths := sorted(inspected.glob("parts/test/*/0_*")))
    assert main(["evaluate", str(run), f"--data={inspected / 'parts/test'}"]) == 0
    assert capsys.readouterr().out.startswith("AUROC of strangeness: 100.0%")
    with pytest.raises(InputError, match="some faulty ones"):
        model.evaluate(inspected / "parts/train")

    assert main(["report", str(run)]) == 0
    with in_chromium(run / "report.html") as page:
        assert "/test/good/" not in page.locator(".gallery figure").first.inner_text()
    session = onnxruntime.InferenceSession(model.export("onnx-classifier", tmp_path / "a.onnx")[0])
    found = [session.run(["strangeness"], {"pixels": np.asarray(Image.open(p))}) for p in paths]
    np.testing.assert_allclose(np.ravel(found), expected.strangeness, atol=2e-3)
    assert len(model.review(inspected / "parts/test").to_label) == 15


def test_no_kind_of_fault_is_left_unscored_for_its_format(inspected, networks, tmp_path):
    parts = shutil.copytree(inspected / "parts", tmp_path / "parts")
    (parts / "test/crack").mkdir()
    (parts / "test/crack/0.dcm").touch()
    with pytest.raises(InputError, match="class crack is in a format"):
        guess_solo.load(inspected / "run").evaluate(parts)
    with pytest.raises(InputError, match="class crack is in a format"):
        guess_solo.adapt(parts, tmp_path / "run", parts, backbone=networks["teacher"])
    assert not (tmp_path / "run").exists()


def test_the_good_images_need_not_stay(inspected, networks, tmp_path):
    labels = shutil.copytree(inspected / "parts/train", tmp_path / "labels")
    test, chosen = inspected / "parts/test", {"backbone": networks["teacher"], "size": 64}
    before = guess_solo.adapt(labels, tmp_path / "run", labels, **chosen).predict(test).strangeness
    shutil.rmtree(labels)
    (tmp_path / "run/features.sqlite").unlink()
    np.testing.assert_allclose(guess_solo.load(tmp_path / "run").predict(test).strangeness, before)
    assert guess_solo.load(tmp_path / "run").predict(test, test).vote[0] == "good"


def test_a_map_shows_what_only_the_texture_knows():
    network, image = TexturedNet(4).eval(), torch.zeros(1, 3, 32, 32)
    image[..., 4:10, 20:26] = torch.tensor([2.0, -2, 0])[:, None, None]
    features = network(torch.cat([image, 0 * image])).detach()
    features[:, :80] = 0  # So the head gives the convolutions no weight.
    head = Head("ridge").fit(features[None], torch.eye(2).bool())
    heat = HeatMaps([network], head)(image).view(MAP_SIDE, MAP_SIDE)
    assert miss(heat.numpy(), f"0_{7 * HEIGHT // 32}_{23 * WIDTH // 32}.png") < 0.17
