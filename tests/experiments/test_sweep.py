import json
import shutil

import pytest
import torch

from guess_solo.data.splits import load_splits
from guess_solo.experiments.grids import at_edges, describe
from guess_solo.experiments.plan import Plan
from guess_solo.experiments.report.tables import arrange
from guess_solo.experiments.spec import HERE, load_experiment
from guess_solo.experiments.sweep import best_cells, plan_after, plan_sweep
from guess_solo.runs.checkpoints import write_plain
from guess_solo.training.block import create_method
from tests.helpers import plan_of, results

MINE = "examples.new_loss:AlignAndSpread"


@pytest.fixture
def rows(trial, tmp_path):
    """Writes the experiment that `trial` names."""

    def write(rows, part=None, **keys):
        parts = [{"datasets": ["cifar10"], "rows": rows} | (part or {})]
        (tmp_path / "trial.yaml").write_text(json.dumps({"title": "T", "parts": parts} | keys))
        return trial

    return write


def score(entry, right):
    """Store scores by which so many of ten images are right."""
    logits, labels = torch.eye(2)[[0] * right + [1] * (10 - right)], torch.zeros(10).long()
    scores = {"linear": logits, "knn": -logits, "labels": labels, "seconds": 0, "hardware": ""}
    write_plain(scores, entry.jobs[0].scores_path(entry.data))


def test_only_the_winner_meets_the_test_split(reproduce, rows, tmp_path, capsys):
    grid = {"rate": [1e30, 0.003], "method_kwargs.spread_weight": [2]}
    command = rows({"Mine": {"method": MINE, "grid": grid}, "BT": {"method": "barlow_twins"}})
    assert reproduce(*command, "--dry-run") == 0 and not (tmp_path / "out").exists()
    assert "swept" in capsys.readouterr().out
    assert reproduce(*command, "--seeds=1,2", "--rows=Mine") == 0
    tried, final = reproduce.ran[:2], reproduce.ran[2:]
    assert all("validation-seed5" in name for name in tried) and "rate_1e+30" in str(tried)
    assert len(final) == 2 and all("-Mine-rate_0.003-spread_weight_2-" in name for name in final)
    assert {row["chosen"] for row in results(tmp_path / "out")} == {"rate=0.003 spread_weight=2"}
    table = (tmp_path / "out/table.md").read_text()
    assert "| Mine | 2 |" in table and "| BT |" not in table
    assert "an edge at rate=0.003, so" in table
    latex = (tmp_path / "out/table.tex").read_text()
    assert "has rate=0.003" in latex and "edge" not in latex and "folder" not in latex
    assert "| diverged |" in (tmp_path / "out/sweep/table.md").read_text()

    assert reproduce(*command, "--seeds=2,1", "--rows=BT") == 0 and len(reproduce.ran) == 2
    assert {row["method"] for row in results(tmp_path / "out")} == {"Mine", "BT"}
    assert reproduce(*command, "--seeds=1,2") == 0 and not reproduce.ran


def test_without_a_grid_a_sweep_reads_neither_data_nor_runs(trial, tmp_path):
    request = plan_of(*trial).request
    (tmp_path / "out/runs/broken").mkdir(parents=True)
    (tmp_path / "out/runs/broken/config.yaml").write_text("[")
    sweep = plan_sweep(request)
    assert not best_cells(sweep) and not sweep.sources


def test_a_row_whose_cells_all_diverge_is_not_run(reproduce, rows, capsys):
    assert reproduce(*rows({"Mine": {"method": MINE, "grid": {"rate": [1e30]}}})) == 1
    assert len(reproduce.ran) == 1 and "were not run: Mine" in capsys.readouterr().err


def test_each_length_has_its_own_winner_once_all_cells_are_scored(rows):
    command = rows({"A": {"method": "guess", "grid": {"rate": [1, 2, 3]}}}, {"epochs": [250, 500]})
    sweep = plan_sweep(plan_of(*command[:3]).request)
    right = {250: {"1": 5, "2": 9, "3": 7}, 500: {"1": 8, "2": 4, "3": 3}}
    for entry in sweep.entries[:-1]:
        score(entry, right[entry.place.epochs][entry.label[-1]])
    assert {place.epochs: best for place, best in best_cells(sweep).items()} == {250: [{"rate": 2}]}
    score(sweep.entries[-1], 3)
    assert [cell["rate"] for [cell] in best_cells(sweep).values()] == [2, 1]


def test_tied_cells_are_called_tied(rows):
    request = plan_of(*rows({"A": {"method": "guess", "grid": {"rate": [1, 2, 3, 4]}}})[:3]).request
    sweep = plan_sweep(request)
    for entry, right in zip(sweep.entries, [5, 9, 9, 7], strict=True):
        score(entry, right)
    [table] = arrange(plan_after(sweep, request), [])
    assert "A has rate=2 on digits. It is tied with rate=3, and first in the grid." in table.notes


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ({"set": ["augmentations=multicrop"]}, []),
        ({"grid": {"augmentations": ["multicrop"]}}, []),
        ({"set": ["augmentations=mild"]}, ["augmentations=multicrop"]),
    ],
)
def test_a_row_takes_a_file_of_a_config_group(rows, row, words):
    request = plan_of(*rows({"A": {"method": "simclr"} | row})[:3], *words).request
    [job] = Plan(request, is_estimate=True).jobs.values()
    assert [(view.crop_size, view.num_crops) for view in job.cfg.augmentations] == [
        (16, 2),
        (10, 6),
    ]


def test_a_warm_up_that_outlasts_a_row_is_named_before_any_job(reproduce, rows, capsys):
    command = rows({"A": {"method": "simclr", "set": ["scheduler.name=warmup_cosine"]}})
    assert reproduce(*command, "--dry-run") == 0
    assert "A: scheduler.warmup_epochs=10 lasts through" in capsys.readouterr().err


