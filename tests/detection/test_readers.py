import shutil

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision.ops import masks_to_boxes

from guess_solo.data.annotations import decode
from guess_solo.data.coco import read_coco
from guess_solo.data.decoding import read_image, shown_size
from guess_solo.detection.config import TransferData
from guess_solo.detection.loading import TrainingDataset
from guess_solo.detection.shapes import draw_samples
from guess_solo.detection.splits import load_splits
from guess_solo.detection.voc import read_voc
from guess_solo.errors import InputError
from tests.samples import voc_object, voc_xml, write_coco, write_voc

SAMPLES = draw_samples(10, seed=0)


def load(path, task="detection", **more):
    return load_splits(TransferData(train_path=str(path), **more), task)


def contents(samples):
    return [[annotation[:2] for annotation in sample.annotations] for sample in samples]


def one_voc_file(folder, xml):
    Image.new("RGB", (64, 64)).save(folder / "a.1.JPG")
    (folder / "a.1.xml").write_bytes(xml if isinstance(xml, bytes) else xml.encode())
    return list(read_voc(folder))


def test_voc07_and_12_train_together_and_07_is_scored(tmp_path):
    write_voc(
        tmp_path / "VOCdevkit/VOC2007", trainval=SAMPLES[:3], test=SAMPLES[8:], val=SAMPLES[:1]
    )
    write_voc(tmp_path / "VOCdevkit/VOC2012", trainval=SAMPLES[3:8], test=SAMPLES[:1])
    for path in (tmp_path, tmp_path / "VOCdevkit"):
        format, train, held_out, classes = load(path)
        assert (format, classes) == ("voc", ["disc", "square", "triangle"])
        assert contents(train + held_out) == contents(SAMPLES) and len(held_out) == 2


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_voc_file_as_tools_write_it(tmp_path, encoding):
    part = "<part><name>head</name><bndbox><xmin>9</xmin></bndbox></part><difficult>1</difficult>"
    objects = voc_object(" Bär\n", (1, 1, 10.5, " 20 "), part) + voc_object("cat", (0, 5, 70, 5))
    [sample] = one_voc_file(tmp_path, voc_xml(objects, size=(0, "")).encode(encoding))
    assert sample.size == (64, 64)
    assert [(t.name, t.box, t.is_difficult) for t in sample.targets()] == [
        ("Bär", (0, 0, 10.5, 20), True),
        ("cat", (0, 4, 64, 5), False),
    ]


@pytest.mark.parametrize(
    ("xml", "message"),
    [
        ("<annotation>", "not valid XML"),
        ("<svg/>", "starts with <svg>"),
        (voc_xml(size=(64, 48)), "64 x 48 pixels, but that is 64 x 64"),
        (voc_xml(voc_object("", (1, 1, 5, 5))), "object 1 needs a name"),
        (voc_xml(voc_object("a", (1, 1, "5,5", 5))), "xmax is '5,5'"),
        (voc_xml(voc_object("a", (9, 1, 5, 5))), "no valid width"),
        (voc_xml(voc_object("a", (1, 1, "nan", 5))), "no valid width"),
        (voc_xml(voc_object("a", (70, 1, 80, 5))), "outside its image"),
    ],
)
def test_a_bad_voc_file_is_named(tmp_path, xml, message):
    with pytest.raises(InputError, match=rf"a\.1\.xml: .*{message}"):
        one_voc_file(tmp_path, xml)


def test_missing_voc_files_are_named(tmp_path):
    root = write_voc(tmp_path / "v", train=SAMPLES[:2], val=SAMPLES[2:4])
    (root / "JPEGImages/v_val_1.png").unlink()
    with pytest.raises(InputError, match=r"v_val_1\.xml: .* has 0 images"):
        load(root)
    (root / "Annotations/v_val_1.xml").unlink()
    with pytest.raises(InputError, match=r"val\.txt: it lists v_val_1"):
        load(root)


@pytest.mark.parametrize(
    ("file", "images"),
    [
        ("annotations/instances_{}2017.json", "{}2017"),
        ("annotations/instances_{}.json", "images/{}"),
        ("{}/_annotations.coco.json", "{}"),
        ("{}/labels.json", "{}/data"),
    ],
)
def test_coco_layouts(tmp_path, file, images):
    for split, samples in {"train": SAMPLES[:7], "val": SAMPLES[7:]}.items():
        write_coco(tmp_path / file.format(split), tmp_path / images.format(split), samples)
    if "2017" in file:
        (tmp_path / "annotations/captions_train2017.json").write_text("{}")
    _, train, held_out, _ = load(tmp_path, "segmentation")
    assert contents(train + held_out) == contents(SAMPLES) and len(held_out) == 3
    assert np.array_equal(held_out[0].picture(), SAMPLES[7].image)


