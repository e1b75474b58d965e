"""What `guess-solo reproduce` calls and prints."""

import logging
from argparse import Namespace
from pathlib import Path

import torch
from rich import box
from rich.console import Console
from rich.table import Table

from guess_solo.classify.suite.running import reproduce_adapt
from guess_solo.config.hardware import effective_rate
from guess_solo.config.schema import Wandb
from guess_solo.errors import InputError
from guess_solo.experiments import reproduce as steps
from guess_solo.experiments.plan import Plan
from guess_solo.experiments.report.tables import TextTable
from guess_solo.experiments.report.writing import check_folder, write_tables
from guess_solo.experiments.request import Request
from guess_solo.experiments.sweep import plan_after, plan_sweep
from guess_solo.messages import duration
from guess_solo.solo.lightning import quieten
from guess_solo.training.tracking import is_offline

log = logging.getLogger("guess_solo")

RESULTS = Path("results")


def reproduce(args: Namespace) -> int:
    quieten()
    if args.experiment == "adapt":
        return _adapt(args)
    request = create_request(args)
    sweep = plan_sweep(request)
    plan, failed = plan_after(sweep, request, is_estimate=True), []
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

    if settings := _wandb_of(plan):
        is_offline(settings)  # Asks for a login or warns now, since a job can do neither.
    if sweep.jobs:
        failed += _complete(sweep, args.report_only)
    if any(plan.grids()):
        plan = plan_after(sweep, request)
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
    for warning in [*plan.omissions, *_overruns(plan)]:
        log.warning("%s", warning)
    try:
        steps.check_data(plan, download=not is_dry_run)
    except InputError as error:
        if not is_dry_run:
            raise
        log.warning("%s", error)


def _overruns(plan: Plan) -> list[str]:
    """The warnings of too long a warm-up, which a job would write only to its own log."""
    warnings: dict[str, None] = {}
    for entry in plan.chosen_entries():
        job = entry.jobs[0]
        overrun = job.cfg.scheduler.describe_overrun(job.cfg.max_epochs)
        if overrun and job.block is not None:
            warnings[f"{entry.label}: {overrun}"] = None
    return list(warnings)


def _complete(plan: Plan, is_report_only: bool) -> list[str]:
    """Run and report a plan, and return the names of the jobs that failed."""
    failed = [] if is_report_only else [job.name for job in steps.run_jobs(plan)]
    sections = write_tables(plan, failed)
    for table, _ in sections:
        _print(table.as_text())
    files = "results.csv, table.md, table.tex, report.html and charts"
    log.info("Wrote %s in %s", files, plan.request.out)
    if settings := _wandb_of(plan):
        from guess_solo.experiments.report import tracking  # W&B takes seconds to load.

        tracking.publish(settings, sections, plan.request.out)
    return failed


def _wandb_of(plan: Plan) -> Wandb | None:
    settings = (job.cfg.wandb for job in plan.jobs.values())
    return next((each for each in settings if each.enabled), None)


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
        _print(table)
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
    for entry in plan.chosen_entries():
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
    if plan.further_epochs and plan.scale.is_reduced:
        notes.append(
            f"--epochs counts the paper's epochs, which the {plan.request.scale} scale shortens. "
            "max_epochs=N trains for exactly N."
        )
    flops = sum(map(steps.flops_left, pending))
    work = f"Estimate: {flops / 1e12:,.{0 if flops >= 1e14 else 2}f} TFLOP"
    if plan.request.slurm is not None:
        hours = flops / steps.GPU_FLOPS / 3600
        pace = f"{steps.GPU_FLOPS / 1e12:.0f} TFLOP/s"
        notes.append(f"{work}, or {hours:,.1f} GPU hours if a GPU sustains {pace}.")
    elif slots := steps.local_slots(plan):
        time = duration(steps.seconds_locally(plan, slots))
        notes.append(f"{work}, or roughly {time} on this machine, {len(slots)} at a time.")
    if scorings := sum(not job.needs_training() for job in pending):
        notes.append(f"That leaves out the scoring in {scorings} job(s) with nothing to train.")
    _print(TextTable(f"Plan for {plan.request.name}", [header, *map(list, rows)], notes))


def _print(text: TextTable) -> None:
    header, *rows = text.grid
    console = Console(markup=False, emoji=False, highlight=False)
    table = Table(box=box.SIMPLE_HEAD)
    for index, heading in enumerate(header):
        # Wider than the terminal is better than a figure that is cut short.
        width = max(*(len(row[index]) for row in rows), *map(len, heading.split()))
        table.add_column(heading, justify="right" if index else "left", width=width)
    for row in rows:
        table.add_row(*row)
    console.width = max(console.width, sum((c.width or 0) + 3 for c in table.columns) + 2)
    console.print(text.title, table, *text.notes, sep="\n")
