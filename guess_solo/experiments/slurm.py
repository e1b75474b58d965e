"""Runs jobs on a SLURM cluster through submitit, one task for each GPU."""

import contextlib
import logging
import time
from collections.abc import Iterator, Sequence
from typing import Any

import submitit
import yaml

from guess_solo.errors import InputError
from guess_solo.experiments.job import Job
from guess_solo.experiments.request import Request
from guess_solo.experiments.task import Task
from guess_solo.runs.files import write_text

log = logging.getLogger(__name__)

DEFAULTS = {"time": 24 * 60, "cpus_per_task": 8}
COLLECTIONS = {
    "setup": (list, "[module load cuda]"),
    "srun_args": (list, "[--cpu-bind=none]"),
    "additional_parameters": (dict, "{reservation: name}"),
}
MAX_TIMEOUTS = 1000
POLL_SECONDS = 5


def create_executor(request: Request) -> submitit.Executor:
    settings: dict[str, Any] = {
        "job_name": request.name,
        "nodes": request.nodes,
        "gpus_per_node": request.devices,
        "ntasks_per_node": request.devices,
        **DEFAULTS,
    }
    for item in request.slurm or ():
        key, has_value, text = item.partition("=")
        if not has_value:
            raise InputError(f"--slurm takes key=value, but got {item}.")
        settings[key] = _setting(key, text)
    # Some versions of srun do not inherit it from sbatch.
    cores = f"--cpus-per-task={settings['cpus_per_task']}"
    settings["srun_args"] = [cores, *settings.get("srun_args", ())]
    try:
        executor = submitit.SlurmExecutor(request.runs.resolve() / ".slurm", MAX_TIMEOUTS)
        executor.update_parameters(**settings)
    except (RuntimeError, ValueError) as error:
        raise InputError(f"Cannot use SLURM: {error}") from error
    return executor


def _setting(key: str, text: str) -> Any:
    if key == "time" and not text.isdecimal():  # submitit computes with it.
        raise InputError(f"--slurm time is in minutes, so it cannot be {text}.")
    if key not in COLLECTIONS:  # SLURM has brackets of its own, as in constraint=[a100|h100].
        return int(text) if text.isdecimal() else text
    kind, example = COLLECTIONS[key]
    with contextlib.suppress(yaml.YAMLError):
        if isinstance(value := yaml.safe_load(text), kind):
            return value
    raise InputError(f"--slurm {key} is written like {example}, so it cannot be {text}.")


def run_on_cluster(jobs: Sequence[Job], executor: submitit.Executor) -> Iterator[tuple[Job, bool]]:
    """Yield each job as it ends, and whether it succeeded. Jobs outlive this process."""
    submitted = []
    for job in jobs:
        try:
            submitted.append((job, _attach(job, executor) or _submit(job, executor)))
        except submitit.core.utils.FailedJobError as error:
            log.error("SLURM refused %s: %s", job.name, error)
            yield job, False
    while submitted:
        time.sleep(POLL_SECONDS)
        for job, handle in [pair for pair in submitted if pair[1].done()]:
            submitted.remove((job, handle))
            yield job, not job.unscored()


def _submit(job: Job, executor: submitit.Executor) -> submitit.Job:
    handle = executor.submit(Task(job.command, job.log_path))
    write_text(job.folder / "slurm_id", handle.job_id)
    log.info("Submitted %s as %s", job.name, handle.job_id)
    return handle


def _attach(job: Job, executor: Any) -> submitit.Job | None:
    """The submission of an earlier start, if it is still queued or running."""
    path = job.folder / "slurm_id"
    if not path.exists():
        return None
    handle = executor.job_class(executor.folder, path.read_text())
    return None if handle.done(force_check=True) or handle.state == "UNKNOWN" else handle
