"""The labels file is the truth, and it stays the user's."""

import csv
import io
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from guess_solo.classify.app.journal import last_file
from guess_solo.classify.app.labelling import Labelling
from guess_solo.classify.app.labels_file import Changed, Entry, LabelsFile, NotEditable
from guess_solo.config.data import Reading
from guess_solo.data.labels import check_labels
from guess_solo.errors import InputError
from tests.data.test_listing import touch
from tests.helpers import files_at

OWN = "\ufeffMy trip\r\n\r\nnote;file;class\r\n"
OWN += '"two\nlines";./a.png;cat\r\n  007 ;b.png;\r\n"x";c.png;dog'


def put(sheet, name, entry):
    path = str(sheet.path.parent / name)
    sheet.write({path: entry}, {path: sheet.entries.get(path, Entry())})


@pytest.fixture
def sheet(tmp_path):
    touch(tmp_path, "a.png", "b.png", "c.png", "more/d.png")
    (tmp_path / "labels.csv").write_bytes(OWN.encode())
    return LabelsFile(tmp_path / "labels.csv", Reading())


def test_only_the_answered_cells_change(sheet):
    put(sheet, "a.png", Entry("dog"))
    assert sheet.path.read_bytes().decode() == OWN.replace("cat", "dog")
    put(sheet, "more/d.png", Entry("=cat;dog", random=True))
    expected = OWN.replace("cat", "dog").replace("class", "class;random")
    assert sheet.path.read_bytes().decode() == expected + '\r\n;more/d.png;"\'=cat;dog";true\r\n'
    put(sheet, "more/d.png", Entry())
    assert sheet.path.read_bytes().decode() == expected + "\r\n"


def test_an_excluded_image_keeps_its_file_and_its_label_but_is_not_learnt(sheet):
    put(sheet, "c.png", Entry("dog", excluded=True))
    assert files_at([sheet.path]).labels == ["cat", None, None]
    entries = LabelsFile(sheet.path, Reading()).entries
    assert entries[str(sheet.path.parent / "c.png")] == Entry("dog", excluded=True)


def test_a_spreadsheets_edit_is_never_overwritten(sheet):
    path, seen = str(sheet.path.parent / "b.png"), Entry()
    sheet.path.write_bytes(edited := OWN.replace("b.png;", "b.png;fox").encode())
    with pytest.raises(Changed):
        sheet.write({path: Entry("cat")}, {path: seen})
    assert sheet.path.read_bytes() == edited
    put(sheet, "a.png", Entry("dog"))
    assert files_at([sheet.path]).labels == ["dog", "fox", "dog"]

    sheet.path.write_bytes(broken := edited + b"\r\nx;c.png;cat")
    with pytest.raises(InputError, match="both dog and cat"):
        put(sheet, "a.png", Entry("cat"))
    assert sheet.path.read_bytes() == broken
    sheet.path.unlink()
    with pytest.raises(InputError, match="Cannot read"):
        put(sheet, "a.png", Entry("cat"))


def test_new_rows_of_a_table_of_ids_are_ids(tmp_path):
    touch(tmp_path, *(f"images/{k}.png" for k in range(5)))
    (tmp_path / "labels.csv").write_text("id,class\n0,cat\n")
    sheet = LabelsFile(tmp_path / "labels.csv", Reading())
    for number in range(1, 5):
        put(sheet, f"images/{number}.png", Entry("dog"))
    assert sheet.path.read_text() == "id,class\n0,cat\n1,dog\n2,dog\n3,dog\n4,dog\n"


def test_a_column_for_each_class_is_not_edited(tmp_path):
    (tmp_path / "labels.csv").write_text("path,cat,dog\na.png,1,0\nb.png,0,1\n")
    with pytest.raises(NotEditable):
        LabelsFile(tmp_path / "labels.csv", Reading())


def test_a_column_of_random_numbers_is_not_overwritten_by_checks(tmp_path):
    (tmp_path / "labels.csv").write_text("path,label,random\na.png,cat,0.41\nb.png,,0.97\n")
    with pytest.raises(NotEditable, match="column random holds numbers"):
        LabelsFile(tmp_path / "labels.csv", Reading())


NAMES = [" lead.png", "a.png", "=b, c.png", 'é "d".png', "e\nf.png"]
ENTRIES = st.builds(
    Entry,
    label=st.sampled_from(["", "cat", "-x", "a, b", "犬;猫"]),
    random=st.booleans(),
    excluded=st.booleans(),
    point=st.sampled_from(["", "3 4", "1.5 2;5 6"]),
)


@given(st.lists(st.tuples(st.sampled_from(NAMES), ENTRIES), max_size=8))
def test_what_is_written_is_read_again(tmp_path_factory, answers):
    touch(folder := tmp_path_factory.mktemp("sheet"), *NAMES)
    sheet = LabelsFile(folder / "labels.csv", Reading())
    for name, entry in answers:
        put(sheet, name, entry)
    expected = {str(folder / name): entry for name, entry in dict(answers).items() if any(entry)}
    assert LabelsFile(sheet.path, Reading()).entries == expected
    cells = (cell for row in csv.reader(io.StringIO(sheet.path.read_text())) for cell in row)
    assert not any(cell.startswith(("=", "-")) for cell in cells)