@pytest.mark.parametrize("validation", [None, 0.3])
@pytest.mark.parametrize("folder", ["", "train"])
def test_no_stage_sees_what_a_later_one_scores(rows, images, tmp_path, folder, validation):
    place = shutil.copytree(images / folder, tmp_path / "own")
    row = {"A": {"method": "barlow_twins", "grid": {"rate": [1, 2]}}}
    plain = {"A": {"method": "barlow_twins"}}
    stages = [plan_of(*rows(plain)[:3], f"--datasets={place}")]
    if validation:
        stages.append(plan_of(*rows(plain, validation=validation)[:3], f"--datasets={place}"))
    stages.append(
        plan_sweep(plan_of(*rows(row, validation=validation)[:3], f"--datasets={place}").request)
    )
    allowed = None
    for entry in (stage.entries[0] for stage in stages):
        train, scored = (set(split.names()) for split in load_splits(entry.jobs[0].cfg.data))
        assert scored == set(load_splits(entry.data)[1].names())
        assert scored and not train & scored and allowed in (None, train | scored)
        allowed = train


def test_validation_does_not_claim_the_test_split(reproduce, rows, images, capsys):
    assert reproduce(*rows({"A": {"method": "simclr"}}, validation=0.1), "--dry-run") == 0
    text = " ".join("".join(capsys.readouterr()).split())
    assert "Scored on: 10% of these" in text and "Held out" not in text


def test_a_method_takes_its_own_recipe_or_else_the_protocol(rows, caplog):
    named = {"a": {"recipe": "swav"}, "b": {"method": "swav"}, "c": {"method": MINE}}
    assert plan_of(*rows(named)[:3]).jobs and "ignores" not in caplog.text
    named["d"] = {"recipe": "quick_cpu", "method": MINE, "views": ["num_crops=2"]}
    a, b, c, d = (entry.jobs[0].cfg for entry in plan_of(*rows(named)[:3]).entries)
    assert a.name == b.name and c.method == d.method == MINE
    assert (c.optimizer.name, d.optimizer.name) == ("adam", "muon")


def test_rows_of_one_seed_start_from_the_same_backbone(tmp_path):
    plan = plan_of("scaling", "--scale=smoke", "--epochs=3", "--seeds=1,2", "--out", tmp_path)
    starts = {
        (e.label, e.seed): next(create_method(e.jobs[0].cfg, 0, 10).backbone.parameters())
        for e in plan.entries
        if e.label in ("B-Twins", "GUESS", "GUESS T=0") and e.setting.epochs == 3
    }
    for (_, seed), weights in starts.items():
        assert torch.equal(weights, starts["B-Twins", 1]) == (seed == 1)
    assert len(starts) == 6


def test_a_shared_run_is_named_after_the_row_that_trains_it(trial):
    plan = plan_of(*trial[:3], "--seeds=1", "method_kwargs.proj_output_dim=8")
    assert {job.cfg.name for job in plan.jobs.values()} == {
        "digits-B-Twins-proj_output_dim_8-4ep-seed1",
        "digits-GUESS-1-E-proj_output_dim_8-4ep-seed1",
    }


@pytest.mark.parametrize(
    ("row", "part", "message"),
    [
        ({"method": None}, {}, "needs a recipe or a method"),
        ({"grid": {"rate": []}}, {}, "needs a list of values for rate"),
        ({"grid": {"rate": 0.1}}, {}, "valid list"),
        ({"grid": {"rate": [0.1, 0.1]}}, {}, "a value twice"),
        ({"grid": {"rate": [0, 1]}}, {}, "numbers above 0"),
        ({"grid": {"rate": [1]}, "rate": 1}, {}, "both sets rate"),
        ({"grid": {"max_epochs": [1, 3]}}, {}, "max_epochs in its grid"),
        ({"grid": {"seed": [1, 2]}}, {}, "--seeds"),
        ({"grid": {"method_kwargs.bta": [1]}}, {}, "Did you mean method_kwargs.beta"),
        ({"grid": {key: list(range(99)) for key in "abcde"}}, {}, "limit is 500"),
        ({}, {"versus": "Min"}, "Did you mean Mine"),
        ({}, {"against": "method_kwargs.bta"}, "no row's config has a number"),
    ],
)
def test_a_faulty_row_is_refused(reproduce, rows, capsys, row, part, message):
    assert reproduce(*rows({"Mine": {"method": "guess"} | row}, part)) == 2
    assert message in capsys.readouterr().err and not reproduce.ran


def test_edges_are_of_numbers_that_could_go_further():
    grid = {"a": [3, 1, 2], "b": [0, 1], "c": [True, False], "d": ["x", "y"], "e": [1]}
    assert at_edges({"a": 2, "b": 0, "c": True, "d": "y", "e": 1}, grid) == {}
    assert at_edges({"a": 1, "b": 1, "c": False, "d": "x", "e": 1}, grid) == {"a": 1, "b": 1}


def test_a_cell_is_described_without_ambiguity():
    cell = {"a.prob": 1, "b.prob": 0.5, "optimizer.name": "lars", "method_kwargs.beta": None}
    assert describe(cell) == "a.prob=1 b.prob=0.5 optimizer.name=lars beta=null"


def test_the_papers_tables_compare_with_barlow_twins():
    names = {path.stem for path in HERE.glob("tables/*.yaml")} - {"orbits", "autoencoder"}
    parts = [part for name in names for part in load_experiment(name).parts]
    baselines = [part.rows[part.versus] for part in parts]
    assert parts and all((b.method or b.recipe).startswith("barlow_twins") for b in baselines)
