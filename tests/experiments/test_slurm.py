import os
import signal
import socket
import subprocess
from types import SimpleNamespace

import pytest
import submitit

from guess_solo.errors import InputError
from guess_solo.experiments import local, slurm
from guess_solo.experiments.reproduce import write_jobs
from guess_solo.runs.checkpoints import read_checkpoint
from tests.helpers import plan_of, wait_for


def written_job(*arguments):
    [job] = plan_of(*arguments).pending()
    write_jobs([job])
    return job


@pytest.fixture
def sbatch(tmp_path, monkeypatch):
    """A stand-in for SLURM's commands, which accepts any job and keeps its script."""
    script = tmp_path / "submitted.sh"
    (tmp_path / "bin").mkdir()
    for name in ("sbatch", "srun"):
        (tmp_path / "bin" / name).write_text(f'#!/bin/sh\ncp "$1" "{script}"; echo job 12\n')
        (tmp_path / "bin" / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path / "bin"), prepend=os.pathsep)
    return script


def test_a_preempted_job_is_requeued_and_continues(trial, tmp_path):
    job = written_job(*trial, "--rows=B-Twins", "max_epochs=20")
    executor = submitit.LocalExecutor(tmp_path / "submitit")
    executor.update_parameters(timeout_min=20)
    handle = executor.submit(slurm.Task(job.command, job.log_path))
    try:
        wait_for((job.folder / "last.ckpt").exists)
        # The executor's controller passes SIGTERM on to the task, and has that as its only child.
        os.kill(int(handle.job_id), signal.SIGTERM)
        [task] = children(handle.job_id)
        wait_for(lambda: not children(task))
        assert job.needs_training() and not handle.done()

        os.kill(task, signal.SIGUSR2)
        handle.result()
    finally:
        handle.cancel()
    assert "Requeued" in handle.stdout() and "Resuming block-0" in job.log_path.read_text()
    assert not job.unscored()


def children(pid):
    found = subprocess.run(["pgrep", "-P", str(pid)], capture_output=True, check=False)
    return [int(child) for child in found.stdout.split()]


def test_the_script_asks_for_a_task_on_each_gpu(trial, sbatch):
    settings = ["--slurm=partition=gpu", "--slurm=constraint=[a100|h100]", "--slurm=time=90"]
    settings.append("--slurm=setup=[module load cuda]")
    plan = plan_of(*trial, "--rows=B-Twins", "--nodes=2", "--devices=4", *settings)
    slurm.create_executor(plan.request).submit(slurm.Task([], sbatch))
    for option in (
        *("nodes=2", "gpus-per-node=4", "ntasks-per-node=4", "time=90", "partition=gpu"),
        *("constraint='[a100|h100]'", "signal=USR2"),
    ):
        assert f"#SBATCH --{option}" in sbatch.read_text()
    assert "--cpus-per-task=8" in sbatch.read_text().partition("\nsrun ")[2]
    assert "module load cuda" in sbatch.read_text().splitlines()


@pytest.mark.parametrize(
    ("setting", "message"),
    [("gpu", "key=value"), ("time=1:00", "minutes"), ("queue=a", "queue"), ("setup=ls", "like")],
)
def test_bad_settings(trial, sbatch, setting, message):
    with pytest.raises(InputError, match=message):
        slurm.create_executor(plan_of(*trial, "--slurm", setting).request)


@pytest.mark.parametrize(("state", "submissions"), [("PENDING", 1), ("CANCELLED", 2)])
def test_a_second_start_submits_only_what_has_left_the_queue(
    trial, monkeypatch, state, submissions
):
    job, tasks = written_job(*trial, "--rows=B-Twins"), []
    handle = SimpleNamespace(job_id="12", state=state)
    handle.done = lambda force_check=False: not force_check or state == "CANCELLED"
    executor = SimpleNamespace(
        folder="", job_class=lambda *_: handle, submit=lambda task: tasks.append(task) or handle
    )
    monkeypatch.setattr(slurm, "POLL_SECONDS", 0)
    for _ in range(2):
        assert list(slurm.run_on_cluster([job], executor)) == [(job, False)]
    assert len(tasks) == submissions


@pytest.mark.slow
def test_two_tasks_train_one_block_as_two_nodes(trial):
    job = written_job(*trial, "--rows=GUESS-1-E", "--nodes=2")
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
    shared = {"NTASKS": 2, "NNODES": 2, "NTASKS_PER_NODE": 1, "LOCALID": 0, "JOB_NAME": "trial"}
    tasks = []
    for rank in range(2):
        own = {f"SLURM_{k}": str(v) for k, v in {**shared, "PROCID": rank, "NODEID": rank}.items()}
        address = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(port)}
        tasks.append(local.start(job.command, job.log_path, os.environ | own | address))
    assert [task.wait(300) for task in tasks] == [0, 0], job.log_path.read_text()
    # 48 images in batches of 8 on each of two ranks, for two epochs.
    assert read_checkpoint(job.folder / "last.ckpt")["global_step"] == 6 and not job.unscored()
