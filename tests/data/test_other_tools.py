"""Tables as other tools write them."""

import contextlib
import json
import os
import shutil
import zipfile
from pathlib import Path

import pytest
from PIL import Image

import guess_solo
from guess_solo.data.sources.given import data_of
from guess_solo.data.splits import labelled_only, load_splits
from guess_solo.errors import InputError, Question
from tests.data.test_listing import touch
from tests.helpers import files_at, source_of

LABELS = ["cat", "dog", "cat", "dog"]
STUDIO = "annotation_id,annotator,choice,id,image,lead_time"


def lines(header, row):
    return "\n".join(
        [header, *(row.format(k=k, c=c, a=1 - k % 2, b=k % 2) for k, c in enumerate(LABELS))]
    )


def write(root, files, text, name="labels.csv"):
    touch(root, name, *(files.format(k=k, c=c, b=k // 2) for k, c in enumerate(LABELS)))
    (root / name).write_text(text)
    return root / name


def labels_at(place, **options):
    files = files_at([place], **options)
    assert all(files.checksum(row) is not None for row in range(len(files)))
    return [
        label
        for _, label in sorted(zip((Path(p).name for p in files.paths), files.labels, strict=True))
    ]


def answering(place):
    """The labels after taking each question's first choice, and what was asked."""
    answers = {}
    while True:
        try:
            return labels_at(place, **answers), list(answers)
        except Question as question:
            assert question.key not in answers
            answers[question.key] = question.choices[0]


ROOT, LABEL = "image_root", "label_column"


@pytest.mark.parametrize(
    ("files", "header", "row", "asked"),
    [
        ("{k}.jpg", "filename, cat, dog, Unlabeled", "{k}.jpg, {a}, {b}, 0", []),
        ("{k}.jpg", "path,cat,dog,notes", "{k}.jpg,{a},{b},seen on day {k}", []),
        ("images/t{k}.jpg", "image_id,cat,dog,age", "t{k},{a}.0,{b}.0,3{k}.5", []),
        ("train_images/{k}.jpg", "image,labels", "{k}.jpg,{c}", []),
        ("set/{c}/{k}.jpg", "path,label", "{c}/{k},{c}", []),
        ("train/{c}/{k}.jpg", "photo,label", "train/{k}.jpg,{c}", []),
        (
            "media/upload/3/0a1b2c3d-{k}.jpg",
            STUDIO,
            "{k},1,{c},{k},/data/upload/3/0a1b2c3d-{k}.jpg,2.5",
            [ROOT],
        ),
        ("photos/{c}/{k}.jpg", STUDIO, "{k},1,{c},7{k},/data/upload/3/0a1b2c3d-{k}.jpg,2", [ROOT]),
        ("my photos/{k}.jpg", "image,choice", "/data/files/?d=my%20photos/{k}.jpg,{c}", [ROOT]),
        ("photos/{k}.jpg", "url,kind", "https://example.org/x/{k}.jpg?token=1,{c}", [ROOT, LABEL]),
        ("photos/{k}.jpg", "path,label", "C:\\Users\\me\\photos\\{k}.jpg,{c}", [ROOT]),
        ("photos/{k}.jpg", "path,label", "data/photos/{k}.jpg,{c}", [ROOT]),
        ("photos/{k}.jpg", "photo,species", "photos/{k}.jpg,{c}", [LABEL]),
        ("photos/a{k}.jpg", "Trip;;;\nid;Tier;Foto;kg", "{k};{c};a{k};{k},5", [LABEL]),
        ("photos/{k}.jpg", "", "photos/{k}.jpg,{c}", [LABEL]),
        ("photos/a{k}.jpg", "", "a{k},{c}", [LABEL]),
        ("photos/{k}.jpg", "type,photo,species", "image,photos/{k}.jpg,{c}", [LABEL]),
        ("photos/{k}.jpg", "shot,photo,species", "shot-{k},photos/{k}.jpg,{c}", [LABEL]),
        ("{k}.jpg", "path,species,night,blurred", "{k}.jpg,{c},{a},{b}", [LABEL]),
    ],
)
def test_only_what_cannot_be_verified_is_asked(tmp_path, files, header, row, asked):
    assert answering(write(tmp_path, files, lines(header, row))) == (LABELS, asked)


def test_a_path_may_begin_with_the_tables_own_folder(tmp_path):
    text = lines("path,label", "data/photos/{k}.jpg,{c}")
    assert labels_at(write(tmp_path / "data", "photos/{k}.jpg", text)) == LABELS


def test_one_column_of_0_and_1_is_two_classes(tmp_path):
    table = write(tmp_path, "{k}.jpg", lines("id,has_cactus", "{k},{b}"))
    assert labels_at(table) == ["0", "1", "0", "1"]


def test_named_columns_come_before_titles(tmp_path):
    text = lines("path,label,Species,cat,dog,mask", "{k}.jpg,x,{c},{a},{b},masks/{k}.png")
    write(tmp_path, "masks/{k}.png", "")
    table = write(tmp_path, "{k}.jpg", text)
    assert labels_at(table, label_column="species") == LABELS
    assert labels_at(table, label_column="cat,dog") == LABELS
    assert files_at([table], path_column="mask").paths[0] == f"{tmp_path}/masks/0.png"
    for key in ("label_column", "path_column"):
        with pytest.raises(Question, match=f"no column speces.* Give {key}='Species'"):
            files_at([table], **{key: "speces"})


def test_a_named_column_need_be_in_only_one_of_two_tables(tmp_path):
    first = write(tmp_path, "{k}.jpg", "path,species\n0.jpg,cat\n1.jpg,dog")
    second = write(tmp_path, "{k}.jpg", "path,label\n2.jpg,cat\n3.jpg,dog", "more.csv")
    assert files_at([first, second], label_column="species").labels == LABELS


@pytest.mark.parametrize("header", ["id,label", "image_id,class", "name,label", "name,kind"])
@pytest.mark.parametrize("name", ["path", "file", "image", "id"])
def test_a_class_is_not_taken_for_the_header(tmp_path, header, name):
    table = write(tmp_path, "a{k}.jpg", f"{header}\na0,road\na1,{name}\na2,road\na3,{name}")
    assert answering(table)[0] == ["road", name] * 2


@pytest.mark.parametrize("header", ["folder,filename,label", "path,name,label", "site,shot,kind"])
@pytest.mark.parametrize("above", ["", "images/"])
def test_a_path_in_two_columns(tmp_path, header, above):
    rows = [
        (site, shot, c) for (site, shot), c in zip(["a1", "a2", "b2", "b1"], LABELS, strict=True)
    ]
    touch(tmp_path, *(f"{above}{site}/{shot}.jpg" for site, shot, _ in rows))
    (table := tmp_path / "t.csv").write_text(
        "\n".join([header, *(f"{a},{b}.jpg,{c}" for a, b, c in rows)])
    )
    labels = files_at([table], label_column=header.split(",")[2]).labels
    assert labels == ["cat", "dog", "dog", "cat"]


def test_several_labels_an_image(tmp_path):
    flags = write(tmp_path, "{k}.jpg", lines("filename,dog,cat", "{k}.jpg,1,{a}"))
    assert labels_at(flags) == ["cat;dog", "dog"] * 2
    cell = json.dumps({"choices": ["é", "cat"]}).replace('"', '""')
    assert labels_at(write(tmp_path, "{k}.jpg", f'image,choice\n0.jpg,"{cell}"')) == ["cat;é"]


@pytest.mark.parametrize(
    ("header", "row", "message"),
    [
        ("photo,mask,kind", "a/{k}.jpg,b/{k}.jpg,{c}", "photo, mask, kind. Several of them lead"),
        ("photo,kind,site", "a/{k}.jpg,{c},s{a}", "holds the labels. It has: photo, kind, site"),
        ("photo,kind", "{k}.jpg,{c}", r"0\.jpg could be a.0\.jpg or b.0\.jpg"),
    ],
)
def test_two_readings_are_refused(tmp_path, header, row, message):
    write(tmp_path, "b/{k}.jpg", "")
    with pytest.raises(InputError, match=message):
        files_at([write(tmp_path, "a/{k}.jpg", lines(header, row))])


@pytest.mark.parametrize(
    ("header", "rows", "message"),
    [
        ("camera,species", ["a,cat", "a,", "b,", "b,"], "camera, species. .*label_column"),
        ("camera,species", ["a,", "a,", "b,", "b,"], "camera, species. .*label_column"),
        ("site,species", ["a,cat", "a,red fox", "b,dog", "b,Bär"], "site, species. .*label_column"),
        ("site,state", ["a,good", "a,good", "b,good", "b,good"], "site, state. .*label_column"),
        ("cat,dog,fox", ["1,0,0", "0,1,0", "0,0,1", "1,0,0.5"], "line 5: is fox a class.*'0.5'"),
        ("cat,dog,fox", ["x,,", ",x,", ",,ja", ",,ja"], "line 4: is fox a class.*'ja'"),
        ("crack,rust", ["1,0", "0,1", ",", "0,0"], "line 5 has 0 for every class"),
        ("cracked", ["1", "", "1", ""], "1 is the only label .* If an empty cell means no"),
        ("notes", ["blurred", "", "ask again", ""], "path, notes. .*label_column='notes'"),
        ("notes", ["x", "", "x", ""], "path, notes. .*label_column='notes'"),
    ],
)
def test_no_guess_takes_the_wrong_column_or_drops_a_class(tmp_path, header, rows, message):
    text = "\n".join([f"path,{header}", *(f"{k}.jpg,{row}" for k, row in enumerate(rows))])
    with pytest.raises(InputError, match=message):
        labelled_only(load_splits(data := data_of(write(tmp_path, "{k}.jpg", text)))[0], data, 1)


def test_flags_from_python_that_mark_no_class_are_not_taken_for_no_label():
    pairs = [(Image.new("RGB", (4, 4)), flags) for flags in ([1, 0], [0, 1], None, [0, 0])]
    assert load_splits(data_of(pairs[:3]))[0].labels.tolist() == [0, 1, -1]
    with pytest.raises(InputError, match="image 3 has 0 for every class"):
        labelled_only(load_splits(data := data_of(pairs))[0], data)


@pytest.mark.parametrize(
    ("rows", "labels"),
    [
        ([[1, 0, 1], [0, 1, 0], -1], ["0;2", "1", None]),
        ([[1, 0, 1], [0, 1, 0], [-1, -1, -1]], ["0;2", "1", None]),
        ([[1, 0, 1], [0, 1, 0], [float("nan")] * 3], ["0;2", "1", None]),
        ([[0, 1, -1], [1, -1, -1]], ["0;1", "1"]),
        ([[0, 2, 3], [1, -1, -1]], ["0;2;3", "1"]),
    ],
)
def test_blanks_do_not_turn_flags_into_the_numbers_of_classes(rows, labels):
    source = source_of([(Image.new("RGB", (4, 4)), row) for row in rows])
    assert list(map(source.label, range(len(rows)))) == labels


@pytest.mark.parametrize("odd", [[1, -1, 0], [1, float("nan"), 0]])
def test_a_flag_that_says_unsure_is_refused(odd):
    data = data_of([(Image.new("RGB", (4, 4)), row) for row in ([1, 0, 1], odd, [0, 1, 0])])
    with pytest.raises(InputError, match=r"image 1 has .* neither 0 nor 1"):
        labelled_only(load_splits(data)[0], data)


@pytest.mark.parametrize("cell", ["old/{k}.jpg", "{root}/old/{k}.jpg", "{k}.jpg"])
def test_no_namesake_stands_in_for_a_file_that_is_gone(tmp_path, cell):
    text = lines("path,label", cell.replace("{root}", str(tmp_path)) + ",{c}")
    table = write(
        tmp_path, "test/{k}.jpg" if cell == "{k}.jpg" else "new/{k}.jpg", text, "train.csv"
    )
    with contextlib.suppress(Question):
        assert not any(Path(path).exists() for path in files_at([table]).paths)


def test_masks_are_not_taken_for_their_images(tmp_path):
    write(tmp_path, "train_masks/{k}.png", "")
    table = write(tmp_path, "train_images/{k}.png", lines("id,label", "{k},{c}"), "train.csv")
    with pytest.raises(Question, match=r"root='.*train_images' or image_root='.*train_masks'"):
        files_at([table])
    paths = files_at([table], image_root=str(tmp_path / "train_images")).paths
    assert {Path(path).parent.name for path in paths} == {"train_images"}


def zipped(folder):
    return Path(shutil.make_archive(folder, "zip", folder.parent, folder.name))


@pytest.mark.parametrize("pack", [Path, zipped])
@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl", "_classes.csv"])
def test_a_folders_table_comes_before_its_folders(tmp_path, name, pack):
    rows = [{"file_name": f"batch{k // 2}/{k}.jpg", "label": c} for k, c in enumerate(LABELS)]
    text = "\n".join(["file_name,label", *(",".join(row.values()) for row in rows)])
    text = "\n".join(map(json.dumps, rows)) if name.endswith("jsonl") else text
    write(root := tmp_path / "set", "batch{b}/{k}.jpg", text, name)
    touch(root, "batch0/9.jpg")
    assert labels_at(pack(root)) == [*LABELS, None]
    assert labels_at(pack(root), literal=True)[0] == "batch0"


def test_metadata_that_holds_no_classes_leaves_the_folders(tmp_path):
    for header, row in [("text", "picture {k}"), ("kind,site", "{c},s{a}")]:
        text = lines(f"file_name,{header}", "{c}/{k}.jpg," + row)
        assert labels_at(write(tmp_path, "{c}/{k}.jpg", text, "metadata.csv").parent) == LABELS
    write(
        tmp_path,
        "{c}/{k}.jpg",
        lines("file_name,age,site", "{c}/{k}.jpg,y{b},s{a}"),
        "metadata.csv",
    )
    with pytest.raises(InputError, match=r"file_name, age, site.*data\.literal"):
        labelled_only(load_splits(data := data_of(tmp_path))[0], data)


@pytest.mark.parametrize("pack", [Path, zipped])
def test_an_untitled_column_does_not_overrule_folders_of_classes(tmp_path, pack):
    text = lines("file_name,camera", "{c}/{k}.jpg,c{k}").replace("c1", "c0").replace("c3", "c2")
    write(root := tmp_path / "set", "{c}/{k}.jpg", text, "metadata.csv")
    with pytest.raises(InputError, match=r"holds the labels.*camera.*data\.literal"):
        labelled_only(load_splits(data := data_of(pack(root)))[0], data)
    assert labels_at(pack(root), literal=True) == LABELS


def test_a_table_inside_an_archive(tmp_path, monkeypatch):
    write(tmp_path / "set", "images/{k}.jpg", lines("image,label", "{k}.jpg,{c}"))
    archive, real = zipped(tmp_path / "set"), Path.open

    def as_on_windows(path, *args, **options):
        try:
            return real(path, *args, **options)
        except NotADirectoryError:
            raise FileNotFoundError(2, os.strerror(2), str(path)) from None

    monkeypatch.setattr(Path, "open", as_on_windows)
    assert labels_at(archive / "set/labels.csv") == labels_at(archive) == LABELS
    with zipfile.ZipFile(archive, "a") as file:
        file.writestr("set/other.csv", "image,label\n0.jpg,dog")
    assert labels_at(archive) == [None] * 4


@pytest.mark.parametrize("name", ["labels.csv", "metadata.csv"])
@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("is_valid", ["False", "False", "True", "True"]),
        ("is_train", "1100"),
        ("split", ["train", "", "val", "val", "test"]),
        ("data set", ["Training", "train", "test", "test"]),
    ],
)
def test_a_column_gives_the_split(tmp_path, name, title, cells):
    rows = [f"{k}.jpg,{LABELS[k % 4]},{cell}" for k, cell in enumerate(cells)]
    table = write(tmp_path, "{k}.jpg", "\n".join([f"file_name,label,{title}", *rows]), name)
    touch(tmp_path, *["4.jpg"] * (len(cells) > 4))
    train, held_out = load_splits(data_of(tmp_path if name == "metadata.csv" else table))
    names = [[Path(path).stem for path in split.names()] for split in (train, held_out)]
    assert names == [["0", "1"], ["2", "3"]] and held_out.labels.tolist() == [0, 1]


@pytest.mark.parametrize(
    ("title", "cells"),
    [
        ("part", ["train", "train", "test", "tset"]),
        ("Usage", ["Training", "Training", "Training", "PublicTest"]),
        ("is_valid", ["false", "", "true", "WAHR"]),
        ("split", ["train", "train", "test", "0"]),
    ],
)
def test_an_unknown_split_does_not_get_the_held_out_rows_learnt(tmp_path, title, cells):
    rows = [f"{k}.jpg,{LABELS[k]},{cell}" for k, cell in enumerate(cells)]
    table = write(tmp_path, "{k}.jpg", "\n".join([f"path,label,{title}", *rows]))
    with pytest.raises(InputError, match=f"line 5: the column {title} .* not '{cells[3]}'"):
        load_splits(data_of(table))
    assert labels_at(table, literal=True) == LABELS


def test_unlabelled_rows_beside_splits_are_for_training(tmp_path):
    text = "path,label,split\n0.jpg,cat,train\n1.jpg,dog,train\n2.jpg,cat,test\n3.jpg,,unlabeled"
    train, held_out = load_splits(data_of(write(tmp_path, "{k}.jpg", text)))
    assert train.labels.tolist() == [0, 1, -1] and held_out.labels.tolist() == [0]


def test_a_tables_held_out_rows_are_scored_and_never_learnt_or_offered(run, images, tmp_path):
    root = shutil.copytree(images, tmp_path / "set")
    rows = [
        f"{p.relative_to(root)},{p.parent.name * (int(p.stem) < 5)},{p.parts[-3] == 'val'}"
        for p in sorted(root.glob("*/*/*.png"))
    ]
    (root / "t.csv").write_text("\n".join(["name,label,is_valid", *rows]))
    table, model = zipped(root) / "set/t.csv", guess_solo.load(run)
    model.predict(table, table)
    sizes = model.evaluate(table)["data"]
    assert (sizes["train_images"], sizes["val_images"]) == (15, 15)
    assert guess_solo.load(run)._loaded.stored_classifier().images == 15
    offered = {Path(row["path"]).parts[-3] for row in model.review(table, budget=99).to_label}
    assert offered == {"train"}


def test_another_machines_path_takes_no_namesake_from_another_class(tmp_path):
    touch(tmp_path, "photos/cat/0.jpg", "photos/cat/1.jpg")
    (table := tmp_path / "t.csv").write_text("path,label\n/old/cat/0.jpg,cat\n/old/dog/1.jpg,dog")
    paths = files_at([table], image_root=str(tmp_path)).paths
    assert paths == ["/old/dog/1.jpg", str(tmp_path / "photos/cat/0.jpg")]


def test_two_sites_do_not_share_one_sites_files(tmp_path):
    touch(tmp_path, "b/cat/0.jpg", "flat/0.jpg")
    (table := tmp_path / "t.csv").write_text("path,label\n/a/cat/0.jpg,x\n/b/cat/0.jpg,y")
    paths = files_at([table], image_root=str(tmp_path)).paths
    assert paths == ["/a/cat/0.jpg", str(tmp_path / "b/cat/0.jpg")]
    with pytest.raises(InputError, match="could both be"):
        files_at([table], image_root=str(tmp_path / "flat"))


@pytest.mark.parametrize(
    ("header", "row"),
    [("label,excluded", "{c},{b}"), ("kind,excluded", "{c},{b}"), ("excluded", "{b}")],
)
def test_a_folders_own_table_excludes_images_too(tmp_path, header, row):
    text = lines(f"file_name,{header}", "{c}/{k}.jpg," + row)
    write(tmp_path, "{c}/{k}.jpg", text, "metadata.csv")
    assert labels_at(tmp_path) == ["cat", None, "cat", None]


@pytest.mark.parametrize("place", ["table", "folder", "archive"])
@pytest.mark.parametrize("mark", ["WAHR", "blurry", "2"])
def test_an_unknown_mark_of_exclusion_is_not_taken_for_false(tmp_path, place, mark):
    text = lines("file_name,label,excluded", "{c}/{k}.jpg,{c},") + mark
    name = "metadata.csv" if place == "folder" else "labels.csv"
    table = write(root := tmp_path / "set", "{c}/{k}.jpg", text, name)
    archive = shutil.make_archive(root, "zip", root)
    data = data_of({"table": table, "folder": root, "archive": archive}[place])
    with pytest.raises(InputError, match=f"line 5: the column excluded.*true or false.*'{mark}'"):
        labelled_only(load_splits(data)[0], data)
