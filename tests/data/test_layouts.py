"""Splits, archives and several places, as people download and save them."""

import io
import itertools
import json
import shutil
import subprocess
import tarfile
import zipfile

import numpy as np
import pyarrow as pa
import pytest
from pyarrow import parquet

import guess_solo
from guess_solo.cli import main
from guess_solo.data.sources.given import data_of
from guess_solo.data.splits import load_splits
from guess_solo.errors import InputError
from guess_solo.evaluation.splits import labelled_splits
from guess_solo.training.configuring import load_config
from tests.helpers import COLOURS, same, train, weights, write_images


def content(images):
    """Whatever the files are called."""
    rows = zip(images.labels, map(images.picture, range(len(images))), strict=True)
    return sorted((images.classes[label], picture.tobytes()) for label, picture in rows)


def contents(place):
    return [split and content(split) for split in load_splits(data_of(place))]


def own(tiny, place, *more):
    return [*tiny, f"data.train_path={place}", "data.val_path=null", *more]


@pytest.mark.parametrize(
    "names", [("train", "test"), ("Training", "Testing"), ("seg_train", "Valid")]
)
def test_folders_of_splits_are_no_classes(images, tiny, tmp_path, names):
    for old, new in zip(("train", "val"), names, strict=True):
        shutil.copytree(images / old, tmp_path / "set" / new)
    assert contents(tmp_path / "set") == contents(images)
    data = load_config("guess_cpu", own(tiny, tmp_path / "set")).data
    assert (data.train_path, data.val_path) == tuple(f"{tmp_path}/set/{name}" for name in names)


def test_a_train_among_vehicles_is_a_class(images, tmp_path):
    shutil.copytree(images / "val", tmp_path / "set")
    (tmp_path / "set/red").rename(tmp_path / "set/train")
    assert load_splits(data_of(tmp_path / "set"))[0].classes == ["blue", "green", "train"]


def test_a_test_folder_without_labels_is_left_out(images, tmp_path):
    shutil.copytree(images / "train", tmp_path / "train")
    shutil.copytree(images / "val/red", tmp_path / "test")
    assert contents(tmp_path) == [contents(images)[0], None]


def test_copies_across_splits_are_named_and_not_scored(images, tmp_path, caplog):
    root = shutil.copytree(images, tmp_path / "set")
    labelled_splits(data_of(root))
    assert "share" not in caplog.text
    for name in ("red", "blue"):
        shutil.copy(root / f"train/{name}/3.png", root / f"val/{name}/copy.png")
    assert len(labelled_splits(data_of(root))[1]) == 18
    assert f"2 image(s), such as {root}/train/blue/3.png and {root}/val/blue/copy" in caplog.text


def test_folders_that_differ_in_case_matter_only_as_classes(images, tiny, tmp_path):
    root = shutil.copytree(images / "train", tmp_path / "set")
    (root / "blue").rename(root / "Red")
    with pytest.raises(InputError, match="is red the class Red"):
        train("barlow_twins_cpu", *own(tiny, root))
    run = train("barlow_twins_cpu", *own(tiny, root, "data.no_labels=true", "max_steps=1"))
    with pytest.raises(InputError, match="is red the class Red"):
        guess_solo.load(run.path).predict(root, root)
    classes = guess_solo.load(run.path, ["data.literal=true"]).predict(root, root).classes
    assert classes.tolist() == ["Red", "green", "red"]


def by_python(kind):
    return lambda folder, out: shutil.make_archive(out / "set", kind, folder.parent, folder.name)


def by_gnu_tar(folder, out):
    subprocess.run(["tar", "-cf", out / "set.tar", "-C", folder, "."], check=True)
    return out / "set.tar"


