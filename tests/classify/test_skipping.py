"""Images that cannot be read are counted, and those that are excluded get no answer."""

import csv
import shutil
from pathlib import Path

import numpy as np
import pytest
import tifffile

import guess_solo
from guess_solo.cli import main
from guess_solo.errors import InputError
from guess_solo.features import encoder


@pytest.fixture
def project(run, images, tmp_path, monkeypatch):
    shutil.copytree(images / "train", tmp_path / "photos")
    run.rename(tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    return guess_solo.load("run").fit("photos")


def read(path):
    with Path(path).open(newline="") as file:
        return list(csv.DictReader(file))


def test_a_drive_that_vanishes_replaces_nothing(project, monkeypatch, capsys):
    command = ["predict", "run", "photos", "--out=out.csv"]
    assert main(command) == 0
    complete, digests = Path("out.csv").read_bytes(), encoder.file_digests

    def vanishing(paths, store):
        if "/red/" in paths[0]:
            shutil.rmtree("photos/red", ignore_errors=True)
        return digests(paths, store)

    monkeypatch.setattr(encoder, "IMAGES_A_PART", 8)
    monkeypatch.setattr(encoder, "file_digests", vanishing)
    assert main(command) == 2 and "16 of the 48 images" in capsys.readouterr().err
    assert Path("out.csv").read_bytes() == complete


@pytest.mark.parametrize(
    "command",
    [
        "predict run photos --out=out --data=../val --sort-into=sorted",
        "embed run photos --out=out",
        "review run photos --out=out",
        "evaluate run --data=photos --out=out",
        "fit run photos",
    ],
)
def test_over_a_tenth_fails_unless_it_is_allowed(project, images, capsys, command):
    words = command.replace("../val", str(images / "val")).split()
    before = Path("run/classifier.pt").read_bytes()
    for number in range(8):
        Path(f"photos/{('red', 'blue')[number % 2]}/{number}.png").write_text(f"junk {number}")
    assert main(words) == 2 and "data.unreadable=skip" in capsys.readouterr().err
    assert not Path("out").exists() and not Path("sorted").exists()
    assert Path("run/classifier.pt").read_bytes() == before
    assert main([*words, "data.unreadable=skip"]) == 0 and "Skipped" in capsys.readouterr().err


def test_a_few_are_counted_across_all_parts(project, monkeypatch, caplog):
    monkeypatch.setattr(encoder, "IMAGES_A_PART", 2)
    for name in ("blue/0.png", "blue/1.png", "red/5.png"):
        Path("photos", name).write_text("junk")
    assert len(project.predict("photos").skipped) == 3
    assert "Skipped 3 unreadable of 48 images" in caplog.text


def test_allowing_it_once_does_not_allow_it_for_good(project, networks):
    shutil.copytree("photos/red", "photos/more")
    for file in Path("photos/more").iterdir():
        file.write_text("junk")
    chosen = {"backbone": networks["teacher"], "size": 32, "minutes": 0}
    with pytest.raises(InputError, match="16 of the 64 images"):
        guess_solo.adapt("photos", "new", **chosen)
    guess_solo.adapt("photos", "new", **chosen, overrides=["data.unreadable=skip"])
    with pytest.raises(InputError, match="16 of the 64 images"):
        guess_solo.load("new").embed("photos")


@pytest.mark.parametrize(
    "options",
    [
        {"photometric": "minisblack"},
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"ome": True},
        {"imagej": True},
    ],
)
def test_stacks_of_several_depths_are_projected(networks, tmp_path, options):
    rng = np.random.default_rng(0)
    (tmp_path / "stacks").mkdir()
    for number in range(20):
        stack = rng.integers(4000, size=(5 + number % 4, 20, 24), dtype=np.uint16)
        metadata = {"metadata": {"axes": "ZYX"}} if "ome" in options else {}
        tifffile.imwrite(tmp_path / f"stacks/{number:02}.tif", stack, **options, **metadata)
    tifffile.imwrite(tmp_path / "flat.tif", stack.max(axis=0))
    chosen = {"backbone": networks["teacher"], "size": 32, "minutes": 0}
    model = guess_solo.adapt(tmp_path / "stacks", tmp_path / "run", **chosen)
    found = model.embed([tmp_path / "stacks", tmp_path / "flat.tif"])
    assert len(found.paths) == 21
    np.testing.assert_allclose(found.embeddings[19], found.embeddings[20], atol=1e-5)


@pytest.mark.parametrize("way", ["stored", "--data", "images", "moved"])
def test_excluded_images_are_neither_answered_nor_offered_nor_kept(project, tmp_path, way):
    shutil.copy("photos/red/9.png", "photos/red/00 copy.png")
    rows = [f"photos/{name}/{k}.png,{name}," for name in ("red", "blue") for k in range(3)]
    rows += ["photos/red/00 copy.png,,true", "photos/green/1.png,green,yes"]
    rows += [f"photos/red/{k}.png,," for k in range(3, 16)]
    Path("labels.csv").write_text("\n".join(["path,label,excluded", *rows]))
    images, more = "labels.csv" if way == "images" else "photos", []
    if way == "--data":
        more = ["--data=labels.csv"]
    elif way != "images":
        project.fit("labels.csv")
    if way == "moved":
        Path("new").mkdir()
        for name in ("run", "photos"):
            shutil.move(name, "new")
        images = "new/photos"
    run = "new/run" if way == "moved" else "run"

    assert main(["review", run, images, "--out=review", "--budget=99", *more]) == 0
    assert main(["predict", run, images, "--out=out.csv", "--sort-into=sorted", *more]) == 0
    lists = [*Path("review").glob("*.csv"), "out.csv"]
    paths = [row["path"] for table in lists for row in read(table)]
    paths += [str(link.resolve()) for link in Path("sorted").glob("*/*")]
    assert not [path for path in paths if path.endswith(("00 copy.png", "green/1.png"))]
    assert any(row["path"].endswith("red/9.png") for row in read("out.csv"))
