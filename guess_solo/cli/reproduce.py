"""What `guess-solo reproduce` calls and prints."""

import logging
from argparse import Namespace
from pathlib import Path

import torch
from rich import box
from rich.console import Console
from rich.table import Table

from guess_solo.config.hardware import effective_rate
from guess_solo.errors import InputError
from guess_solo.experiments import reproduce as steps
from guess_solo.experiments.adapt.running import reproduce_adapt
from guess_solo.experiments.detection import Benchmark
from guess_solo.experiments.plan import Plan
from guess_solo.experiments.report.writing import check_folder, write_tables
from guess_solo.experiments.request import Request
from guess_solo.experiments.sweep import find_winners, plan_sweep
from guess_solo.messages import duration
from guess_solo.solo.lightning import quieten

log = logging.getLogger("guess_solo")

RESULTS = Path("results")


def reproduce(args: Namespace) -> int:
    quieten()
    if args.experiment == "adapt":
        return _adapt(args)
    request = create_request(args)
    sweep = plan_sweep(request)
    plan, failed = Plan(request, find_winners(sweep), is_estimate=True), []
    plans = [sweep, plan] if sweep.jobs else [plan]
    if not args.dry_run:
        for each in plans:
            check_folder(each.request.out)
    if names := ", ".join(sweep.outdated | plan.outdated):
        log.warning("Your code has been edited, so these runs are no longer used: %s", names)
    if not args.report_only:
        for each in plans:
            _announce(each, args.dry_run)
        if args.dry_run:
            return 0

    if sweep.jobs:
        failed += _complete(sweep, args.report_only)
    if any(plan.grids()):
        plan = Plan(request, find_winners(sweep))
    failed += _complete(plan, args.report_only)
    if failed:
        log.error("Failed: %s. The same command tries again.", ", ".join(failed))
    if plan.undecided() and not args.report_only:
        rows = ", ".join(dict.fromkeys(place.label for place in plan.undecided()))
        log.error("A cell failed or all diverged, so these rows were not run: %s", rows)
        return 1
    return 1 if failed else 0


def _announce(plan: Plan, is_dry_run: bool) -> None:
    """Print the plan, and check its data."""
    _print_plan(plan)
    for omission in plan.omissions:
        log.warning("%s", omission)
    try:
        steps.check_data(plan, download=not is_dry_run)
    except InputError as error:
        if not is_dry_run:
            raise
        log.warning("%s", error)


def _complete(plan: Plan, is_report_only: bool) -> list[str]:
    """Run and report a plan, and return the names of the jobs that failed."""
    failed = [] if is_report_only else [job.name for job in steps.run_jobs(plan)]
    for table in write_tables(plan, failed):
        _print(table.title, table.grid(), table.notes)
    log.info("Wrote results.csv, table.md, table.tex and report.html in %s", plan.request.out)
    return failed


def _adapt(args: Namespace) -> int:
    if (
        args.scale
        or args.epochs
        or args.transfer
        or args.image_size
        or args.devices * args.nodes > 1
    ):
        raise InputError("reproduce adapt runs on one device, and has no scales.")
    args.out = args.out or RESULTS / "adapt"
    if may_write := not args.dry_run:
        check_folder(args.out)
    may_run = may_write and not args.report_only
    for table in reproduce_adapt(create_request(args), may_run, may_write):
        _print(table.title, table.grid(), table.notes)
    if may_write:
        log.info("Wrote results.csv and table.md in %s", args.out)
    return 0


def create_request(args: Namespace) -> Request:
    scale = args.scale or ("gpu" if torch.cuda.is_available() or args.slurm is not None else "cpu")
    out = args.out or RESULTS / f"{Path(args.experiment).stem}-{scale}"
    return Request(
        args.experiment,
        scale,
        out,
        runs=args.runs or (args.out or RESULTS) / "runs",
        rows=args.rows,
        epochs=args.epochs,
        datasets=args.datasets,
        transfer=args.transfer,
        seeds=args.seeds or Request.seeds,
        data_root=args.data_root,
        image_size=args.image_size,
        overrides=args.overrides,
        devices=args.devices,
        nodes=args.nodes,
        parallel=args.parallel,
        slurm=None if args.slurm is None else [item for item in args.slurm if item],
    )


def _print_plan(plan: Plan) -> None:
    rows: dict[tuple[str, ...], None] = {}
    for entry in plan.entries:
        if plan.is_chosen(entry.label, entry.setting):
            cfg, blocks = entry.jobs[0].cfg, [job for job in entry.jobs if job.block is not None]
            recipe = (entry.setting.pretrain.name, cfg.backbone.name, cfg.max_epochs * bool(blocks))
            rate = f"{effective_rate(cfg):.3g}" if blocks else ""
            rate = "swept" if "rate" in entry.cell and entry.place not in plan.winners else rate
            tflop = f"{sum(job.flops for job in blocks) / 1e12:,.2f}"
            rows[entry.label, *map(str, recipe), rate, str(len(blocks)), tflop] = None
    header = ["Row", "Data", "Backbone", "Epochs", "Rate", "Blocks", "TFLOP a seed"]

    pending = plan.pending()
    notes = [f"{len(pending)} of {len(plan.jobs)} jobs are left. Rows share their blocks."]
    notes += [source.describe() for source in plan.sources.values() if not source.data.is_published]
    if plan.undecided():
        notes.append("Until a grid has its best cell, this counts the cost of its first.")
    if plan.request.slurm is not None:
        hours = sum(job.flops_left() for job in pending) / 1e14 / 3600
        notes.append(f"Estimate: {hours:,.1f} GPU hours, if a GPU sustains 100 TFLOP/s.")
    elif pending:
        time, slots = duration(steps.estimate_seconds(plan)), len(steps.local_slots(plan))
        notes.append(f"Estimate: roughly {time} on this machine, {slots} at a time.")
    if scorings := sum(not job.needs_training() for job in pending):
        notes.append(f"That leaves out the scoring in {scorings} job(s) with nothing to train.")
    if tunings := sum(isinstance(t, Benchmark) for job in pending for t in job.unscored()):
        notes.append(f"That leaves out {tunings} fine-tunings for detection or segmentation.")
    _print(f"Plan for {plan.request.name}", [header, *map(list, rows)], notes)


def _print(title: str, grid: list[list[str]], notes: list[str]) -> None:
    console = Console(markup=False, emoji=False, highlight=False)
    table = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(grid[0]):
        # Wider than the terminal is better than a figure that is cut short.
        width = max(*(len(row[index]) for row in grid[1:]), *map(len, heading.split()))
        table.add_column(heading, justify="right" if index else "left", width=width)
    for row in grid[1:]:
        table.add_row(*row)
    console.width = max(console.width, sum((c.width or 0) + 3 for c in table.columns) + 2)
    console.print(title, table, *notes, sep="\n")
