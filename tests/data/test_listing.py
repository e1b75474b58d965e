import pytest

from guess_solo.data.sources.files import list_images
from guess_solo.errors import InputError
from guess_solo.presentation.spreadsheet import to_csv
from tests.helpers import images_at

CLEAN = "path,label\na/1.png,cat\nb/2.png,\nb/3.png,dog\n"


def read(folder, text, encoding="utf-8"):
    (folder / "labels.csv").write_bytes(text.encode(encoding))
    images = images_at(folder / "labels.csv")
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
    rows = [("=a.png", "-1"), ("b.png", "007")]
    assert (
        "'=a.png,'-1" in to_csv(rows) and read(tmp_path, to_csv([("path", "label"), *rows])) == rows
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "needs a header"),
        ("a.png,cat\n", "needs a header"),
        ("path,label\n", "lists no images"),
        ("path,species\na.png,cat\n", "one column called label, and has: path, species"),
        ("file,image,label\n1,a.png,cat\n", "one column called path"),
        (CLEAN + "a/1.png,dog\n", "line 5.*both cat and dog"),
        (CLEAN + "c.png,Cat\n", "line 5: is Cat the class cat"),
        ("path,label\na.png,1\nb.png,1.0\n", "line 3: is 1.0 the class 1"),
        (CLEAN + "c.png,#N/A\n", "line 5: is #N/A a class"),
        (CLEAN + "c, d.png,cat\n", "line 5 has more cells"),
        (CLEAN + 'c.png,"cat\nd.png,dog\n', "line 5.*quote"),
        (CLEAN + "c.png\0,cat\n", "line 5.*control character"),
        (CLEAN + ",cat\n", "line 5 has no path"),
    ],
)
def test_what_is_ambiguous_is_named(tmp_path, text, message):
    with pytest.raises(InputError, match=message):
        read(tmp_path, text)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_is_refused(tmp_path, encoding):
    with pytest.raises(InputError, match="Save it as CSV UTF-8"):
        read(tmp_path, CLEAN + "c.png,rosé\n", encoding)
