"""Tables and DataFrames go in, and their paths and columns come out again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import guess_solo
from guess_solo.cli import main
from tests.helpers import python


@pytest.fixture
def frame(run, images, tmp_path, monkeypatch):
    """Shuffled, with an index of its own, and paths relative to the working folder."""
    shutil.copytree(images / "val", tmp_path / "photos")
    run.rename(tmp_path / "run")
    monkeypatch.chdir(tmp_path)
    files = sorted(Path("photos").glob("*/*"))
    columns = {
        "file": list(map(str, files)),
        "label": [file.parent.name if int(file.stem) < 4 else None for file in files],
        "longitude": np.linspace(-3.5, 5, len(files)),
        "camera": range(len(files)),
        "confidence": "mine",
    }
    return pd.DataFrame(columns, index=range(100, 118)).sample(frac=1, random_state=0)


def truth(paths):
    return [Path(path).parent.name for path in paths]


def test_a_data_frame_is_a_table(frame):
    model = guess_solo.load("run").fit(frame)
    result = model.predict(frame).to_pandas()
    assert result.vote.tolist() == truth(frame.file)
    theirs = result.rename(columns={"confidence": "ours", "input_confidence": "confidence"})
    pd.testing.assert_frame_equal(theirs[frame.columns], frame)

    features = model.embed(frame.set_index("file")).to_pandas()
    assert features.index.tolist() == frame.file.tolist()
    np.testing.assert_array_equal(np.stack(features.embedding), model.embed(frame.file).embeddings)
    offered = model.review(frame, frame).to_pandas()["to_label"]
    assert set(offered.path) == set(frame.file[frame.label.isna()])


def test_a_data_frames_splits_and_columns_are_read_as_a_files(frame):
    frame = frame.assign(kind=truth(frame.file), split=["train", "train", "test"] * 6)
    report = guess_solo.load("run").evaluate(frame, label_column="kind")
    assert (report["data"]["train_images"], report["data"]["val_images"]) == (12, 6)


@pytest.mark.parametrize("title", ["path", "file"])
def test_results_merge_with_the_table_that_listed_their_images(frame, title):
    frame.rename(columns={"file": title}).to_csv("list.csv", index=False)
    assert main(["predict", "run", "list.csv", "--data=list.csv", "--out=out/a.csv"]) == 0
    assert main(["embed", "run", "list.csv", "--out=out/a.parquet"]) == 0
    assert main(["embed", "run", "list.csv", "--out=out/a.npz"]) == 0
    listed, model = pd.read_csv("list.csv"), guess_solo.load("run")

    for result in (pd.read_csv("out/a.csv"), model.predict("list.csv").to_pandas()):
        both = listed.merge(result, on=[title, "longitude", "camera"])
        assert both.vote.tolist() == truth(listed[title]) and len(result) == 18
    for result in (pd.read_parquet("out/a.parquet"), pd.DataFrame(np.load("out/a.npz")["table"])):
        assert result[title].tolist() == listed[title].tolist() and "camera" in result
    assert all(Path(path).is_absolute() for path in np.load("out/a.npz")["paths"])

    # From its other folder, the result still names its images.
    assert model.predict("photos", "out/a.csv").vote.tolist() == sorted(truth(listed[title]))


def test_ids_keep_their_type(frame):
    Path("numbered").mkdir()
    for number, file in enumerate(frame.file):
        shutil.copy(file, f"numbered/{number + 20}.png")
    pd.DataFrame({"id": range(20, 38)}).to_csv("ids.csv", index=False)
    result = guess_solo.load("run").predict("ids.csv").to_pandas()
    assert pd.read_csv("ids.csv").merge(result, on="id").vote.tolist() == truth(frame.file)


def test_a_tilde_is_the_home_folder(frame, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    model = guess_solo.load("~/run").fit("~/photos")
    model.embed("~/photos").save("~/e.npz")
    model.predict("~/photos", maps="~/maps", sort_into="~/sorted").save("~/p.csv")
    model.review("~/photos").save("~/review")
    assert not Path("~").exists() and Path("e.npz").exists() and Path("p.csv").exists()


def test_pandas_is_optional(frame):
    script = (
        "from importlib.machinery import PathFinder; find = PathFinder.find_spec;"
        "PathFinder.find_spec = lambda name, *a: None if name == 'pandas' else find(name, *a);"
        "import guess_solo;"
        "result = guess_solo.load('run').fit('photos').predict('photos'); result.save('a.csv');"
        "result.to_pandas()"
    )
    assert "needs the pandas extra" in python("-c", script, check=False).stderr
    assert Path("a.csv").exists()


def test_a_column_of_paths_keeps_its_index(frame):
    result = guess_solo.load("run").predict(frame.file).to_pandas()
    assert result.path.tolist() == frame.file.tolist() and result.index.equals(frame.index)
