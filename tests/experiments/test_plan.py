import csv
from collections import Counter

import pytest
import torch

from guess_solo.config.fingerprint import fingerprint
from guess_solo.config.hardware import effective_rate
from guess_solo.errors import InputError
from guess_solo.experiments import local
from guess_solo.experiments.report.tables import arrange, published
from guess_solo.experiments.spec import HERE
from guess_solo.training.block import create_method
from guess_solo.training.configuring import load_config
from tests.helpers import ROOT, plan_of, write_images

PAPERS = ["table1", "table2", "table3", "barlow-variants", "ablations"]


@pytest.fixture(scope="module")
def paper(tmp_path_factory):
    """Planning builds each row's model, on the meta device, and runs its networks."""
    out = tmp_path_factory.mktemp("paper")
    return {name: plan_of(name, "--scale=paper", "--out", out) for name in PAPERS}


def entry(plan, label, dataset):
    return next(e for e in plan.entries if (e.label, e.setting.pretrain.name) == (label, dataset))


def test_every_paper_scale_job_is_built_under_the_protocol(paper):
    for plan in paper.values():
        assert {entry.label for entry in plan.entries} == plan.chosen
        for job in plan.jobs.values():
            cfg = job.cfg
            assert job.flops > 1e16 or job.block is None
            assert cfg.backbone.name == ("resnet18" if "cifar" in cfg.data.dataset else "resnet50")
            assert (cfg.optimizer.name, cfg.optimizer.batch_size) == ("adam", 1024)
            assert cfg.optimizer.lr * 1024 / 256 == 1e-3

    swav = entry(paper["table1"], "SwAV", "imagenet").jobs[0].cfg
    assert [(view.crop_size, view.num_crops) for view in swav.augmentations] == [(224, 2), (96, 6)]
    guess = entry(paper["table1"], "GUESS-1", "tiny_imagenet").jobs[0].cfg
    assert (guess.max_epochs, guess.method_kwargs["ae_pretrain_epochs"]) == (1000, 250)
    assert (guess.backbone.stem, guess.method_kwargs["proj_output_dim"]) == ("small", 2048)


def test_every_published_score_has_a_cell(paper):
    shown = {
        published(e.part.rows[e.label].published or e.label, e.setting, metric)
        for plan in paper.values()
        for e in plan.entries
        for metric in e.setting.metrics(e.part)
    }
    rows = list(csv.DictReader((HERE / "published.csv").read_text().splitlines()))
    scores = ("linear", "knn", "ap", "mask_ap")
    figures = {float(row["value"]) for row in rows if row["metric"].startswith(scores)}
    assert len(figures) > 100 and shown - {None} == figures


def test_rows_share_blocks_only_if_they_learn_the_same(paper):
    cifar = [job for job in paper["table1"].jobs.values() if job.cfg.data.dataset == "cifar10"]
    blocks = Counter(job.cfg.method for job in cifar if job.block is not None)
    assert (blocks["guess"], blocks["guess_e"], blocks["barlow_twins"]) == (5 + 1, 3, 5)
    assert all(len(job.targets) == 2 for job in paper["table2"].jobs.values())

    labels = ["GUESS-3", "GUESS-3 shared views", "GUESS-5 shared views", "GUESS-3 RandAugment"]
    plain, three, five, heavy = (
        entry(paper["ablations"], label, "tiny_imagenet").jobs[0] for label in labels
    )
    assert len({job.name for job in (plain, three, five, heavy)}) == 4
    assert five.flops == pytest.approx(5 * plain.flops)


def test_the_cost_counts_both_views_and_the_autoencoder(paper):
    twins, guess, efficient = (
        entry(paper["table1"], label, "cifar10").jobs[0].flops
        for label in ("B-Twins", "GUESS-1", "GUESS-1-E")
    )
    # The CIFAR ResNet-18 takes 0.556 G multiply-adds an image.
    assert twins == pytest.approx(1000 * 50_000 * 2 * 3 * 2 * 0.556e9, rel=0.01)
    # An autoencoder is about two backbones, and trains for 1250 epochs or, in GUESS-E, for 250.
    assert guess / twins == pytest.approx(1 + 2 * 1.25, rel=0.15)
    assert efficient / twins == pytest.approx(1 + 2 * 0.25 + 1 / 6, rel=0.1)


@pytest.mark.parametrize(("row", "recipe"), [("GUESS-1", "guess"), ("B-Twins", "barlow_twins")])
def test_the_cpu_scale_is_the_cpu_recipes(tmp_path, row, recipe):
    [job] = plan_of("table1", "--scale=cpu", "--rows", row, "--out", tmp_path).jobs.values()
    assert fingerprint(job.cfg) == fingerprint(load_config(f"{recipe}_cpu"))


