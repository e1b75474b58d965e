import pickle
import shutil

import numpy as np
import pytest
import torchvision
from PIL import Image, ImageOps

import guess_solo
from guess_solo.config.data import Data
from guess_solo.config.views import View
from guess_solo.data.preprocessing import PlainImages
from guess_solo.data.splits import load_splits
from guess_solo.errors import InputError
from tests.helpers import evaluate, train, write_images


def folders(train_path, val_path=None):
    return load_splits(
        Data(dataset="custom", train_path=str(train_path), val_path=val_path and str(val_path))
    )


def test_clutter_is_ignored_and_loose_images_are_unlabelled(tmp_path):
    write_images(tmp_path, per_class=1)
    picture = tmp_path / "red/0.png"
    clutter = [".ipynb_checkpoints/0.png", "__MACOSX/0.png", "red/._0.png", ".DS_Store", "x/a.txt"]
    for name in [*clutter, "loose.png", "red/deep/ü 1.PNG"]:
        (tmp_path / name).parent.mkdir(exist_ok=True)
        shutil.copy(picture, tmp_path / name)
    images, _ = folders(tmp_path)
    assert images.classes == ["blue", "green", "red"]
    assert images.labels.tolist() == [0, 1, -1, 2, 2]
    assert len(images.labelled()) == 4


def test_a_folder_called_unlabelled_is_no_class_and_a_link_to_a_parent_is_not_followed(tmp_path):
    write_images(tmp_path, per_class=1)
    (tmp_path / "green").rename(tmp_path / "Unlabeled")
    (tmp_path / "red/all").symlink_to(tmp_path)
    images, _ = folders(tmp_path)
    assert (images.classes, images.labels.tolist()) == (["blue", "red"], [-1, 0, 1])


def test_classes_match_however_their_accents_are_stored(tmp_path):
    for split, name in (("train", "ros\u00e9"), ("val", "rose\u0301")):
        write_images(tmp_path / split, per_class=1)
        (tmp_path / split / "red").rename(tmp_path / split / name)
    assert folders(tmp_path / "train", tmp_path / "val")[1].labels.tolist() == [0, 1, 2]


def test_a_split_leaves_every_class_a_training_image(tmp_path, images):
    shutil.copytree(images / "val", tmp_path, dirs_exist_ok=True)
    (tmp_path / "rare").mkdir()
    (tmp_path / "red/0.png").rename(tmp_path / "rare/0.png")
    rest, cut = folders(tmp_path)[0].split(0.2)
    assert np.bincount(rest.labels).tolist() == [5, 5, 1, 4] and cut.labels.tolist() == [0, 1, 3]


def test_folder_refusals(tmp_path, images):
    with pytest.raises(InputError, match="no folder"):
        folders(tmp_path / "missing")
    with pytest.raises(InputError, match="no images"):
        folders(tmp_path)
    with pytest.raises(InputError, match="one folder a class"):
        folders(images / "train", images / "val/red")
    with pytest.raises(InputError, match="lacks: train, val"):
        folders(images / "train", images)


def test_a_fraction_keeps_the_classes_shares(images):
    sample = folders(images / "train")[0].sample(0.25)
    assert np.bincount(sample.labels).tolist() == [4, 4, 4] and len(set(sample.names())) == 12


def test_a_validation_split_is_cut_from_every_class_and_replaces_the_test_split(images):
    paths = {"train_path": str(images / "train"), "val_path": str(images / "val")}
    rest, cut = load_splits(Data(dataset="custom", val_fraction=0.25, **paths))
    assert np.bincount(cut.labels).tolist() == [4, 4, 4]
    assert sorted(rest.names() + cut.names()) == folders(images / "train")[0].names()