def test_classes_are_made_on_purpose_and_all_can_be_undone(sheet):
    paths, order = [str(sheet.path.parent / "b.png")], sheet.path.with_name("classes.json")
    labelling = Labelling(sheet, paths, order)
    for name in ("Cat", "cats", "a;b", "unlabelled", "N/A", " ", "cat dog"):
        with pytest.raises(InputError):
            labelling.create(name)
    with pytest.raises(InputError, match="no longer a class fox"):
        labelling.change({0: Entry()}, lambda *_: Entry("fox"))
    labelling.create("ant")
    assert Labelling(sheet, paths, order).classes == ["cat", "dog", "ant"]
    labelling.change({0: Entry()}, lambda *_: Entry("ant;dog"))
    labelling.rename("dog", "ant")
    assert files_at([sheet.path]).labels == ["cat", "ant", "ant"] and labelling.classes == [
        "cat",
        "ant",
    ]
    for _ in range(3):
        labelling.undo()
    assert files_at([sheet.path]).labels == ["cat", None, "dog"] and labelling.classes == [
        "cat",
        "dog",
    ]


@pytest.mark.parametrize("first", ["photos/gone.png", "0.png"])
def test_new_rows_leave_all_rows_readable(tmp_path, first):
    names = ["photos/0.png", *(f"{folder}/{k}.png" for folder in ("photos", "more") for k in "123")]
    touch(tmp_path, *names, "photos/4.png")
    (tmp_path / "labels.csv").write_text(f"path,label\n{first},cat\n")
    file = LabelsFile(tmp_path / "labels.csv", Reading())
    for name in [*names[1:], "photos/4.png"]:
        put(file, name, Entry("dog"))
    assert LabelsFile(file.path, Reading()).entries == file.entries


def labelling_of(folder, text=None):
    touch(folder, *(f"{k}.png" for k in range(4)))
    if text:
        (folder / "labels.csv").write_bytes(text)
    (folder / "run").mkdir(exist_ok=True)
    paths = [str(folder / f"{k}.png") for k in range(4)]
    return Labelling(
        LabelsFile(folder / "labels.csv", Reading()), paths, folder / "run/classes.json"
    )


def label(labelling, image, name):
    labelling.create(name)
    labelling.change({image: labelling.entries().get(image, Entry())}, lambda *_: Entry(name))


def labels_of(labelling):
    return {image: entry.label for image, entry in labelling.entries().items()}


def test_other_cells_keep_their_bytes(tmp_path):
    text = b'path,label,note\n0.png,cat,  indented\n "1.png" ,cat, "caf\xe9, ""x"""\n'
    labelling = labelling_of(tmp_path, text)
    labelling.rename("cat", "lynx")
    assert labelling.file.path.read_bytes() == (renamed := text.replace(b"cat", b"lynx"))
    with pytest.raises(InputError, match="CSV UTF-8"):
        labelling.rename("lynx", "b\xeate")
    assert labelling.file.path.read_bytes() == renamed and labelling.classes == ["lynx"]


def test_answers_that_an_older_copy_has_erased_are_offered_back(tmp_path):
    labelling = labelling_of(tmp_path, old := b"path,label\n0.png,cat\n")
    for image in range(3):
        label(labelling, image, "dog")
    labelling.file.path.write_bytes(old + b"2.png,fox\n")
    labelling = labelling_of(tmp_path)
    assert len(labelling.lost()) == 2 and last_file(tmp_path / "run") == labelling.file.path
    labelling.settle_lost(is_restored=True)
    assert labels_of(labelling) == {0: "dog", 1: "dog", 2: "fox"} and not labelling.lost()

    labelling.file.path.write_bytes(old)
    labelling.refresh()
    labelling.settle_lost(is_restored=False)
    assert not labelling_of(tmp_path).lost() and labelling.file.path.read_bytes() == old


def test_answers_wait_while_the_file_is_locked(tmp_path, monkeypatch):
    def refuse(*_):
        raise PermissionError(13, "Access is denied")

    labelling = labelling_of(tmp_path, old := b"path,label\n0.png,cat\n")
    with monkeypatch.context() as locked:
        locked.setattr(Path, "replace", refuse)
        for image, name in [(1, "cat"), (1, "dog"), (2, "cat")]:
            label(labelling, image, name)
        labelling.refresh()
        assert labels_of(labelling) == {0: "cat", 1: "dog", 2: "cat"}
        assert labelling.file.path.read_bytes() == old and len(labelling_of(tmp_path).lost()) == 2
    labelling.refresh()
    assert not labelling.held and files_at([labelling.file.path]).labels == ["cat", "dog", "cat"]


def test_a_merge_mends_misspellings_and_is_undone_as_far_as_it_can_be(tmp_path):
    text = b"path,label\n0.png,forest\n1.png,Forest\n2.png,Forest\n3.png,FOREST\n"
    labelling = labelling_of(tmp_path, text)
    labelling.rename("Forest", "forest")
    path = labelling.file.path
    path.write_bytes(path.read_bytes().replace(b"2.png,forest", b"2.png,river"))
    labelling = labelling_of(tmp_path)
    assert labelling.undo() == 1
    assert labels_of(labelling) == {0: "forest", 1: "Forest", 2: "river", 3: "FOREST"}
    with pytest.raises(InputError, match="needs a name"):
        labelling.rename("river", " ")


def test_classes_in_steps_of_five_are_read_by_every_command(tmp_path):
    labelling = labelling_of(tmp_path)
    names = [labelling.create(str(number)) for number in range(5, 101, 5)]
    for some in (names, names[::2]):
        check_labels(dict.fromkeys(some, ""), dict.fromkeys(some, 1))
    with pytest.raises(InputError, match="measurement"):
        labelling.create("17")