def test_a_rows_rate_is_effective_and_devices_share_the_batch(tmp_path):
    choice = ["--rows=byol rate=0.003", "--datasets=cifar10", "--devices=2", "--nodes=2"]
    [job] = plan_of("rates", "--scale=gpu", *choice, "--out", tmp_path).jobs.values()
    assert job.cfg.optimizer.batch_size == 256 and job.cfg.optimizer.lr * 4 == 0.003
    assert job.cfg.data.val_fraction == job.targets[0].val_fraction == 0.1


def test_a_folder_without_a_held_out_part_is_split(trial, images):
    plan = plan_of(*trial[:3], "--datasets", images / "train")
    assert {entry.data.val_fraction for entry in plan.entries} == {0.2}


def test_a_folder_is_not_taken_for_the_data_set_of_its_name(trial, tmp_path):
    write_images(tmp_path / "cifar10", per_class=1)
    first, *_ = plan_of(*trial[:3], "--datasets", tmp_path / "cifar10").entries
    assert published("B-Twins", first.setting, "linear") is None


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("--rows=B-Twin", "Did you mean B-Twins"),
        ("--datasets=cifar-10", "Did you mean cifar10"),
        ("--devices=3", "cannot share a batch of 16"),
        ("seed=1", "--seeds"),
        ("optimizer.rl=1", r"B-Twins on .*optimizer\.rl"),
    ],
)
def test_refusals(trial, argument, message):
    with pytest.raises(InputError, match=message):
        plan_of(*trial, argument)


def test_refusals_of_files(trial, tmp_path, images):
    with pytest.raises(InputError, match="two class folders"):
        plan_of(*trial, "--datasets", images / "train/red")
    with pytest.raises(InputError, match="Did you mean table1"):
        plan_of("tabel1")
    for row, message in [
        ("Other: {recipe: guess, set: [seed=1]}", "Other on .* sets seed itself"),
        ("B-Twins: {recipe: guess}", "duplicate key B-Twins"),
    ]:
        with (tmp_path / "trial.yaml").open("a") as file:
            file.write(f"      {row}\n")
        with pytest.raises(InputError, match=message):
            plan_of(*trial)


def test_jobs_get_their_own_gpus_from_the_visible_ones(trial, monkeypatch):
    plan = plan_of(*trial, "--devices=2")
    monkeypatch.setattr(local, "choose_device", lambda _: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 5)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "7,3,4,5,1")
    slots = local.divide_machine(plan.pending()[0].cfg, plan.request, jobs=9)
    assert [slot.environment()["CUDA_VISIBLE_DEVICES"] for slot in slots] == ["7,3", "4,5"]


def test_scaling_keeps_the_autoencoders_share_and_runs_the_chosen_lengths(tmp_path):
    arguments = ["scaling", "--scale=cpu", "--rows=GUESS", f"--out={tmp_path}"]
    configs = [job.cfg for job in plan_of(*arguments, "--epochs=3,10,100").pending()]
    lengths = [(cfg.max_epochs, cfg.method_kwargs["ae_pretrain_epochs"]) for cfg in configs]
    assert lengths == [(100, 25), (10, 3), (3, 1)]
    assert {cfg.backbone.name for cfg in configs} == {"narrow"}


@pytest.mark.parametrize(
    ("words", "lengths"),
    [
        ("table1 --scale=paper --epochs=300", (300, 75)),
        ("table1 --scale=paper --epochs=2000", (2000, 250)),
        ("table1 --scale=gpu --epochs=400", (40, 10)),
        ("table1 --scale=paper max_epochs=20", (20, 5)),
        ("table1 --scale=cpu max_epochs=30", (30, 1)),
        ("table1 --scale=paper max_epochs=20 method_kwargs.ae_pretrain_epochs=50", (20, 50)),
    ],
)
def test_any_length_can_be_asked_for_and_the_autoencoder_follows(tmp_path, words, lengths):
    plan = plan_of(*words.split(), "--rows=GUESS-1", "--datasets=cifar10", f"--out={tmp_path}")
    [job], [table] = plan.pending(), arrange(plan, [])
    assert (job.cfg.max_epochs, job.cfg.method_kwargs["ae_pretrain_epochs"]) == lengths
    assert len(table.columns) == 2 and table.title.endswith(("changed)", "scale)"))
    assert "--epochs" not in words or not any(column.has_published for column in table.columns)


