"""Images that show one to three of three shapes."""

import itertools
import json

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
import torch
from PIL import Image
from pyarrow import parquet
from sklearn.metrics import average_precision_score

import guess_solo
from guess_solo.cli import main
from guess_solo.config.data import Data
from guess_solo.data.image_set import classes_in
from guess_solo.data.sources.given import data_of
from guess_solo.data.splits import labelled_only, load_splits
from guess_solo.errors import InputError
from guess_solo.evaluation.splits import listed_splits
from tests.helpers import COLOURS, files_at, in_chromium, source_of

SETS = [list(names) for size in (1, 2) for names in itertools.combinations(COLOURS, size)]


def write_table(root, name, sets, seed):
    rng, lines = np.random.default_rng(seed), ["path,labels"]
    for number, names in enumerate(sets):
        pixels = rng.integers(100, 140, (48, 48, 3), dtype=np.uint8)
        for colour, cell in zip(names, rng.permutation(9), strict=False):
            top, left = (16 * at for at in divmod(cell, 3))
            pixels[top : top + 16, left : left + 16] = COLOURS[colour]
        Image.fromarray(pixels).save(root / f"{name}-{number:02}.png")
        lines.append(f"{name}-{number:02}.png,{'; '.join(rng.permutation(names))}")
    (root / f"{name}.csv").write_text("\n".join(lines))
    return root / f"{name}.csv"


@pytest.fixture(scope="module")
def project(networks, tmp_path_factory):
    root = tmp_path_factory.mktemp("several")
    labels = write_table(root, "train", 8 * SETS, 0)
    write_table(root, "test", [*3 * SETS, list(COLOURS)], 1)  # The last set was never labelled.
    keys = ["evaluation.probe_epochs=1"]
    guess_solo.adapt(
        labels, root / "run", labels, backbone=networks["student"], size=96, overrides=keys
    )
    return root


def test_predict_and_evaluate(project, capsys):
    truth, model = [*3 * SETS, list(COLOURS)], guess_solo.load(project / "run")
    result = model.predict(project / "test.csv")
    assert result.classes.tolist() == list(COLOURS)
    assert np.mean(result.vote == [";".join(names) for names in truth]) > 0.8
    result.save(project / "out.csv")
    assert ",blue;green;red,1.0," in (project / "out.csv").read_text()

    words = ["evaluate", str(project / "run"), f"--data={project / 'test.csv'}"]
    assert main(words) == 0 and capsys.readouterr().out.startswith("Mean average precision")
    scores = json.loads((project / "run/evaluation-test.json").read_text())["classifier"]
    flags = [[name in names for name in COLOURS] for names in truth]
    expected = 100 * average_precision_score(flags, result.probabilities)
    assert scores["mean_average_precision"]["run"] == pytest.approx(expected)
    assert [row["images"] for row in scores["classes"].values()] == [10, 10, 10]
    held_out = guess_solo.load(project / "run", [f"data.val_path={project / 'test.csv'}"])
    assert held_out.evaluate()["verdict"]["run"]["value"] > 80


def test_review_and_the_report_find_a_forgotten_label(project, tmp_path):
    lines = (project / "train.csv").read_text().splitlines()
    lines[4] = "train-03.png,blue"
    (wrong := project / "wrong.csv").write_text("\n".join(lines))
    found = guess_solo.load(project / "run").review([wrong, project / "test.csv"], wrong, 5)
    first = found.suspect_labels[0]
    assert (first["label"], first["suggested"], len(found.to_label)) == ("blue", "blue;green", 5)
    assert (
        main(["report", str(project / "run"), f"--data={wrong}", f"--out={tmp_path / 'a.html'}"])
        == 0
    )
    with in_chromium(tmp_path / "a.html") as page:
        card = page.locator("figure", has_text="train-03.png").inner_text()
        assert "Labelled blue, taken for blue;green" in card
        assert "Mean average precision" in page.inner_text("body")


def test_the_exports(project, tmp_path):
    model, paths = guess_solo.load(project / "run"), sorted(project.glob("test-*.png"))
    expected = model.predict(paths)
    session = onnxruntime.InferenceSession(model.export("onnx-classifier", tmp_path / "a.onnx")[0])
    outputs = [session.run(None, {"pixels": np.asarray(Image.open(path))}) for path in paths]
    assert [label for [label], *_ in outputs] == expected.vote.tolist()
    np.testing.assert_allclose([found[1] for found in outputs], expected.probabilities, atol=0.01)


@pytest.mark.parametrize(
    "cell", ["b;a", " a ; b ;", "a;b;a", '"[""b"", ""a""]"', "\"['a', 'b']\"", "['a' 'b']"]
)
def test_the_ways_to_write_a_list_in_a_table(tmp_path, cell):
    (table := tmp_path / "labels.csv").write_text(
        f"path,label\n1.png,{cell}\n2.png,['a']\n3.png,[]"
    )
    assert files_at([table]).labels == ["a;b", "a", None]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([["b", "a"], ("a",), []], ["a;b", "a", None]),
        (["b; a", {"a"}, None], ["a;b", "a", None]),
        ([[2, 0], [0], [1]], ["0;2", "0", "1"]),
        (torch.tensor([[1.0, 0, 1], [1, 0, 0], [0, 1, 0]]), ["0;2", "0", "1"]),
        ([np.zeros((4, 4)), [[0, 0, 2, 2]], None], [None] * 3),
    ],
)
def test_lists_from_python(labels, expected):
    source = source_of([(Image.new("RGB", (4, 4)), label) for label in labels])
    assert [source.label(k) for k in range(3)] == expected


def test_lists_in_a_parquet_file(project, tmp_path):
    image = {"bytes": (project / "test-00.png").read_bytes()}
    info = {"info": {"features": {"labels": {"feature": {"names": ["cat", "ant", "dog"]}}}}}
    table = pa.table({"image": [image] * 3, "labels": [[0, 1], [2], []]})
    parquet.write_table(
        table.replace_schema_metadata({"huggingface": json.dumps(info)}), tmp_path / "a.parquet"
    )
    assert classes_in(files_at([tmp_path / "a.parquet"])) == ["ant;cat", "dog"]


def test_flags_in_a_parquet_file(project, tmp_path):
    def written(flags):
        image = {"bytes": (project / "test-00.png").read_bytes()}
        file = tmp_path / f"{len(flags)}.parquet"
        parquet.write_table(pa.table({"image": [image] * len(flags), "labels": flags}), file)
        return file

    flags = [[1, 0, 1], [0, 1, 0], None, [], [0, 0, 0]]
    assert files_at([written(flags[:4])]).labels == ["0;2", "1", None, None]
    images = load_splits(data := data_of(written(flags)))[0]
    with pytest.raises(InputError, match="0000004 has 0 for every class"):
        labelled_only(images, data)
    paths = {"train_path": str(written(flags[:4])), "val_path": str(written(flags))}
    with pytest.raises(InputError, match="0000004 has 0 for every class"):
        listed_splits(Data(dataset="custom", **paths))


def test_a_literal_label_is_one_class(project, networks, tmp_path):
    model = guess_solo.adapt(project / "test.csv", tmp_path, backbone=networks["teacher"], size=48)
    model = guess_solo.load(model.path, ["data.literal=true"])
    assert "blue; red" in model.predict(project / "test.csv", project / "train.csv").classes
