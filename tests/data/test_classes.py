"""What becomes a class, and what is refused because it may not be one."""

import shutil

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import ConcatDataset, Subset
from torchvision.datasets import ImageFolder

import guess_solo
from guess_solo.cli import main
from guess_solo.data import Source
from guess_solo.data.sources.given import data_of
from guess_solo.data.splits import labelled_only, load_splits
from guess_solo.errors import InputError
from guess_solo.spreadsheet import to_csv
from tests.helpers import COLOURS, train, write_images

TREES = ["Forest"] * 4 + ["SeaLake"] * 4


def as_table(folder, labels):
    rows = [(f"{index}.png", label) for index, label in enumerate(labels)]
    (folder / "labels.csv").write_text(to_csv([("path", "label"), *rows]), encoding="utf-8")
    return folder / "labels.csv"


def as_folders(folder, labels):
    for index, label in enumerate(labels):
        (folder / label).mkdir(exist_ok=True)
        (folder / label / f"{index}.png").touch()
    return folder


def counts(images, literal=False):
    data = data_of(images, overrides=[f"data.literal={literal}"])
    return labelled_only(load_splits(data)[0], data).class_counts()


@pytest.mark.parametrize("write", [as_table, as_folders])
@pytest.mark.parametrize(
    "name", ["_unlabeled", "__Unlabelled__", "not labeled", "no_label", "-1", "-1.0"]
)
def test_ways_to_say_no_label(tmp_path, write, name):
    assert counts(write(tmp_path, [*TREES, name])) == {"Forest": 4, "SeaLake": 4}


def test_minus_one_is_no_label_beside_numbered_classes(tmp_path):
    assert list(counts(as_table(tmp_path, ["0", "1", "2", "-1"]))) == ["0", "1", "2"]


@pytest.mark.parametrize("write", [as_table, as_folders])
@pytest.mark.parametrize(
    ("labels", "message"),
    [
        *(
            ([*TREES, name], "is .* the class")
            for name in ("Sea Lake", "sea_lake", "Sea-Lake", "Forest.", "Forêst", "'Forest'")
        ),
        *(([*TREES, name], "the class Forest") for name in ("Forrest", "Forests", "Forset")),
        *(([*TREES, name], "a class") for name in ("unsorted", "TODO", "??", "-999", "N.A.")),
        (["-1", "1"], "is -1 a class"),
        (["-1", "0", "1"], "is -1 a class"),
        *(
            (["mould", "blight", "leaf rust", name], "more than one class")
            for name in ("mould blight", "blight_mould", "mould and blight", "leaf rust mould")
        ),
        (["rust|miner", "rust|phoma"], "Put a semicolon"),
        (["rust;miner", "Rust;phoma"], "Spell the two alike"),
        (["14.7", "15.2"] * 5, "measurement"),
        (["14,7", "15"], "measurement"),
        (["3.5 grams", "4.25 grams"], "measurement"),
        (["$14.70", "1,234.5", "1e-3"], "measurement"),
        ([str(n * n) for n in range(3, 15)], "measurement"),
    ],
)
def test_what_may_be_no_class_is_refused_unless_it_is_meant(tmp_path, write, labels, message):
    with pytest.raises(InputError, match=rf"{message}.*data\.literal=true"):
        counts(place := write(tmp_path, labels))
    assert sorted(counts(place, literal=True)) == sorted(set(labels))


@pytest.mark.parametrize(
    "labels",
    [
        ["A", "A+", "A-", "AB+", "B"],
        ["C", "C++", "C#"],
        ["1", "2", "12", "1-2"],
        ["-2", "-1", "0", "1"],
        [str(n) for n in range(30)],
        ["2023", "2024"],
        ["1.1 forest", "1.2 water", "3.5mm", "n", "ñ"],
        ["cat", "cat", "cat", "car", "cart"],
        ["glass", "glasses"] * 3,
        ["horse", "horse", "horse", "house"],
        ["turn_left", "turn_right", "left", "digit_1", "digit_11"],
        ["Orange", "Orange-Bell-Pepper", "Red-Bell-Pepper"],
        ["か", "が", "unknown", "other"],
    ],
)
def test_classes_that_only_look_odd_stay(tmp_path, labels):
    assert sorted(counts(as_table(tmp_path, labels))) == sorted(set(labels))


def test_labels_from_two_tables_or_from_python_are_checked_too(tmp_path):
    (tmp_path / "more.csv").write_text("path,label\nx.png,Sea Lake\n")
    with pytest.raises(InputError, match=r"csv, line \d: is Sea ?Lake the class Sea ?Lake"):
        counts([as_table(tmp_path, TREES), tmp_path / "more.csv"])
    with pytest.raises(InputError, match=r"14\.7 are measurements"):
        counts([(Image.new("RGB", (4, 4)), value) for value in (14.7, 15.0, 16.0)])


def test_literal_names_leave_the_splits_apart(tmp_path):
    for split in ("train", "test"):
        (tmp_path / split).mkdir()
        as_folders(tmp_path / split, ["0.5", "1.5", "none"])
    assert counts(tmp_path, literal=True) == {"0.5": 1, "1.5": 1, "none": 1}
    assert data_of(tmp_path, overrides=["data.literal=true"]).val_path == str(tmp_path / "test")


def from_python(_, labels):
    return [(Image.new("RGB", (4, 4)), label) for label in labels]


def as_frame(folder, labels):
    return pd.DataFrame({"path": [f"{k}.png" for k in range(len(labels))], "label": labels})


def as_source(_, labels):
    members = {"__len__": lambda _: len(labels), "label": lambda _, index: labels[index]}
    return type("Own", (Source,), members | {"image": lambda *_: None})()


def as_texts(write):
    return lambda folder, labels: write(folder, list(map(str, labels)))