def test_polygons_runs_crowds_and_empty_images(tmp_path):
    square = {"image_id": 0, "category_id": 7, "bbox": [0, 0, 2, 64]}
    annotations = [
        square | {"segmentation": [[0, 0, 2, 0, 2, 30, 0, 30], [0, 30, 2, 30, 2, 64, 0, 64]]},
        square | {"segmentation": {"size": [64, 64], "counts": [0, 128, 3968]}, "iscrowd": 1},
        square | {"segmentation": [[0, 0, 2, 2]]},
        square | {"segmentation": [[0, 0, 0, 9, 0, 5]], "bbox": [0, 0, 0, 9]},
    ]
    file = write_coco(
        tmp_path / "a.json", tmp_path, change=lambda c: c.update(annotations=annotations)
    )
    file.write_bytes(b"\xef\xbb\xbf" + file.read_bytes())
    first, second, *_ = read_coco(file, with_masks=True)
    for annotation in first.annotations[:2]:
        mask = decode(first.rle(annotation))
        assert mask[:, :2].all() and mask.sum() == 128
    assert len(first.annotations) == 4 and second.annotations == []
    dataset = TrainingDataset([first, second], ["triangle"], with_masks=True)
    assert dataset[0, 0]["masks"].shape == (1, 64, 64) and dataset[1, 1]["boxes"].shape == (0, 4)


@pytest.mark.parametrize(
    ("section", "change", "message"),
    [
        ("annotations", {"image_id": 1}, "annotation 0 has the unknown image_id 1"),
        ("annotations", {"category_id": 1}, "unknown category_id"),
        ("annotations", {"bbox": [1, 2, 3]}, r"annotations\.0\.bbox"),
        ("annotations", {"bbox": [1, 2, -3, 4]}, "no valid width"),
        ("annotations", {"segmentation": []}, "--task detection"),
        ("annotations", {"segmentation": [1, 2, 3, 4, 5, 6]}, "not a list of polygons"),
        ("annotations", {"segmentation": [[1, 2, 3, 4, 5, 1e12]]}, "far outside"),
        ("annotations", {"segmentation": {"size": [64, 64], "counts": [5]}}, "do not add up"),
        ("annotations", {"segmentation": {"size": [64, 64], "counts": "ooo1"}}, "valid mask"),
        ("annotations", {"segmentation": {"size": [6, 4], "counts": [24]}}, "has the size"),
        ("categories", {"name": " "}, r"categories\.0\.name"),
        ("images", {"id": 3}, "2 images have the id 3"),
        ("images", {"file_name": "gone.png"}, r"1 of its images are missing, such as .*gone\.png"),
        ("images", {"width": 640}, "640 x 64 pixels"),
    ],
)
def test_a_bad_coco_file_is_named(tmp_path, section, change, message):
    file = write_coco(tmp_path / "a.json", tmp_path, change=lambda c: c[section][0].update(change))
    with pytest.raises(InputError, match=rf"a\.json: .*{message}"):
        read_coco(file, with_masks=True)


def test_one_file_is_split_and_other_splits_must_be_clear(tmp_path):
    file = write_coco(tmp_path / "a.json", tmp_path / "images", SAMPLES)
    assert [len(part) for part in load(tmp_path)[1:3]] == [8, 2]
    with pytest.raises(InputError, match=r"10 training image\(s\) are held out too"):
        load(file, val_path=str(shutil.copy(file, tmp_path / "b.json")))
    with pytest.raises(InputError, match=r"which to score on: a\.json, b\.json"):
        load(tmp_path)
    with pytest.raises(InputError, match="hold no masks"):
        load(write_voc(tmp_path / "v", train=SAMPLES), "segmentation")


def test_empty_images_are_scored_and_trained_on_if_asked(tmp_path):
    root = write_voc(tmp_path / "v", train=SAMPLES[:3], val=SAMPLES[3:6])
    for name in ("v_train_0", "v_val_0"):
        (root / f"Annotations/{name}.xml").write_text(voc_xml())
    assert [len(part) for part in load(root)[1:3]] == [2, 3]
    assert len(load(root, keep_empty=True).train) == 3


@pytest.mark.parametrize("suffix", ["jpg", "png", "tif", "webp"])
@pytest.mark.parametrize("orientation", [1, 3, 6])
def test_a_size_is_that_of_the_upright_image(tmp_path, suffix, orientation):
    exif, path = Image.Exif(), tmp_path / f"a.{suffix}"
    exif[274] = orientation
    Image.new("RGB", (40, 30)).save(path, exif=exif)
    assert shown_size(path) == read_image(path).size


def test_a_flip_moves_image_boxes_and_masks_alike():
    dataset = TrainingDataset(SAMPLES, ["disc", "square", "triangle"], with_masks=True)
    plain, flipped = dataset[0, 0], dataset[0, 1]
    assert not torch.equal(plain["boxes"], flipped["boxes"])
    for item in (plain, flipped):
        assert torch.equal(
            masks_to_boxes(item["masks"]) + torch.tensor([0, 0, 1, 1]), item["boxes"]
        )
        assert torch.equal(item["image"].amax(dim=0) > 100, item["masks"].any(dim=0).bool())


def test_a_file_of_crowds_alone_is_refused(tmp_path):
    def change(content):
        for entry in content["annotations"]:
            entry["iscrowd"] = 1

    with pytest.raises(InputError, match="every annotation has iscrowd: 1"):
        read_coco(write_coco(tmp_path / "a.json", tmp_path, change=change), with_masks=True)


def test_a_servers_prefix_is_dropped_if_that_leaves_one_file(tmp_path):
    def change(content):
        for entry in content["images"]:
            entry["file_name"] = f"/data/upload/3/{entry['file_name']}"

    file = write_coco(tmp_path / "a.json", tmp_path / "images", change=change)
    assert read_coco(file, with_masks=False)[1].image == tmp_path / "images/1.png"
    shutil.copy(tmp_path / "images/0.png", tmp_path / "1.png")
    with pytest.raises(InputError, match="images are missing"):
        read_coco(file, with_masks=False)
