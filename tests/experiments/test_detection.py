import pytest
import torch
from torch.utils.flop_counter import FlopCounterMode

from guess_solo.cli import main
from guess_solo.data.preprocessing import Preprocessing
from guess_solo.detection.detector import create_detector
from guess_solo.detection.shapes import draw_samples
from guess_solo.detection.transfer import transfer_config
from guess_solo.experiments.detection import Benchmark
from guess_solo.experiments.report.charts import draw
from guess_solo.experiments.report.results import Result
from guess_solo.experiments.report.tables import arrange
from guess_solo.experiments.reproduce import flops_left
from guess_solo.solo.backbones import Architecture
from tests.helpers import plan_of, results
from tests.samples import write_voc

COLUMNS = {"ap", "ap50", "mask_ap50"}


def test_the_three_columns_at_smoke_scale(reproduce, tmp_path):
    arguments = ["table1", "--scale=smoke", "--rows=B-Twins", "--out", tmp_path, "precision=32"]
    assert reproduce(*arguments, "evaluation.probe_epochs=5") == 0
    rows = {r["metric"]: float(r["value"]) for r in results(tmp_path) if r["dataset"] == "shapes"}
    assert rows.keys() == COLUMNS and rows["ap50"] > rows["ap"] > 2 and rows["mask_ap50"] > 10
    table = (tmp_path / "table.md").read_text()
    assert "| B-Twins |" in table and "not run" not in table
    assert (tmp_path / "report.html").read_text().count("predictions of B-Twins</figcaption>") == 2

    assert reproduce(*arguments, "--rows=B-Twins-3,GUESS-1", "--report-only") == 0
    table = (tmp_path / "table.md").read_text()
    assert "| B-Twins-3 |" + " not run |" * 2 + " n/a |" * 3 in table
    assert "| GUESS-1 |" + " not run |" * 5 in table


def test_a_chart_of_average_precision_says_so(tmp_path):
    plan = plan_of(
        "table1", "--scale=smoke", "--rows=B-Twins", "--epochs=300,1000", "--out", tmp_path
    )
    sample = {"predictions": torch.zeros(4, 4, 3)}
    measured = [
        Result(
            e, dict.fromkeys(e.setting.metrics(e.part), (50,)), e.setting.epochs, 1, set(), sample
        )
        for e in plan.entries
    ]
    charts = [chart for chart in draw(*arrange(plan, measured)) if "against epochs" in chart.title]
    labels = [chart.figure.axes[0].get_ylabel() for chart in charts]
    assert labels == ["Top-1 (%)", "Top-1 (%)", "AP (%)", "AP50 (%)", "mask AP50 (%)"]


def test_the_estimate_counts_a_detectors_operations(tmp_path):
    [job] = plan_of("table1", "--scale=smoke", "--rows=B-Twins", "--out", tmp_path).pending()
    cfg = transfer_config({"task": "detection", "data": {"train_path": "shapes"}})
    steps = Preprocessing.of(job.cfg.augmentations[0], 1)
    detector = create_detector(Architecture.of(job.cfg).build(), steps, 3, cfg)
    annotations = {"boxes": torch.tensor([[8.0, 8, 40, 40]]), "labels": torch.tensor([1])}
    with FlopCounterMode(display=False) as counter:
        sum(detector([torch.rand(3, 64, 85)], [annotations]).values()).backward()
    each = counter.get_total_flops() * cfg.batch_size * cfg.max_steps
    assert flops_left(job) - job.flops == pytest.approx(2 * each, rel=0.2)


def test_at_paper_scale_single_blocks_get_what_data_there_is(tmp_path):
    write_voc(tmp_path / "VOCdevkit/VOC2007", trainval=draw_samples(2, 0), test=draw_samples(2, 1))
    write_voc(tmp_path / "VOCdevkit/VOC2012", trainval=draw_samples(2, 2))
    choice = ["--datasets=imagenet", "--rows=Untrained,GUESS-1,GUESS-3,B-Twins-3"]
    plan = plan_of("table1", "--scale=paper", *choice, "--data-root", tmp_path, "--out", tmp_path)
    tuned = [
        (job.name, target.dataset)
        for job in plan.jobs.values()
        for target in job.targets
        if isinstance(target, Benchmark)
    ]
    assert tuned == [("imagenet-GUESS-1-1000ep-seed5/block-0", "voc0712")]
    [omission] = plan.omissions
    assert str(tmp_path / "coco") in omission
    columns = {column.metric: column.cells for column in arrange(plan, [])[0].columns}
    assert [columns[metric]["GUESS-1"].published for metric in sorted(COLUMNS)] == [
        57.4,
        83.7,
        55.9,
    ]
    assert {columns[metric]["GUESS-3"].text(1) for metric in COLUMNS} == {"n/a"}


@pytest.mark.slow
def test_a_job_fine_tunes_on_two_ranks(tmp_path):
    arguments = ["table1", "--scale=smoke", "--rows=B-Twins", "--devices=2", f"--out={tmp_path}"]
    assert main(["reproduce", *arguments, "accelerator=cpu"]) == 0
    assert {row["metric"] for row in results(tmp_path)} > COLUMNS
