"""A one-node cluster of our own, from Debian's slurmctld, slurmd, slurm-client and munge."""

import contextlib
import os
import shutil
import socket
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

from tests.helpers import results, wait_for

pytestmark = [
    pytest.mark.slow,
    pytest.mark.skipif(
        not all(map(shutil.which, ["slurmctld", "slurmd", "sbatch", "munged"]))
        or os.geteuid() != 0,
        reason="needs root, and: apt install slurmctld slurmd slurm-client munge",
    ),
]

CONFIG = """
ClusterName=trial
SlurmctldHost={host}(127.0.0.1)
SlurmctldPort={ports[0]}
SlurmdPort={ports[1]}
CommunicationParameters=NoInAddrAny,NoCtldInAddrAny
AuthInfo=socket={home}/munge.socket,cred_expire=5
SlurmUser=root
StateSaveLocation={home}
SlurmdSpoolDir={home}
SlurmctldPidFile={home}/slurmctld.pid
SlurmdPidFile={home}/slurmd.pid
ProctrackType=proctrack/linuxproc
TaskPlugin=task/none
SlurmdParameters=config_overrides
SelectType=select/cons_tres
PreemptType=preempt/partition_prio
PreemptMode=REQUEUE
KillWait=5
SchedulerParameters=sched_interval=1,batch_sched_delay=0
NodeName={host} NodeAddr=127.0.0.1 CPUs=2
PartitionName=usual Nodes=ALL Default=YES PriorityTier=1
PartitionName=urgent Nodes=ALL PriorityTier=2
"""


def ask(*command):
    return subprocess.run(command, capture_output=True, text=True, timeout=60).stdout.strip()


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


@pytest.fixture
def cluster(monkeypatch):
    with contextlib.ExitStack() as stack:
        home = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        host, ports = socket.gethostname().partition(".")[0], [free_port(), free_port()]
        (home / "slurm.conf").write_text(CONFIG.format(host=host, ports=ports, home=home))
        (home / "munge.key").write_bytes(os.urandom(64))
        monkeypatch.setenv("SLURM_CONF", str(home / "slurm.conf"))

        def start(*command):
            daemon = stack.enter_context(subprocess.Popen(command))
            stack.callback(daemon.terminate)

        files = {"socket": "socket", "key-file": "key", "pid-file": "pid", "seed-file": "seed"}
        start("munged", "-F", "--force", *(f"--{k}={home}/munge.{v}" for k, v in files.items()))
        wait_for((home / "munge.socket").exists, 30)
        start("slurmctld", "-D")
        start("slurmd", "-D")
        wait_for(lambda: ask("sinfo", "-h", "-o", "%t") == "idle", 60)
        yield
        ask("scancel", "--user=root")
        wait_for(lambda: not ask("squeue", "-h"), 60)


def test_a_job_on_two_tasks_is_preempted_and_continues(cluster, trial, tmp_path):
    settings = ["--slurm=gpus_per_node=0", "--slurm=cpus_per_task=1", "--devices=2"]
    command = ["-m", "guess_solo", "reproduce", *trial, "--rows=B-Twins", *settings]
    with subprocess.Popen([sys.executable, *command, "max_epochs=150"]) as launcher:
        try:
            wait_for(lambda: any(tmp_path.rglob("last.ckpt")) or launcher.poll() is not None)
            ask("sbatch", "--partition=urgent", "--ntasks=2", "--output=/dev/null", "--wrap=true")
            assert launcher.wait(600) == 0
        finally:
            launcher.kill()
    [log] = tmp_path.rglob("job.log")
    assert "Resuming block-0" in log.read_text()
    assert [row["method"] for row in results(tmp_path / "out")] == ["B-Twins"] * 2
