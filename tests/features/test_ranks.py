import os
import subprocess
import time
from datetime import timedelta
from pathlib import Path

import pytest

from guess_solo.cli import main, ranks
from guess_solo.config.schema import Machine
from guess_solo.training.launching import trainer_arguments
from tests.processes import on_two_ranks

SRUN = {"SLURM_PROCID": 0, "SLURM_LOCALID": 0, "SLURM_STEP_NUM_TASKS": 4, "SLURM_NTASKS": 4}
needs_linux = pytest.mark.skipif(not Path("/proc/self/fd").exists(), reason="SLURM runs on Linux")


def wait_longer_than_for_the_arrival():
    own = ranks.Ranks.of_launcher()
    Path(f"here-{own.rank}").touch()
    while not Path(f"here-{1 - own.rank}").exists():
        time.sleep(0.01)
    ranks.ARRIVAL = timedelta(seconds=4)
    own.join()
    if not own.rank:
        time.sleep(5)
        Path("ready").touch()
    own.wait()
    assert Path("ready").exists()


def test_a_later_rank_outwaits_a_slow_first_one(tmp_path):
    assert "lost" not in on_two_ranks(wait_longer_than_for_the_arrival, cwd=tmp_path)


def meet_as_slurm_tasks():
    rank, port = os.environ.pop("RANK"), os.environ["MASTER_PORT"]
    del os.environ["MASTER_ADDR"]
    os.environ |= {"SLURM_PROCID": rank, "SLURM_LOCALID": rank, "SLURM_STEP_NUM_TASKS": "2"}
    os.environ |= {"SLURM_STEP_NODELIST": "127.0.0.1", "SLURM_JOB_ID": port, "SLURM_STEP_ID": "0"}
    os.environ["SLURM_NTASKS"] = "2"
    own = ranks.Ranks.of_launcher()
    own.join()
    own.wait()
    print(own.size, "ranks have met")


def test_sruns_tasks_find_each_other():
    assert "2 ranks have met" in on_two_ranks(meet_as_slurm_tasks)


@pytest.fixture
def under_a_task(monkeypatch):
    """Sets the variables of a command that a SLURM task has started, with or without a terminal."""
    tasks, ends = [], os.openpty()

    def start(has_terminal):
        tasks.append(subprocess.Popen(["cat"], stdin=ends[1] if has_terminal else subprocess.PIPE))
        more = {"SLURM_TASK_PID": tasks[0].pid, "SLURM_PTY_PORT": 1, "SLURM_JOB_NAME": "mine"}
        for key, value in (SRUN | more).items():
            monkeypatch.setenv(key, str(value))

    yield start
    tasks[0].kill()
    tasks[0].communicate()
    for end in ends:
        os.close(end)


@needs_linux
def test_a_command_in_sruns_shell_works_alone(under_a_task, run, images, tmp_path):
    under_a_task(has_terminal=True)
    assert ranks.Ranks.of_launcher().size == 1
    assert main(["predict", str(run), str(images / "val"), f"--out={tmp_path / 'out.csv'}"]) == 0
    [environment] = trainer_arguments(Machine(accelerator="cpu", devices=2))["plugins"]
    assert not environment.creates_processes_externally


@needs_linux
def test_an_srun_inside_that_shell_has_its_ranks(under_a_task, monkeypatch):
    under_a_task(has_terminal=False)
    monkeypatch.setenv("SLURM_NTASKS_PER_NODE", "4")
    assert ranks.Ranks.of_launcher().size == 4
    assert not trainer_arguments(Machine(accelerator="cpu", devices=4))["plugins"]


@pytest.mark.parametrize(
    ("more", "size"), [({"SLURM_PTY_PORT": 1}, 1), ({"SLURM_JOB_NAME": "bash"}, 1), ({}, 4)]
)
def test_where_the_task_is_hidden_the_variables_decide(monkeypatch, more, size):
    for key, value in (SRUN | more).items():
        monkeypatch.setenv(key, str(value))
    assert ranks.Ranks.of_launcher().size == size


def test_a_later_task_of_what_seems_a_shell_does_nothing(monkeypatch, run, images, tmp_path):
    for key, value in (SRUN | {"SLURM_PROCID": 1, "SLURM_JOB_NAME": "bash"}).items():
        monkeypatch.setenv(key, str(value))
    table, new_run = tmp_path / "out.csv", tmp_path / "new"
    assert main(["predict", str(run), str(images / "val"), f"--out={table}"]) == 0
    assert main(["adapt", str(images / "val"), f"--out={new_run}"]) == 0
    assert not table.exists() and not new_run.exists()
