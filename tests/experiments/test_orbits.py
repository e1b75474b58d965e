import pytest

from guess_solo.errors import InputError
from guess_solo.runs.folder import Run
from tests.helpers import evaluate, plan_of, results, write_orbits

FIGURES = (
    "accuracy against labels a class", "1-shot accuracy", "labels against orbits", "t-SNE",
    "distances within and between orbits", "rectified outputs",
)  # fmt: skip


def test_the_posters_figures_at_smoke_scale(reproduce, tmp_path):
    assert (
        reproduce("orbits", "--scale=smoke", "--rows=Pixels,OJ,OJ 500 orbits", "--out", tmp_path)
        == 0
    )
    assert len(reproduce.ran) == 2
    page = (tmp_path / "report.html").read_text()
    assert all(f"{title}</figcaption>" in page for title in FIGURES)

    rows = {(row["method"], row["metric"]): row for row in results(tmp_path)}
    assert float(rows["OJ", "svm_5"]["value"]) > float(rows["Pixels", "svm_5"]["value"]) + 5
    report = evaluate(
        Run(tmp_path / "runs" / rows["OJ", "svm_5"]["run"]), ["evaluation.probe_epochs=1"]
    )
    expected = report["few_shot"]["svm"]["5"]["vote"]["mean"]
    assert float(rows["OJ", "svm_5"]["value"]) == pytest.approx(expected, abs=0.01)


def test_a_users_orbits_are_kept(reproduce, tmp_path):
    write_orbits(tmp_path / "faces/train", per_class=8)
    write_orbits(tmp_path / "faces/val", per_class=14, first=8)
    (tmp_path / "faces/val/red").rename(tmp_path / "faces/val/someone else")
    arguments = ["orbits", "--scale=smoke", "--datasets", tmp_path / "faces", "--out", tmp_path]
    configs = [job.cfg for job in plan_of(*arguments).jobs.values()]
    assert {(cfg.data.orbits, cfg.evaluation.affine) for cfg in configs} == {("files", False)}
    assert reproduce(*arguments, "--rows=OE", "max_epochs=1", "--image-size=16") == 0
    assert "rectified outputs" in (tmp_path / "report.html").read_text()


@pytest.mark.parametrize("scale", ["cpu", "gpu", "paper"])
def test_all_rows_train_for_the_same_steps_on_the_same_views(tmp_path, scale):
    jobs = plan_of("orbits", "--scale", scale, "--out", tmp_path).jobs.values()
    budgets = {(j.cfg.max_epochs, j.cfg.data.epoch_size, j.cfg.optimizer.batch_size) for j in jobs}
    assert len(jobs) == 14 and len(budgets) == 1
    views = [job.cfg.augmentations[0] for job in jobs]
    assert not any(v.rrc.enabled or v.color_jitter.prob or v.horizontal_flip.prob for v in views)


def test_a_metric_needs_its_shots(tmp_path):
    part = "{datasets: [digits], metrics: [svm_5], rows: {OJ: {recipe: orbit_joint}}}"
    (tmp_path / "own.yaml").write_text(f"{{title: Own, shots: [1], parts: [{part}]}}")
    with pytest.raises(InputError, match="svm_1, nearest_1, not svm_5"):
        plan_of(tmp_path / "own.yaml")
