"""Folders that only wrap the classes, hold masks, or are splits under names of their own."""

import shutil

import numpy as np
import pytest
from PIL import Image

from guess_solo.config.data import Data
from guess_solo.data.sources.given import data_of
from guess_solo.data.splits import labelled_only, load_splits
from guess_solo.errors import InputError
from guess_solo.evaluation.splits import listed_splits
from guess_solo.training.configuring import load_config
from tests.data.test_listing import touch
from tests.helpers import files_at, list_images, stopped_after_a_save, train, write_images

PETS = {"cat": 2, "dog": 2}


@pytest.fixture(params=["folder", "zip"])
def lay_out(request, tmp_path):
    def write(*folders, names=("0.png", "1.png")):
        touch(tmp_path / "set", *(f"{folder}/{name}" for folder in folders for name in names))
        root = tmp_path / "set"
        return root if request.param == "folder" else shutil.make_archive(root, "zip", root)

    return write


def pets_in(*folders):
    return [f"{folder}/{name}" for folder in folders for name in PETS]


def counts(place, *overrides):
    train, held_out = load_splits(data := data_of(place, overrides=overrides))
    return labelled_only(train, data, least=1).class_counts(), held_out and held_out.class_counts()


@pytest.mark.parametrize(
    ("folders", "held_out"),
    [
        (["images"], None),
        (["archive/Data"], None),
        (["seg_train/seg_train", "seg_test/seg_test"], PETS),
        (["train/images", "test/images"], PETS),
    ],
)
def test_a_lone_folder_around_the_classes_is_none(lay_out, folders, held_out):
    assert counts(lay_out(*pets_in(*folders))) == (PETS, held_out)


def test_a_lone_folder_of_images_is_not_a_class_of_good_ones(lay_out):
    train, held_out = load_splits(data_of(lay_out("train/images", "valid/images")))
    assert (len(train), train.classes, held_out) == (2, [], None)


def test_a_named_held_out_split_may_be_as_unlabelled_as_the_training_one(tmp_path):
    touch(tmp_path, "train/images/0.png", "val/images/0.png")
    paths = {"train_path": str(tmp_path / "train"), "val_path": str(tmp_path / "val")}
    train, held_out = load_splits(Data.parse({"dataset": "custom", **paths}))
    assert (len(train), held_out) == (1, None)


def test_good_images_keep_their_class(lay_out):
    place = lay_out("train/good/monday", "train/good/tuesday", "test/good", "test/crack")
    assert counts(place) == ({"good": 4, "crack": 0}, {"good": 2, "crack": 2})


def test_any_other_lone_folder_is_unclear(tmp_path):
    touch(tmp_path, "Pets/cat/0.png", "Pets/dog/0.png")
    with pytest.raises(InputError, match=r"one class folder, Pets\. If the folders in it are"):
        counts(tmp_path)
    assert counts(tmp_path, "data.literal=true") == ({"Pets": 2}, None)


def test_a_folder_beside_its_tables_is_no_class(tmp_path):
    touch(tmp_path, "media/0.png", "media/1.png", "media.csv", "observations.csv")
    with pytest.raises(InputError, match=r"media\. If a table has .*media\.csv, .*observations"):
        counts(tmp_path)


def test_held_out_faults_show_that_a_lone_folder_is_a_class(tmp_path):
    touch(tmp_path, "train/free/0.png", "train/free/1.png", "test/free/2.png", "test/crack/3.png")
    assert counts(tmp_path)[0] == {"free": 2, "crack": 0}


def test_folders_that_a_table_beside_them_belies_are_refused(tmp_path):
    files = [f"{folder}/{k}.png" for folder in ("monday", "tuesday") for k in range(2)]
    touch(tmp_path, *files)

    def write(*labels):
        rows = [f"{file},{label}" for file, label in zip(files, labels, strict=True)]
        (tmp_path / "labels.csv").write_text("\n".join(["path,label", *rows]))

    write("cat", "dog", "cat", "dog")
    with pytest.raises(InputError, match=r"Are the folders of .* the classes.*labels\.csv"):
        counts(tmp_path)
    write(0, 0, 1, 1)
    assert counts(tmp_path) == ({"monday": 2, "tuesday": 2}, None)


def write_parts(root, folder, name, draw):
    rng = np.random.default_rng(0)
    for k in range(6):
        for own in ("good", "NG"):
            (root / own).mkdir(exist_ok=True)
            pixels = rng.integers(60, 200, (48, 48, 3), dtype=np.uint8)
            Image.fromarray(pixels).save(root / own / f"part_{k + 10 * (own == 'NG')}.png")
        (root / folder).mkdir(exist_ok=True)
        mask = np.zeros((48, 48), np.uint8)
        mask[5 + k : 20, 10:30] = 1
        Image.fromarray(draw(mask)).save(root / folder / name.format(k + 10))