@pytest.mark.parametrize(
    "write", [as_table, as_texts(as_folders), from_python, as_frame, as_source]
)
@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        ([-1, 0, 1], None),
        ([-2, -1, 0, 1, 2], ["-1", "-2", "0", "1", "2"]),
        ([-1, 0, 1, 2], ["0", "1", "2"]),
        (["unlabelled", "cat", "dog"], ["cat", "dog"]),
        (["none", "mild", "severe"], ["mild", "none", "severe"]),
        (["None", "cat", "dog"], None),
        (["path", "road"], ["path", "road"]),
    ],
)
def test_a_label_means_the_same_wherever_it_comes_from(tmp_path, write, labels, classes):
    images = write(tmp_path, labels)
    if classes:
        assert list(counts(images)) == classes
    else:
        with pytest.raises(InputError, match=r"a class.*data\.literal=true"):
            counts(images)
        assert len(counts(images, literal=True)) == len(labels)


def test_an_image_folder_is_not_decoded_for_its_labels(images):
    folder = ImageFolder(images / "val", loader=lambda path: 1 / 0)
    expected = {"0": 6, "1": 6, "2": 6}
    for data_set, classes in [
        (folder, dict.fromkeys(COLOURS, 6)),
        (Subset(folder, range(4, 10)), {"0": 2, "1": 4}),
        (ConcatDataset([Subset(folder, range(9)), Subset(folder, range(9, 18))]), expected),
    ]:
        assert load_splits(data_of(data_set, 3))[0].class_counts() == classes


@pytest.fixture
def years(networks, tmp_path, monkeypatch):
    """A run that was adapted without labels, on photos/2023 and photos/2024."""
    monkeypatch.chdir(tmp_path)
    for year in (2023, 2024):
        write_images(tmp_path / f"photos/{year}", per_class=3, seed=year)
    keys = ["evaluation.probe_epochs=1"]
    guess_solo.adapt(
        "photos", "run", backbone=networks["teacher"], size=32, minutes=0, overrides=keys
    )


@pytest.mark.usefixtures("years")
def test_folders_are_no_classes_until_the_user_says_so(capsys):
    for command in (
        "predict run photos --out out.csv",
        "evaluate run",
        "export run --format onnx-classifier --out out.onnx",
        "transfer run --task classification",
    ):
        assert main(command.split()) == 2 and "not given as classes" in capsys.readouterr().err
    assert main(["predict", "run", "photos", "--data=photos/2023", "--out=out.csv"]) == 0
    assert "blue (3), green (3), red (3)" in capsys.readouterr().err
    model = guess_solo.load("run")
    assert list(model.evaluate()["verdict"]["classes"]) == ["blue", "green", "red"]
    assert model.predict("photos", "photos").classes.tolist() == ["2023", "2024"]


@pytest.fixture
def photos(images, tmp_path):
    return shutil.copytree(images / "train", tmp_path / "photos")


def test_a_path_in_another_case_finds_its_file(run, photos, tmp_path):
    rows = [(f"photos/blue/{k}.png", "blue") for k in range(4)]
    rows += [(f"photos/RED/{k}.PNG", "red") for k in range(4)]
    (tmp_path / "labels.csv").write_text(to_csv([("path", "label"), *rows]))
    assert set(guess_solo.load(run).predict(photos / "red", tmp_path / "labels.csv").vote) == {
        "red"
    }


@pytest.mark.parametrize("harm", [lambda file: file.unlink(), lambda file: file.write_text("junk")])
def test_a_class_without_a_readable_image_is_refused(run, photos, networks, tmp_path, capsys, harm):
    rows = [(str(file), file.parent.name) for file in photos.glob("*/*")]
    (labels := tmp_path / "labels.csv").write_text(to_csv([("path", "label"), *rows]))
    for file in photos.glob("red/*"):
        harm(file)
    adapt = f"--backbone={networks['teacher']} --size=32 --minutes=0 --out={tmp_path}/new"
    for command in (
        f"predict {run} {photos} --out={tmp_path}/out.csv",
        f"evaluate {run}",
        f"evaluate {run} --shots=1",
        f"transfer {run} --task=classification",
        f"adapt {photos} {adapt}",
    ):
        assert main([*command.split(), f"--data={labels}"]) == 2
        assert "No image of the class red can be read" in capsys.readouterr().err
    assert not (run / "classifier.pt").exists() and not (tmp_path / "new").exists()


def test_a_held_out_class_without_one_is_too(tiny, images, tmp_path):
    run, val = train("barlow_twins_cpu", *tiny), shutil.copytree(images / "val", tmp_path / "val")
    for file in val.glob("red/*"):
        file.write_text("junk")
    with pytest.raises(InputError, match="No image of the class red can be read"):
        guess_solo.load(run.path, [f"data.val_path={val}"]).evaluate()


@pytest.mark.parametrize("form", [list, np.array, torch.tensor])
@pytest.mark.parametrize("count", [2, 5])
def test_images_and_labels_may_come_as_two_lists(form, count):
    images, labels = np.zeros((count, 6, 6, 3), np.uint8), [k > 0 for k in range(count)]
    expected = {"0": 1, "1": count - 1}
    assert counts((images, form(labels))) == expected
    assert counts((list(map(Image.fromarray, images)), form(labels))) == expected
    assert counts(list(zip(images, form(labels), strict=True))) == expected
    with pytest.raises(InputError, match=f"{count} images and {count - 1} labels"):
        counts((images, form(labels[1:])))


def test_paths_and_their_names_may_come_as_two_lists(images):
    paths = sorted(images.glob("val/*/0.png"))
    assert counts((paths, [path.parent.name for path in paths])) == dict.fromkeys(COLOURS, 1)
