import csv
import io
import os

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from guess_solo.data.sources import sheets
from guess_solo.data.sources.given import data_of
from guess_solo.data.splits import check_classes
from guess_solo.errors import InputError
from guess_solo.spreadsheet import to_csv
from tests.helpers import files_at, images_at, list_images

CLEAN = "path,label\na/1.png,cat\nb/2.png,\nb/3.png,dog\n"


def read(folder, text, encoding="utf-8"):
    (folder / "labels.csv").write_bytes(text.encode(encoding))
    images = images_at(folder / "labels.csv")
    check_classes(images, data_of(folder / "labels.csv"))
    names = [*images.classes, None]
    paths = (path.removeprefix(f"{folder}/") for path in images.names())
    return [(path, names[label]) for path, label in zip(paths, images.labels, strict=True)]


@pytest.mark.parametrize(
    "text",
    [
        CLEAN,
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        "sep=;\n" + CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , ").replace("/", "\\"),
        "My pictures,,\n,,\n" + CLEAN.replace("\n", ",\n") + ",,\n\n",
        'id,Class,File name,notes\n1,"dog",./b/3.png,"a, b\nc"\n2,cat,a/1.png\n3,,b/2.png',
        CLEAN + CLEAN + "a/1.png,\n",
        CLEAN.replace("2.png,", "2.png,Unlabelled"),
        CLEAN.replace("cat", "cat\u200b").replace("b/3", "\u202ab/3") + "a/1.png,cat\n",
        CLEAN.replace("b/2.png,", "b/2.png").replace("a/1", "{folder}/a/1"),
    ],
)
def test_as_spreadsheets_and_people_save_it(tmp_path, text):
    expected = [("a/1.png", "cat"), ("b/2.png", None), ("b/3.png", "dog")]
    assert read(tmp_path, text.format(folder=tmp_path)) == expected


def test_paths_alone_are_unlabelled_and_other_columns_need_not_be_understood(tmp_path):
    assert read(tmp_path, "path\na; b.png\n") == [("a; b.png", None)]
    (tmp_path / "labels.csv").write_text("path,vote\na.png,NA\n")
    assert list_images(tmp_path / "labels.csv") == [str(tmp_path / "a.png")]


def test_our_own_csv_reads_back(tmp_path):
    rows = [("=a.png", "-x"), ("b.png", "007")]
    assert (
        "'=a.png,'-x" in to_csv(rows) and read(tmp_path, to_csv([("path", "label"), *rows])) == rows
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("name,kind\nx,cat\n", "names the images. It has: name, kind. None leads to images"),
        ("path,label\n", "lists no images"),
        ("path,kind,site\na.png,cat,x\n", "holds the labels. It has: path, kind, site"),
        ("file,image,label\n1,a.png,cat\n", "path_column='file' or path_column='image'"),
        (CLEAN + "a/1.png,dog\n", "line 5.*both cat and dog"),
        (CLEAN + "c.png,Cat\n", "line 5: is Cat the class cat"),
        ("path,label\na.png,1\nb.png,1.0\n", "line 3: is 1.0 the class 1"),
        (CLEAN + "c.png,#N/A\n", "line 5: is #N/A a class"),
        (CLEAN + "c, d.png,cat\n", "line 5 has more cells"),
        (CLEAN + 'c.png,"cat\nd.png,dog\n', "line 5.*quote"),
        (CLEAN + "c.png\0,cat\n", "line 5.*control character"),
        (CLEAN + ",cat\n", "line 5 has no path"),
        ("path,label\na.png,1\nb.png,01\n", "line 3: is 01 the class 1"),
        (CLEAN + "c.png,c\u200dat\n", "line 5: is c.at the class cat"),
        *(
            (f"{CLEAN}c.png,{name}\n", "line 5: is .* a class")
            for name in ("None", "#REF!", "#DIV/0!")
        ),
        (CLEAN + "Total,30\n", "line 5: there is no image called Total"),
        (CLEAN + "c.png;cat\n", "line 5 separates its cells with ';'"),
        (CLEAN + "c.png;cat, big\n", "line 5: there is no image called c.png;cat"),
        ("label;path\ncat;a.png\ndog,b.png\n", "line 3 separates its cells with ','"),
        *(
            (f'{CLEAN}c.png,"{cell}"\n', "line 5: .* Put a semicolon between them")
            for cell in ("cat|bird", "dog, cat")
        ),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused(tmp_path, encoding):
    with pytest.raises(InputError, match="Save it as CSV UTF-8"):
        read(tmp_path, CLEAN + "c.png,rosé\n", encoding)


def touch(folder, *names):
    for name in names:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).touch()