@pytest.mark.parametrize("folder", ["mask", "Annotationen", "NG/outlines"])
@pytest.mark.parametrize(
    ("name", "draw"),
    [
        ("part_{}.png", lambda mask: 255 * mask),
        ("part_{}.jpg", lambda mask: 255 * mask),
        ("part_{}_label.png", lambda mask: 3 * mask),
        ("gt-part_{}.bmp", lambda mask: np.dstack([128 * mask, 64 * mask, 90 - mask])),
    ],
)
def test_masks_under_any_name_are_asked_about(tmp_path, folder, name, draw):
    write_parts(tmp_path, folder, name, draw)
    with pytest.raises(InputError, match=f"Does .*{folder} hold masks.*NG.part_1"):
        counts(tmp_path)
    assert sum(counts(tmp_path, "data.literal=true")[0].values()) == 18


def test_names_alone_or_pixels_alone_make_no_mask(tmp_path):
    write_parts(tmp_path, "drawings", "drawing{}.png", lambda mask: 255 * mask)
    shutil.copytree(tmp_path / "NG", tmp_path / "mask")
    assert counts(tmp_path)[0] == dict.fromkeys(["NG", "drawings", "good", "mask"], 6)


@pytest.mark.parametrize(
    "names", [("pets_train", "pets_test"), ("train", "test_public"), ("val", "test")]
)
def test_splits_under_other_names_are_not_learnt_as_classes(lay_out, names):
    with pytest.raises(InputError, match="classes\\? If they are splits"):
        counts(place := lay_out(*pets_in(*names)))
    assert counts(place, "data.literal=true") == (dict.fromkeys(names, 4), None)


def test_classes_may_have_a_splits_word_in_their_names(lay_out):
    names = ("freight train", "toy train", "test tube", "car", "bus", "van")
    assert counts(lay_out(*names)) == (dict.fromkeys(names, 2), None)


@pytest.mark.parametrize("masks", [("0.png", "1.png"), ("0_mask.png", "1-seg.png")])
def test_masks_beside_their_images_are_left_out(lay_out, masks):
    lay_out("cat/images", "dog/images", names=("0.jpg", "1.jpg"))
    place = lay_out("cat/masks", "dog/masks", names=masks)
    assert counts(place) == (PETS, None)
    [place] = data_of(place).train_places
    assert list_images(place) == files_at([place]).paths
    assert len(files_at([place], literal=True)) == 8 and len(list_images(place / "cat/masks")) == 2


def test_masks_may_be_a_class(lay_out):
    assert counts(lay_out("mask", "no_mask")) == ({"mask": 2, "no_mask": 2}, None)
    place = lay_out("photos", names=("7.png", "8.png"))
    assert counts(place) == ({"mask": 2, "no_mask": 2, "photos": 2}, None)


def test_a_run_that_took_a_lone_folder_for_its_class_continues(tiny, tmp_path):
    write_images(tmp_path / "own/images", 8)
    keys = [*tiny, f"data.train_path={tmp_path / 'own'}", "data.val_path=null"]
    with stopped_after_a_save(), pytest.MonkeyPatch.context() as patch:
        patch.setattr("guess_solo.data.sources.folders.without_wrappers", list)
        train("barlow_twins_cpu", *keys)
    assert load_splits(load_config("barlow_twins_cpu", keys).data)[0].classes == ["images"]
    assert train("barlow_twins_cpu", *keys).is_finished(0)


def test_images_in_other_formats_are_not_dropped_in_silence(lay_out, caplog):
    place = lay_out("cat", names=("0.jpg", "0.CR2", "notes.txt"))
    assert len(files_at(data_of(place).train_places)) == 1 and not caplog.text
    place = lay_out("dog", names=("0.dcm", "1.NEF"))
    assert len(files_at(data_of(place).train_places)) == 1
    [record] = caplog.records
    assert "2 image(s) in a format" in record.message and "dog/0.dcm" in record.message


@pytest.mark.parametrize("above", ["", "images/", "train/"])
def test_a_class_that_exists_only_in_other_formats_is_refused(lay_out, above):
    lay_out(f"{above}cat", f"{above}dog")
    others = ("masks", "unlabelled", ".cache", "cat/raw")
    lay_out(*(f"{above}{name}" for name in others), names=("2.dcm",))
    place = lay_out(".", names=("preview.png",))
    assert counts(place) == (PETS, None)
    lay_out(f"{above}fox/day 1", names=("0.NEF",))
    with pytest.raises(InputError, match=r"class fox is in a format .*fox.day 1.0\.NEF"):
        counts(place)
    assert load_splits(data_of(place))[0].class_counts() == PETS


def test_held_out_classes_do_not_hide_why_the_training_set_lacks_one(lay_out):
    lay_out(*pets_in("train", "test"), "test/fox")
    with pytest.raises(InputError, match="class fox is in a format"):
        counts(lay_out("train/fox", names=("0.dcm",)))


def test_a_score_does_not_leave_out_a_held_out_class_in_other_formats(lay_out):
    lay_out(*pets_in("train", "test"), "train/fox")
    place = lay_out("test/fox", names=("0.dcm",))
    assert counts(place)[0] == PETS | {"fox": 2}
    with pytest.raises(InputError, match=r"class fox is in a format .*test.fox.0\.dcm"):
        listed_splits(data_of(place))


def test_a_file_servers_deleted_images_are_no_class(lay_out):
    assert counts(lay_out("cat", "dog", "#recycle/cat", "@Recycle")) == (PETS, None)