@pytest.mark.parametrize(("start", "newline"), [("", "\n"), ("\ufeff", "\r\n")])
def test_tiny_imagenet_as_its_archive_unpacks(tmp_path, start, newline):
    files = ["train/n1/images/a", "train/n2/images/b", "val/images/val_0", "val/images/val_1"]
    for file in files:
        (tmp_path / file).parent.mkdir(parents=True, exist_ok=True)
        Image.new("L", (64, 64)).save(tmp_path / f"{file}.JPEG")
    (tmp_path / "train/n1/n1_boxes.txt").touch()
    lines = ["val_0.JPEG\tn2\t0\t32\t44\t62", "val_1.JPEG\tn1\t5\t5\t57\t59", ""]
    listing = tmp_path / "val/val_annotations.txt"
    listing.write_bytes((start + newline.join(lines)).encode())

    paths = {"train_path": str(tmp_path / "train"), "val_path": str(tmp_path / "val")}
    known, held_out = load_splits(Data(dataset="tiny_imagenet", **paths))
    assert (known.classes, held_out.labels.tolist()) == (["n1", "n2"], [1, 0])
    listing.write_text(lines[0])
    with pytest.raises(InputError, match=r"no class for val_1\.JPEG"):
        load_splits(Data(dataset="tiny_imagenet", **paths))


@pytest.mark.parametrize(("name", "sees_border"), [("imagenet", False), ("custom", True)])
def test_imagenet_is_scored_on_224_of_256_pixels(tmp_path, name, sees_border):
    ImageOps.expand(Image.new("RGB", (224, 224)), 16, "white").save(tmp_path / "framed.png")
    framed, _ = load_splits(Data(dataset=name, train_path=str(tmp_path)))
    view = View(crop_size=224, num_crops=1, mean=(0, 0, 0), std=(1, 1, 1))
    assert PlainImages(framed, view).__getitems__([0])[0][0].any() == sees_border


@pytest.mark.parametrize(
    ("name", "label_key", "classes"), [("cifar10", "labels", 10), ("cifar100", "fine_labels", 100)]
)
def test_cifar_in_its_distributed_format(tiny, tmp_path, monkeypatch, name, label_key, classes):
    source = getattr(torchvision.datasets, name.upper())
    folder = tmp_path / "data" / source.base_folder
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for file, _ in source.train_list + source.test_list:
        batch = {"data": rng.integers(256, size=(20, 3072), dtype=np.uint8), label_key: [0, 9] * 10}
        (folder / file).write_bytes(pickle.dumps(batch))
    names = {source.meta["key"]: [f"class {k}" for k in range(classes)]}
    (folder / source.meta["filename"]).write_bytes(pickle.dumps(names))
    monkeypatch.setattr(torchvision.datasets.cifar, "check_integrity", lambda *_: True)

    data = [f"data.dataset={name}", f"data.train_path={folder.parent}", "data.val_path=null"]
    report = evaluate(train("guess_cpu", *tiny, *data, "max_epochs=1"))["data"]
    assert report["train_images"] == 20 * len(source.train_list)
    assert (report["val_images"], report["classes"]) == (20, classes)


def test_cifar_is_not_downloaded_over_a_users_images(images):
    with pytest.raises(InputError, match=r"data\.dataset=custom"):
        load_splits(Data(dataset="cifar10", train_path=str(images / "train")))


def test_a_failed_download_says_where_to_put_the_archive(tmp_path, monkeypatch):
    def offline(self):
        raise OSError("no network")

    monkeypatch.setattr(torchvision.datasets.CIFAR10, "download", offline)
    with pytest.raises(InputError, match=r"no network.*cifar-10-python\.tar\.gz and unpack"):
        load_splits(Data(dataset="cifar10", train_path=str(tmp_path)))


@pytest.mark.parametrize("unreadable", ["skip", "error"])
def test_a_damaged_image_deep_in_imagenet(tiny, tmp_path, caplog, unreadable):
    write_images(tmp_path / "large", per_class=16, size=(130, 140))
    (tmp_path / "large/red/9.png").write_bytes(b"damaged")
    keys = [*tiny, "data.dataset=imagenet", f"data.unreadable={unreadable}"]
    keys += [f"data.{split}_path={tmp_path / 'large'}" for split in ("train", "val")]
    if unreadable == "error":
        with pytest.raises(InputError, match=r"9\.png"):
            train("barlow_twins_cpu", *keys, "data.no_labels=true")
        return
    run = train("barlow_twins_cpu", *keys)
    assert "stands in" in caplog.text
    assert guess_solo.load(run.path).evaluate()["data"]["val_images"] == 47
