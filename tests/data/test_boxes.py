"""Boxes, points and tiles, as tables give them."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from guess_solo.config.data import Reading
from guess_solo.data import cropping, tiles
from guess_solo.data.boxes import Box, name_of
from guess_solo.data.sources.places import read_frame, read_places
from guess_solo.data.table import Table
from guess_solo.errors import InputError

PIXELS = np.random.default_rng(0).integers(256, size=(60, 100, 3), dtype=np.uint8)


@pytest.fixture(autouse=True)
def scene(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Image.fromarray(PIXELS).save("a.png")


def read(text, **reading):
    Path("t.csv").write_text(text)
    return read_places([Path("t.csv").absolute()], Reading(**reading))


@pytest.mark.parametrize("cell", ["10 20 50 45", '"10, 20, 50, 45"', '"[10.2, 19.9, 50.0, 45.4]"'])
def test_a_box_is_its_pixels(cell):
    table = read(f"path,box,label\na.png,{cell},cat\na.png,,dog\n")
    assert table.boxes == [None, (10, 20, 50, 45)] and table.labels == ["dog", "cat"]
    np.testing.assert_array_equal(table.image(1), PIXELS[20:45, 10:50])
    assert table.checksum(0) != table.checksum(1)


def test_boxes_are_of_the_upright_image():
    (exif := Image.Exif())[0x0112] = 6
    Image.fromarray(np.rot90(PIXELS)).save("turned.png", exif=exif)
    table = read("path,box\nturned.png,70 0 100 10\n")
    np.testing.assert_array_equal(table.image(0), PIXELS[:10, 70:])


def test_a_scientific_images_box_keeps_its_bands():
    values = np.random.default_rng(0).integers(4096, size=(60, 100, 5), dtype=np.uint16)
    tifffile.imwrite("bands.tif", values, photometric="minisblack", planarconfig="contig")
    table = tiles.tiled(Table.of_files([str(Path("bands.tif").absolute())]), 50, "auto")
    np.testing.assert_array_equal(table._raw(3).values, values[10:, 50:])


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("10 20 101 45,", "the box 10 20 101 45 reaches outside its image of 100 x 60"),
        ("-5 0 10 10,", "reaches outside"),
        ("50 20 10 45,", "has no width or height"),
        ("0.1 0.2 0.7 0.8,", "is in shares of its image"),
        ("A12,", "must hold left top right bottom in pixels, and not 'A12'"),
        (",10 61", "the point 10 61 lies outside its image of 100 x 60"),
        (",nan 3", "must hold x y"),
        ("10 20 50 45,5 30", "the point 5 30 lies outside its box 10 20 50 45"),
    ],
)
def test_a_bad_place_is_refused_with_its_line(cells, message):
    with pytest.raises(InputError, match=r"t\.csv, line 3: ") as error:
        read(f"path,label,box,point\na.png,cat,,\na.png,cat,{cells}\n")
    assert message in str(error.value)


def test_a_saved_dataframes_list_of_points_is_read():
    table = read('path,label,point\na.png,cat,"[(1, 2), (3, 4)]"\n')
    assert table.rows[0].points == ((1, 2), (3, 4))


def test_a_column_that_only_looks_like_ours_is_named(caplog):
    assert not any(read("path,label,bbox\na.png,cat,1 2 30 40\n").boxes or [])
    assert "The column bbox is not read" in caplog.text


def test_an_images_points_may_stand_in_one_cell_or_in_several_rows():
    table = read("path,label,point,predicted_point\na.png,cat,1 2;3 4,9 9\na.png,cat,5 6,9 9\n")
    assert [row.points for row in table.rows] == [((1, 2), (3, 4), (5, 6))]


def test_a_column_that_is_named_as_the_labels_holds_no_boxes():
    assert read("path,box\na.png,large\n", label_column="box").labels == ["large"]


def test_a_frames_lists_keep_their_order():
    cells = {"path": "a.png", "label": "cat", "box": (9, 2, 50, 45), "point": [(30, 4), (10, 5)]}
    table = read_frame(pd.DataFrame([cells]), Reading())
    assert table.boxes == [(9, 2, 50, 45)] and table.rows[0].points == ((30, 4), (10, 5))


def test_a_coco_file_gives_its_boxes_without_crowds():
    boxes = [([10, 20, 40, 25], 0), ([90, 50, 11, 10], 0), ([0, 0, 5, 5], 1)]
    content = {
        "images": [{"id": 1, "file_name": "a.png"}],
        "categories": [{"id": 7, "name": "fox"}],
        "annotations": [
            {"image_id": 1, "category_id": 7, "bbox": box, "iscrowd": crowd} for box, crowd in boxes
        ],
    }
    Path("coco.json").write_text(json.dumps(content))
    table = read_places([Path("coco.json").absolute()], Reading())
    assert table.boxes == [(10, 20, 50, 45), (90, 50, 100, 60)] and table.labels == ["fox"] * 2


def test_an_edited_file_is_decoded_again():
    table = read("path,box\na.png,0 0 10 10\n")
    table.image(0)
    Image.new("RGB", (100, 60), "red").save("a.png")
    assert table.image(0).getpixel((0, 0)) == (255, 0, 0)


def test_only_the_last_few_files_stay_decoded():
    for number in range(cropping.MAX_KEPT + 5):
        Image.fromarray(PIXELS).save(f"{number}.png")
        cropping.read_box(f"{number}.png", Box(0, 0, 9, 9))
    assert len(cropping._kept) == cropping.MAX_KEPT


@given(st.integers(1, 3000), st.integers(16, 700))
def test_tiles_are_of_one_size_and_cover_their_image(length, side):
    spans = tiles._spans(length, side)
    assert {end - start for start, end in spans} == {min(side, length)}
    assert {pixel for span in spans for pixel in range(*span)} == set(range(length))
    assert len(spans) == -(-length // side)


def grid(file, count):
    starts = range(0, 100 * count, 100)
    return [name_of(file, Box(x, y, x + 100, y + 100)) for y in starts for x in starts]


def test_a_few_files_tiles_go_in_blocks_and_other_boxes_by_file():
    blocks = tiles.neighbourhoods(grid("a", 12)).reshape(4, 3, 4, 3)
    assert len(np.unique(blocks)) == 16 and (blocks == blocks[:, :1, :, :1]).all()
    many = [name for file in "abcdefghij" for name in grid(file, 4)]
    assert len(set(tiles.neighbourhoods(many))) == 10
    detected = [*grid("a", 12), name_of("a", Box(0, 0, 5, 9)), "b", "c"]
    assert len(set(tiles.neighbourhoods(detected))) == 3
