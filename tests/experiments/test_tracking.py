import json
import sys
from pathlib import Path

import pytest

from guess_solo.cli import main
from guess_solo.experiments import reproduce as steps
from tests.experiments.wandb_server import ENTITY, serving
from tests.helpers import logged, python, results
from tests.processes import Forked


def read_back(path):
    """An offline run's description, and the last value of everything that it logged."""
    lines = python("-m", "wandb", "leet", "inspect", "--json", path).stdout.splitlines()
    records = [json.loads(line) for line in lines]
    history = [record["history"]["item"] for record in records if "history" in record]
    description = next(record["run"] for record in records if "run" in record)
    return description | {"logged": {key: value for row in history for key, value in row.items()}}


def test_an_experiment_is_one_group_with_results(reproduce, trial, tmp_path, offline_wandb):
    out = tmp_path / "out"
    assert reproduce(*trial, *offline_wandb) == 0
    runs = {run["display_name"]: run for run in map(read_back, out.glob("**/*.wandb"))}
    assert {run["run_group"] for run in runs.values()} == {"trial-smoke"}
    summary = runs.pop("results")["logged"]
    assert set(runs) == {name for name in reproduce.ran if "block" in name} and len(runs) == 3

    [path] = out.glob("wandb/offline-run-*/files/media/table/results*")
    table = json.loads(path.read_text())
    assert {"measured", "published"} < set(table["columns"])
    assert [row[3] for row in table["data"]] == [float(row["value"]) for row in results(out)]
    records = [dict(zip(table["columns"], row, strict=True)) for row in table["data"]]
    base, two = (next(r for r in records if r["method"] == m) for m in ("B-Twins", "B-Twins-2"))
    assert two["difference"] == two["measured"] - base["measured"] and two["versus"] == "B-Twins"
    assert any("against cost" in caption for caption in summary["charts.captions"])

    spec = json.loads((out / "wandb-dashboard.json").read_text())["view"]["spec"]["section"]
    assert "trial-smoke" in json.dumps(spec["runSets"][0]["filters"])
    assert spec["runSets"][0]["grouping"] == [{"section": "config", "name": "row.value"}]
    curves = [json.dumps(run["config"]) for run in runs.values()]
    assert [sum(row in c for c in curves) for row in ("B-Twins, ", "GUESS-1-E, ")] == [2, 1]
    *shared, autoencoder = spec["panelBankConfig"]["sections"][1]["panels"]
    curves = {metric for panel in shared for metric in panel["config"]["metrics"]}
    assert len(curves) == 3 and all(curves < set(run["logged"]) for run in runs.values())
    assert sum(autoencoder["config"]["metrics"][0] in run["logged"] for run in runs.values()) == 1


def reproduce_in_one_process(*arguments):
    def run_here(jobs, _slots):
        for job in jobs:
            job.run()
            yield job, True

    steps.run_locally = run_here
    sys.exit(main(["reproduce", *arguments, "wandb.enabled=true"]))


@pytest.fixture
def service():
    with serving() as service:
        yield service


@pytest.fixture
def command(service, trial, tmp_path, offline_wandb, monkeypatch):
    """Starts `reproduce` for an experiment's file. Its client knows only the stand-in."""
    for name in ("WANDB_API_KEY", "WANDB_MODE"):
        monkeypatch.delenv(name, raising=False)
    home = {"HOME": tmp_path, "NETRC": tmp_path / "netrc", "WANDB_BASE_URL": service.url}

    def start(name, *more, has_login=True):
        experiment = tmp_path / f"{name}.yaml"
        experiment.write_text(Path(trial[0]).read_text())
        places = [f"--out={tmp_path / name}", f"--runs={tmp_path / 'runs'}"]
        login = {"WANDB_API_KEY": "k" * 40} if has_login else {}
        arguments = str(experiment), trial[1], *trial[3:], *places, *more
        return Forked(reproduce_in_one_process, *arguments, **home, **login)

    return start


def curve(run, metric="train_ssl_loss_epoch"):
    return {row["epoch"]: row[metric] for row in run["history"] if metric in row}


def test_online_each_table_has_every_curve_its_results_and_a_dashboard(command, service, tmp_path):
    assert f"{service.url}/{ENTITY}/guess-solo?nw=" in command("first", "--rows=B-Twins").output()
    command("second", "--rows=B-Twins,GUESS-1-E").output()
    first, second = service.group("first-smoke"), service.group("second-smoke")
    [shared] = first.keys() - {"results"}
    assert len(second) == 3 and second[shared]["row"].startswith("B-Twins, ")
    losses = logged(tmp_path / "runs" / shared, "train_ssl_loss_epoch")
    assert curve(first[shared]) == curve(second[shared]) == pytest.approx(dict(enumerate(losses)))

    tables = [json.loads(v) for k, v in service.files.items() if "media/table/results" in k]
    measured = [float(row["value"]) for row in results(tmp_path / "second")]
    assert sorted(row[3] for row in tables[-1]["data"]) == pytest.approx(sorted(measured), abs=1e-3)
    assert service.committed and any(v.startswith(b"\x89PNG") for v in service.files.values())

    runs = len(service.runs)
    command("second", "--rows=B-Twins,GUESS-1-E", "--report-only").output()
    assert len(service.runs) == runs + 1
    assert [view["displayName"] for view in service.views] == ["first-smoke", "second-smoke"]
    section = json.loads(service.views[1]["spec"])["section"]
    curves = section["panelBankConfig"]["sections"][1]["panels"]
    assert min(section["settings"]["maxRuns"], *(p["config"]["limit"] for p in curves)) >= 100


def test_without_a_login_it_ends_offline_and_a_login_sends_it_later(command, service, tmp_path):
    output = command("first", "--rows=B-Twins", has_login=False).output()
    assert output.index("no login") < output.index("is done") and not service.runs
    assert json.loads((tmp_path / "first/wandb-dashboard.json").read_text())["url"] is None

    service.refuses_views = True
    refused = command("first", "--rows=B-Twins", "--report-only")
    assert refused.wait() == 2 and "W&B did not take all of it" in refused.log.read_text()
    [block] = (run for name, run in service.group("first-smoke").items() if name != "results")
    assert list(curve(block)) == [0, 1]