def test_a_literal_table_keeps_its_labels(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label\na.png,None\nb.png,01\nc.png,1\n")
    assert files_at([tmp_path / "labels.csv"], literal=True).labels == ["None", "01", "1"]


def test_commas_and_ampersands_may_belong_to_a_name(tmp_path):
    rows = [("a.png", "crane, the bird"), ("b.png", "salt & pepper"), ("c.png", "salt")]
    assert read(tmp_path, to_csv([("path", "label"), *rows])) == rows


@pytest.mark.parametrize(
    ("files", "text"),
    [
        (["1.jpg", "2.PNG"], "id,label\n1,cat\n2,dog\n"),
        (["train/1.jpg", "train/2.jpg", "test/3.jpg"], "id,class\n1,cat\n2,dog\n"),
        (["train/1.jpg", "train/2.jpg", "test/3.jpg"], "image_id,label\n1.jpg,cat\n2.jpg,dog\n"),
        (["part 1/1.2.jpg", "part 2/1.3.jpg"], "image,label\n1.2,cat\n1.3,dog\n"),
    ],
)
def test_ids_are_found_as_kaggle_has_them(tmp_path, files, text):
    touch(tmp_path, *files)
    assert read(tmp_path, text) == [(files[0], "cat"), (files[1], "dog")]


def test_ids_in_two_folders_follow_the_tables_name_or_are_refused(tmp_path):
    touch(tmp_path, "train/1.png", "test/1.png")
    (tmp_path / "trainLabels.csv").write_text("id,label\n1,cat\n")
    assert list_images(tmp_path / "trainLabels.csv") == [f"{tmp_path}/train/1.png"]
    with pytest.raises(InputError, match=r"1 could be test/1\.png or train/1\.png"):
        read(tmp_path, "id,label\n1,cat\n")


def test_a_workbook_reads_like_its_csv(tmp_path):
    touch(tmp_path, "1.png", "2.png", "3.png")
    book = openpyxl.Workbook()
    book.active.append(["Notes come first"])
    sheet = book.create_sheet("Labels")
    for row in [["My pictures"], [], ["ID", "Label"], [1, 7.0], [2.0, None], ["3", " dog"]]:
        sheet.append(row)
    book.save(path := tmp_path / "labels.xlsx")
    files = files_at([path])
    assert (files.paths[0], files.labels) == (f"{tmp_path}/1.png", ["7", None, "dog"])
    sheet.append([3, "cat"])
    book.save(path)
    with pytest.raises(InputError, match=r"line 7: .* both dog and cat"):
        files_at([path])
    path.write_bytes(path.read_bytes()[:900])
    with pytest.raises(InputError, match="damaged"):
        files_at([path])


@pytest.mark.parametrize(
    "name", [os.fsdecode(b"caf\xe9.png"), "a\nb.png", "a\r\nb.png", "a\\b.png"]
)
def test_any_file_name_survives_our_own_csv(tmp_path, name):
    touch(tmp_path, name)
    text = to_csv([("path", "vote", "label"), (f"{tmp_path}/{name}", "dog", "cat")])
    (tmp_path / "labels.csv").write_bytes(os.fsencode(text))
    files = files_at([tmp_path / "labels.csv"])
    assert (files.paths, files.labels) == ([f"{tmp_path}/{name}"], ["cat"])


def test_a_table_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "labels.csv").open("wb") as file:
        file.truncate(sheets.MAX_BYTES + 1)
    with pytest.raises(InputError, match="limit of 512 MiB"):
        files_at([tmp_path / "labels.csv"])


STEMS = st.text("aé猫7 ,;|'\"=", min_size=1, max_size=6).map(lambda text: f"x{text}.png")
LABELS = st.sampled_from([None, "cat", "Bär", "sea lion", "a, b", 'the "one"', "=1", "007"])


@given(
    st.dictionaries(STEMS, LABELS, min_size=1, max_size=8),
    st.sampled_from(sheets.DELIMITERS),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["utf-8", "utf-8-sig"]),
    st.permutations(range(3)),
)
def test_every_dialect_gives_the_same_labels(
    tmp_path_factory, labels, delimiter, ending, quoting, encoding, order
):
    rows = [("path", "label", "notes"), *((path, name, "x;y,z") for path, name in labels.items())]
    writer = csv.writer(
        text := io.StringIO(), delimiter=delimiter, lineterminator=ending, quoting=quoting
    )
    writer.writerows([row[k] for k in order] for row in rows)
    assert read(tmp_path_factory.getbasetemp(), text.getvalue(), encoding) == sorted(labels.items())
