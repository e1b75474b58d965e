import json

from tests.helpers import python, results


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
