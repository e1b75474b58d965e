"""Large sets, as small ones in short stretches: in parts, on several ranks, and from the store."""

import csv
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
import torch
from pyarrow import parquet

import guess_solo
from guess_solo.classify.heads import audit
from guess_solo.classify.review import choosing, lists
from guess_solo.cli import main
from guess_solo.cli.ranks import Ranks
from guess_solo.features import encoder, forward, neighbours
from tests.helpers import python
from tests.processes import on_two_ranks


@pytest.fixture(scope="module")
def adapted(digits, networks, tmp_path_factory):
    run = tmp_path_factory.mktemp("many") / "run"
    model = guess_solo.adapt(digits / "val", run, backbone=networks["teacher"], size=32)
    model.predict(digits / "val", digits / "val")
    return run


@pytest.fixture
def project(adapted, digits, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    shutil.copytree(adapted, "run")
    shutil.copytree(digits / "train", "photos")
    return guess_solo.load("run")


def test_parts_give_what_the_whole_does(project, monkeypatch):
    for file in sorted(Path("photos/digit 3").iterdir())[:19]:  # A whole stretch cannot be read.
        file.write_text("damaged")
    whole, answers = project.embed("photos"), project.predict("photos")
    monkeypatch.setattr(encoder, "IMAGES_A_PART", 9)
    again = project.predict("photos")
    assert again.vote.tolist() == answers.vote.tolist() and len(again.skipped) > 18
    np.testing.assert_allclose(again.confidence, answers.confidence, atol=1e-4)

    for out in ("a.npz", "a.parquet"):
        assert main(["embed", "run", "photos", "--out", out]) == 0
    stored, table = np.load("a.npz"), parquet.read_table("a.parquet").to_pydict()
    assert all(np.array_equal(stored[key], getattr(whole, key)) for key in stored)
    assert set(stored) == {"paths", "embeddings", "skipped"}
    assert table["path"] == whole.paths.tolist() and np.array_equal(
        table["embedding"], whole.embeddings
    )
    assert len(list(Path("a.parquet").glob("part-*"))) > 10
    assert main(["embed", "run", "photos/digit 1/1.png", "--out=a.parquet"]) == 0
    assert len(parquet.read_table("a.parquet")) == 1
    Path("a.parquet/mine.parquet").write_text("mine")
    assert main(["embed", "run", "photos", "--out=a.parquet"]) == 2


def test_a_review_in_parts_gives_the_same_lists(project, monkeypatch):
    shutil.copy("photos/digit 1/1.png", "photos/copy.png")
    whole = project.review("photos")
    monkeypatch.setattr(encoder, "IMAGES_A_PART", 30)
    parts = project.review("photos")
    for name in ("to_label", "outliers", "suspect_labels"):
        assert [r["path"] for r in getattr(parts, name)] == [
            r["path"] for r in getattr(whole, name)
        ]

    Path("run/features.sqlite").unlink()
    for module, name, value in [
        (lists, "CONSIDERED", 60),
        (audit, "MAX_KEPT", 9),
        (lists, "MAX_COMPARED", 30),
        (choosing, "SOUGHT", 5),
    ]:
        monkeypatch.setattr(module, name, value)
    short = project.review("photos", budget=10, checks=3)
    assert [row["random"] for row in short.to_label] == [False] * 7 + [True] * 3
    assert short.to_label[7] == next(row for row in whole.to_label if row["random"])
    assert {"1.png", "copy.png"} <= {Path(row["path"]).name for row in short.duplicates}


def test_a_shortlist_has_a_rare_class_that_a_random_part_would_lack(monkeypatch):
    monkeypatch.setattr(choosing, "SOUGHT", 20)
    generator = torch.Generator().manual_seed(0)
    rows = torch.eye(9, 30)[torch.arange(30_000) % 8] + 0.1 * torch.randn(
        30_000, 30, generator=generator
    )
    rows[-3:] = torch.eye(9, 30)[8]
    unsure = torch.zeros(30_000).index_fill(0, torch.tensor(77), 1)
    found = choosing.shortlist(neighbours.unit(rows), torch.arange(30_000), unsure, 500).tolist()
    assert len(found) <= 500 and {77, 29_999} <= set(found)


def test_a_command_that_finds_all_in_the_store_loads_no_network_and_no_image(project):
    code = """if True:
        import sys
        from guess_solo.cli import main
        opened = []
        sys.addaudithook(lambda event, args: event == "open" and opened.append(str(args[0])))
        assert main(["predict", "run", sys.argv[1], "--out=second.csv"]) == 0
        print([name for name in opened if name.endswith((".png", ".ckpt"))])
        print({"timm", "torchvision", "onnxruntime", "sklearn"} & set(sys.modules))
    """
    images = str(project._loaded.cfg.data.train_path)
    assert main(["predict", "run", images, "--out=first.csv"]) == 0
    assert python("-c", code, images).stdout.splitlines()[-2:] == ["[]", "set()"]
    assert Path("first.csv").read_text() == Path("second.csv").read_text()
    Path("run/block-0/last.ckpt").write_text("damaged")
    assert main(["predict", "run", images, "--out=first.csv"]) == 2


def on_a_rank(words, dies_after=None):
    """Writes down how many images this rank has embedded."""
    rank, compute, counts = Ranks.of_launcher().rank, encoder._Pass._compute, []

    def counting(self, batch):
        if rank and len(counts) == dies_after:
            os._exit(0)
        compute(self, batch)
        counts.append(len(batch))
        Path(f"rank-{rank}").write_text(str(sum(counts)))

    encoder._Pass._compute, forward.MAX_BATCH = counting, 20
    assert main(words) == 0


@pytest.mark.parametrize(("dies_after", "shares"), [(None, [100, 100]), (2, [160, 40])])
def test_two_ranks_share_the_images_and_a_lost_one_costs_its_rest(project, dies_after, shares):
    words = ["predict", "run", "photos", "--out=out.csv"]
    printed = on_two_ranks(on_a_rank, words, dies_after, cwd=Path.cwd())
    assert [int(Path(f"rank-{rank}").read_text()) for rank in (0, 1)] == shares
    assert ("A rank is lost" in printed) == bool(dies_after)
    rows, alone = (
        csv.DictReader(Path("out.csv").read_text().splitlines()),
        project.predict("photos"),
    )
    assert {row["path"]: row["vote"] for row in rows} == dict(
        zip(alone.paths, alone.vote, strict=True)
    )


def test_two_ranks_adapt_one_run(project, networks):
    words = ["adapt", "photos", "--out=new", f"--backbone={networks['teacher']}", "--minutes=0"]
    assert "is ready" in on_two_ranks(on_a_rank, [*words, "--size=32"], cwd=Path.cwd())
    assert [Path(f"rank-{rank}").read_text() for rank in (0, 1)] == ["100", "100"]


@pytest.mark.slow
def test_devices_start_their_own_ranks(project, capfd):
    assert main(["embed", "run", "photos", "--out=a.npz", "devices=2"]) == 0
    assert "Embedded 0 new image(s). The run's store had 200." in capfd.readouterr().err