def by_finder(folder, out):
    """With resource forks, and UTF-8 names that are not marked as such."""
    with zipfile.ZipFile(out / "set.zip", "w") as archive:
        for file in folder.rglob("*.png"):
            name = file.relative_to(folder)
            archive.write(file, f"f##r/{name}")
            archive.writestr(f"__MACOSX/f##r/{name.parent}/._{name.name}", "fork")
    (out / "set.zip").write_bytes((out / "set.zip").read_bytes().replace(b"f##r", "für".encode()))
    return out / "set.zip"


def by_powershell(folder, out):
    with zipfile.ZipFile(out / "set.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        for file in folder.rglob("*.png"):
            archive.write(file, str(file.relative_to(folder)).replace("/", "\\"))
    return out / "set.zip"


def as_shards(folder, out):
    for split in ("train", "val"):
        files = sorted((folder / split).rglob("*.png"))
        for shard in range(2):
            with tarfile.open(out / f"{split}-00{shard}.tar", "w") as archive:
                for key, file in enumerate(files[shard::2]):
                    archive.add(file, f"{key}.png")
                    entry = tarfile.TarInfo(f"{key}.cls")
                    entry.size = len(label := file.parent.name.encode())
                    archive.addfile(entry, io.BytesIO(label))
    return out


def hugging_face_table(folder):
    files, names = sorted(folder.rglob("*.png")), list(COLOURS)
    features = {"image": {"_type": "Image"}, "label": {"names": names, "_type": "ClassLabel"}}
    columns = {
        "image": [{"bytes": file.read_bytes(), "path": file.name} for file in files],
        "label": [names.index(file.parent.name) for file in files],
    }
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def as_on_the_hub(folder, out):
    (out / "data").mkdir()
    for split, name in [("train", "train"), ("val", "validation")]:
        path = out / f"data/{name}-00000-of-00001.parquet"
        parquet.write_table(hugging_face_table(folder / split), path, row_group_size=5)
    return out


def as_converted_by_the_hub(folder, out, config="default"):
    for split, name in [("train", "train"), ("val", "test")]:
        (out / config / name).mkdir(parents=True)
        parquet.write_table(
            hugging_face_table(folder / split), out / config / name / "0000.parquet"
        )
    return out


def with_a_teaser(pack):
    def write(folder, out):
        shutil.copy(folder / "val/red/0.png", out / "teaser.png")
        return pack(folder, out)

    return write


def with_masks(folder, out):
    for shard in as_shards(folder, out).glob("*.tar"):
        with tarfile.open(shard, "a") as archive:
            for key, field in itertools.product(range(9), ("seg", "edges")):
                archive.add(folder / "val/red/0.png", f"{key}.{field}.png")
    return out


def within_a_folder(folder, out):
    shutil.copytree(folder, out / "default")
    return out


def in_a_folder_called_eval(folder, out):
    (out / "eval_data").mkdir()
    return as_shards(folder, out / "eval_data").parent


def with_other_names(folder, out):
    for old, new in [("train", "train2017"), ("val", "eval")]:
        shutil.copytree(folder / old, out / new)
    return out


def as_saved_to_disk(folder, out):
    for split in ("train", "val"):
        (out / split).mkdir()
        table = hugging_face_table(folder / split)
        with pa.ipc.new_stream(out / split / "data-00000-of-00001.arrow", table.schema) as stream:
            stream.write_table(table, max_chunksize=5)
    return out


@pytest.mark.parametrize(
    "pack",
    [
        *map(by_python, ("zip", "tar")),
        *(by_gnu_tar, by_finder, by_powershell, as_shards, as_on_the_hub, as_saved_to_disk),
        *(as_converted_by_the_hub, with_masks, within_a_folder, with_other_names),
        in_a_folder_called_eval,
        *map(with_a_teaser, (as_on_the_hub, as_converted_by_the_hub, as_shards, within_a_folder)),
    ],
)
def test_an_archive_holds_what_its_folder_does(images, tmp_path, pack):
    assert contents(pack(images, tmp_path)) == contents(images)


@pytest.mark.parametrize(
    "write", [as_converted_by_the_hub, lambda a, b, c: shutil.copytree(a, b / c)]
)
def test_two_data_sets_in_one_folder_are_not_merged(images, tmp_path, write):
    for config in ("large", "small"):
        write(images, tmp_path, config)
    with pytest.raises(InputError, match=r"more than one data set.*large.*small"):
        contents(tmp_path)
    assert contents(tmp_path / "small") == contents(images)


def test_splits_are_found_beside_a_table_too(images, tmp_path):
    shutil.copy(images / "val/red/0.png", tmp_path / "new.png")
    (tmp_path / "more.csv").write_text("path,label\nnew.png,red\n")
    train, held_out = load_splits(data_of([images, tmp_path / "more.csv"]))
    assert (train.classes, len(train), len(held_out)) == (list(COLOURS), 49, 18)


def test_a_backup_and_dots_in_names_hide_no_image(images, tmp_path):
    root = shutil.copytree(images / "val", tmp_path / "set")
    for file in root.glob("*/*.png"):
        file.rename(
            file.with_name(f"{int(file.stem) // 2}.{('normal', 'side')[int(file.stem) % 2]}.png")
        )
    packed = by_gnu_tar(root, tmp_path)
    shutil.move(by_python("tar")(images, tmp_path / "other"), root / "backup-2024.tar")
    assert contents(root)[0] == contents(packed)[0] == contents(images)[1]


@pytest.mark.parametrize("pattern", ["train-*.tar", "train-{000..001}.tar"])
def test_a_pattern_names_shards(images, tmp_path, pattern):
    assert contents(as_shards(images, tmp_path) / pattern)[0] == contents(images)[0]


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_workers_train_from_an_archive_as_from_its_folder(tiny, tmp_path, kind):
    write_images(folder := tmp_path / "large", per_class=6, size=(130, 130))
    places = {"loose": folder, "packed": by_python(kind)(folder, tmp_path)}
    loose, packed = (
        train("barlow_twins_cpu", *own(tiny, place, f"name={name}", "data.num_workers=2"))
        for name, place in places.items()
    )
    assert same(weights(loose.checkpoint_path(0)), weights(packed.checkpoint_path(0)))


@pytest.mark.parametrize("pack", [by_finder, as_on_the_hub])
def test_predictions_from_an_archive_serve_as_labels(run, images, tmp_path, pack):
    (out := tmp_path / "packed").mkdir()
    place, table = pack(images, out), tmp_path / "predictions.csv"
    assert main(["predict", str(run), str(place), f"--out={table}"]) == 0
    table.write_text(table.read_text().replace("vote", "label", 1))
    assert len(guess_solo.load(run).predict(table, table).vote) == 66


def test_several_folders_are_one_data_set(run, images, tiny, tmp_path):
    both = [images / "train", images / "val"]
    data = load_config("guess_cpu", own(tiny, f"[{both[0]},{both[1]}]")).data
    expected = sorted(row for split in contents(images) for row in split)
    assert content(load_splits(data)[0]) == expected == contents(both)[0]
    out = tmp_path / "features.npz"
    assert main(["embed", str(run), *map(str, both), "accelerator=cpu", f"--out={out}"]) == 0
    assert len(np.load(out)["paths"]) == 66


@pytest.mark.parametrize("name", ["set.tar.gz", "set.tgz", "set.tar"])
def test_a_compressed_tar_is_to_be_unpacked(images, tmp_path, name):
    shutil.move(by_python("gztar")(images, tmp_path), tmp_path / name)
    with pytest.raises(InputError, match=r"[Uu]npack it first"):
        contents(tmp_path / name)


@pytest.mark.parametrize("kind", ["zip", "tar"])
def test_a_cut_download_is_named(images, tmp_path, kind):
    with open(path := by_python(kind)(images, tmp_path), "rb+") as file:  # noqa: PTH123
        file.truncate(20_000)
    with pytest.raises(InputError, match="damaged"):
        contents(path)