@pytest.mark.parametrize(
    ("asked", "jobs", "threads"), [(None, 1, [8]), ("1", 1, [1]), ("4", 9, [4, 4])]
)
def test_jobs_keep_the_users_threads(trial, monkeypatch, asked, jobs, threads):
    plan = plan_of(*trial)
    monkeypatch.setattr(local, "count_cores", lambda: 8)
    monkeypatch.delenv("OMP_NUM_THREADS")
    monkeypatch.delenv("MKL_NUM_THREADS", raising=False)
    if asked:
        monkeypatch.setenv("OMP_NUM_THREADS", asked)
    slots = local.divide_machine(plan.pending()[0].cfg, plan.request, jobs)
    assert [int(slot.environment()["OMP_NUM_THREADS"]) for slot in slots] == threads


def test_a_longer_autoencoder_changes_nothing_else(tmp_path):
    rows = "--rows=GUESS,GUESS long autoencoder"
    plan = plan_of("autoencoder", "--scale=cpu", "--epochs=10", rows, f"--out={tmp_path}")
    long, usual = (job.cfg.method_kwargs for job in plan.pending())
    assert long == usual | {"ae_pretrain_epochs": 30} and usual["ae_pretrain_epochs"] == 3


@pytest.mark.parametrize("name", sorted({p.stem for p in HERE.glob("tables/*")} - set(PAPERS)))
def test_each_of_our_own_tables_has_a_job_for_every_row(name, tmp_path):
    plan = plan_of(name, "--scale=smoke", f"--out={tmp_path}")
    assert {entry.label for entry in plan.entries if entry.jobs} == plan.chosen


def test_quicks_opponent_differs_from_it_in_the_method_alone(tmp_path):
    plan = plan_of("quick", "--scale=cpu", "--rows=Quick,Quick without decoder", "--out", tmp_path)
    quick, opponent = (
        entry(plan, label, "cifar10").jobs[0].cfg for label in ("Quick", "Quick without decoder")
    )
    assert (quick.method, opponent.method) == ("guess_plus", "barlow_twins_tuned")
    own = {"name": True, "method": True, "method_kwargs": True, "wandb": {"row"}}
    assert opponent.model_dump(exclude=own) == quick.model_dump(exclude=own)
    assert opponent.method_kwargs.items() <= quick.method_kwargs.items()


@pytest.mark.parametrize(
    ("row", "words", "rate"),
    [
        ("{recipe: guess, rate: 0.001}", ["optimizer.batch_size=64"], 0.001),
        ("{recipe: guess, rate: 0.001}", ["accumulate_grad_batches=4", "--devices=2"], 0.001),
        ("{recipe: guess, rate: 0.002, set: [optimizer.batch_size=32]}", [], 0.002),
        ("{recipe: simclr}", ["optimizer.batch_size=64"], 0.003),
        ("{recipe: guess}", ["optimizer.batch_size=64"], 0.001),
        ("{recipe: simclr}", ["optimizer.batch_size=64", "optimizer.lr=0.04"], 0.01),
        ("{recipe: mine.yaml}", [], 0.02),
    ],
)
def test_a_row_trains_at_the_rate_that_it_names(tmp_path, monkeypatch, row, words, rate):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "mine.yaml").write_text("defaults: [simclr, _self_]\noptimizer: {lr: 0.02}")
    (tmp_path / "t.yaml").write_text(
        f"title: T\nparts: [{{datasets: [digits], rows: {{A: {row}}}}}]"
    )
    [job] = plan_of("t.yaml", "--scale=cpu", "--datasets=digits", *words).jobs.values()
    assert create_method(job.cfg, 0, 10).lr == pytest.approx(rate) == effective_rate(job.cfg)


def test_a_rate_that_is_set_twice_is_refused():
    with pytest.raises(InputError, match=r"rate is 0\.0003, and optimizer\.lr sets another"):
        plan_of("rates", "--scale=smoke", "optimizer.lr=0.1")


def test_the_page_for_planning_has_the_plans_figures(paper):
    page, plan = (ROOT / "benchmarks/cost.md").read_text(encoding="utf-8"), paper["table1"]
    total = sum(job.flops for job in plan.jobs.values())
    assert f"| {total / 1e12:,.0f} | {total / 1e14 / 3600:,.0f} |" in page
    for dataset in ("cifar10", "cifar100", "tiny_imagenet", "imagenet"):
        for label in ("B-Twins", "GUESS-1", "GUESS-1-E"):
            found = entry(plan, label, dataset)
            flops, score = found.jobs[0].flops, published(label, found.setting, "linear")
            figures = f"{flops / 1e12:,.0f} | {flops / 1e14 / 3600:.1f} | {score:.2f}"
            assert f"| `paper` | `{dataset}` | `{label}` | {figures} |" in page
