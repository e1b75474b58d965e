"""Checks a plan's data, estimates the work that it has left, and runs its jobs."""

import logging
from collections.abc import Callable
from functools import partial

from guess_solo.config.data import Data
from guess_solo.data.inventory import Inventory, take_inventory
from guess_solo.data.sources.published import is_download
from guess_solo.data.splits import named_splits
from guess_solo.errors import InputError
from guess_solo.evaluation.few_shot import draw_episodes, few_shot_splits
from guess_solo.evaluation.splits import labelled_splits, tell_if_cut
from guess_solo.experiments import slurm
from guess_solo.experiments.detection import Benchmark
from guess_solo.experiments.job import Job, ScoredOn
from guess_solo.experiments.local import Slot, divide_machine, run_locally
from guess_solo.experiments.plan import Plan
from guess_solo.methods.digest import code_digest
from guess_solo.runs.files import json_checksum, write_text
from guess_solo.runs.folder import Run
from guess_solo.runs.input_sizes import check_sizes
from guess_solo.training.cost import STEP_OVERHEAD, seconds_here
from guess_solo.training.images import training_splits

log = logging.getLogger(__name__)

JOB_SECONDS = 10
DETECTION_SECONDS_AN_IMAGE = 0.01
"""Matching anchors, suppressing boxes and aligning regions on a CPU, for the generated scenes."""
GPU_FLOPS = 1e14
"""The pace that is assumed for a GPU that cannot be timed."""


def check_data(plan: Plan, download: bool) -> None:
    """Report all data that is missing or unusable, at once and before any job starts."""
    jobs, faults = plan.pending(), {}
    for cfg in {job.cfg.name: job.cfg for job in jobs if not Run.of(job.cfg).is_started()}.values():
        check_sizes(cfg)
    feeds = {
        (job.cfg.data.model_dump_json(), job.cfg.optimizer.batch_size, job.block is None): job
        for job in jobs
    }
    targets = {data.model_dump_json(): data for job in jobs for data in job.unscored()}
    checks: list[tuple[ScoredOn, Callable[[], object]]] = [
        *((job.cfg.data, partial(_check_training, job)) for job in feeds.values()),
        *((data, partial(_check_target, data, plan.experiment.shots)) for data in targets.values()),
    ]
    for data, check in checks:
        place = data.dataset, str(getattr(data, "train_path", None))
        if place in faults or (isinstance(data, Data) and is_download(data) and not download):
            continue
        try:
            check()
        except InputError as error:
            faults[place] = f"{data.dataset}: {error}"
    if faults:
        hint = "To name another place, use --data-root DIR or --datasets NAME=FOLDER."
        hint += " --scale smoke needs no data and no network." * (plan.request.scale != "smoke")
        raise InputError("\n".join(["No job has started.", *faults.values(), hint]))


def _check_training(job: Job) -> None:
    training_splits(job.cfg, is_trained=job.block is not None)


def _check_target(data: ScoredOn, shots: list[int]) -> None:
    if not isinstance(data, Data):
        data.check_annotations()
    elif shots:
        list(draw_episodes(*few_shot_splits(data, bool(data.orbits)), max(shots)))
    else:
        labelled_splits(data)
        tell_if_cut(data)


def local_slots(plan: Plan) -> list[Slot]:
    jobs = plan.pending()
    return divide_machine(jobs[0].cfg, plan.request, len(jobs)) if jobs else []


def flops_left(job: Job) -> float:
    """The operations of a job's training, and of its fine-tuning for detection."""
    return job.flops_left() + sum(benchmark.flops(job.cfg) for benchmark in _benchmarks(job))


def seconds_locally(plan: Plan, slots: list[Slot]) -> float:
    """How long the pending jobs would take on this machine, each given to the first free slot."""
    ends, devices = [0.0] * len(slots), plan.request.devices
    for job in plan.pending():
        counted = seconds_here(job.cfg, flops_left(job) / devices, slots[0].threads)
        scenes = sum(benchmark.training_images() for benchmark in _benchmarks(job)) / devices
        uncounted = scenes * DETECTION_SECONDS_AN_IMAGE
        ends[ends.index(min(ends))] += JOB_SECONDS + STEP_OVERHEAD * counted + uncounted
    return max(ends, default=0)


def _benchmarks(job: Job) -> list[Benchmark]:
    return [target for target in job.unscored() if isinstance(target, Benchmark)]


def run_jobs(plan: Plan) -> list[Job]:
    """Run what is pending, and return the jobs that failed."""
    _record_origins(plan)
    _drop_outdated_scores(plan)
    jobs = plan.pending()
    if plan.request.slurm is None:
        outcomes = run_locally(jobs, local_slots(plan))
    else:
        outcomes = slurm.run_on_cluster(jobs, slurm.create_executor(plan.request))
    write_jobs(jobs)

    failed = []
    for count, (job, has_succeeded) in enumerate(outcomes, start=1):
        if has_succeeded:
            log.info("[%d/%d] %s is done", count, len(jobs), job.name)
        else:
            log.error("[%d/%d] %s FAILED. See %s", count, len(jobs), job.name, job.log_path)
            failed.append(job)
    return failed


def _record_origins(plan: Plan) -> None:
    """Note each run's code and images. Refuse one that was trained on other images."""
    inventories: dict[str, Inventory] = {}
    for cfg in {job.cfg.name: job.cfg for job in plan.jobs.values()}.values():
        Run.of(cfg).write_code_digest(code_digest(cfg))
        if cfg.data.is_published:
            continue
        if (key := str(cfg.data.train_path)) not in inventories:
            inventories[key] = take_inventory(named_splits(cfg.data)[0])
        Run.of(cfg).check_images(inventories[key])
        Run.of(cfg).write_inventory(inventories[key])


def _drop_outdated_scores(plan: Plan) -> None:
    """Delete a block's scores if the images that it was scored on have changed."""
    digests: dict[str, str] = {}
    for job in plan.jobs.values():
        for data in job.targets:
            if not isinstance(data, Data) or data.is_published:
                continue
            if (key := data.model_dump_json()) not in digests:
                inventories = [take_inventory(split) for split in named_splits(data) if split]
                digests[key] = json_checksum(inventories)
            record = job.scores_path(data).with_suffix(".images")
            if record.exists() and record.read_text() != digests[key]:
                log.info("The images that %s was scored on have changed.", job.name)
                job.scores_path(data).unlink(missing_ok=True)
            write_text(record, digests[key])


def write_jobs(jobs: list[Job]) -> None:
    """Lay the runs out, so that jobs of one run never write the same file."""
    by_size = sorted(jobs, key=lambda job: job.cfg.ensemble.size)
    for cfg in {job.cfg.name: job.cfg for job in by_size}.values():
        Run.of(cfg).write_config(cfg)
    for job in jobs:
        write_text(job.file, job.model_dump_json(indent=2))
