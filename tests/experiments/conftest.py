import pytest

from guess_solo.cli import main
from guess_solo.experiments import reproduce as steps
from guess_solo.experiments.job import Job

EXPERIMENT = """
title: Trial
parts:
  - datasets: [cifar10]
    versus: B-Twins
    rows:
      Untrained: {recipe: barlow_twins, untrained: true}
      B-Twins: {recipe: barlow_twins}
      B-Twins-2: {recipe: barlow_twins, blocks: 2}
      GUESS-1-E: {recipe: guess_e}
"""


@pytest.fixture
def trial(tmp_path, images):
    """The arguments of a small experiment on the coloured images, whose report goes to out/."""
    (tmp_path / "trial.yaml").write_text(EXPERIMENT)
    return [
        *(str(tmp_path / "trial.yaml"), "--scale=smoke", f"--out={tmp_path / 'out'}"),
        *(f"--datasets={images}", "--image-size=12", "optimizer.batch_size=16", "max_epochs=2"),
        *("accelerator=cpu", "precision=32-true", "evaluation.probe_epochs=10"),
    ]


@pytest.fixture
def reproduce(monkeypatch):
    """The command, with its jobs in this process. `.ran` names those of the last call."""

    def run_here(jobs, _slots):
        for job in jobs:
            Job.model_validate_json(job.file.read_bytes()).run()
            command.ran.append(job.name)
            yield job, True

    def command(*args):
        command.ran = []
        return main(["reproduce", *map(str, args)])

    monkeypatch.setattr(steps, "run_locally", run_here)
    return command
