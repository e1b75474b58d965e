"""Short trainings on the digits, each of which raises `Failed` if the machine gets it wrong."""

import math
import shutil
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import torch

from guess_solo.classify.model import load
from guess_solo.config.hardware import choose_device, choose_precision
from guess_solo.config.schedule import PAPER_EPOCHS
from guess_solo.config.schema import Config, Machine
from guess_solo.experiments.data_sets import find_data_set
from guess_solo.experiments.local import Slot
from guess_solo.experiments.recipes import row_config
from guess_solo.experiments.request import Request
from guess_solo.experiments.spec import RowSpec, load_experiment, load_scale
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run, read_curve
from guess_solo.training.ensemble import pretrain

RECIPES = (
    "barlow_twins", "guess", "guess_e", "guess_plus", "barlow_twins_tuned_cpu",
    "barlow_twins_gaussian", "barlow_twins_autoencoder", "simclr", "byol", "swav", "simsiam",
    "wmse", "orbit_joint", "orbit_triplet", "orbit_encoder", "orbit_exemplar", "distil", "finetune",
    "quick_cpu",
)  # fmt: skip
BRIEF = ["max_epochs=2", "limit_train_batches=9", "limit_val_batches=1", "log_every_n_steps=1"]
ON_THE_CPU = ["accelerator=cpu", "precision=32-true"]

FIRST_STEP, LAST_STEP = 0.05, 0.3
"""How far losses may differ, as a share of the first one, or of 1 if that is more."""
FEATURES = 0.01
PATIENCE_SECONDS = 300


class Failed(Exception):
    pass


class Skipped(Exception):
    pass


@dataclass
class Checks:
    machine: Machine
    folder: Path
    runs: dict[str, Run] = field(default_factory=dict)

    def all(self) -> dict[str, Callable[[], str]]:
        """The checks by name. Each returns what it found."""
        methods = {name.removesuffix("_cpu"): partial(self.method, name) for name in RECIPES}
        return {**methods, "resuming": self.resuming, "using": self.using, "devices": self.devices}

    def method(self, recipe: str) -> str:
        ours = _losses(self._train(recipe))
        device = choose_device(self.machine)
        if (device.type, choose_precision(self.machine, device)) == ("cpu", "32-true"):
            return f"loss {ours[0]:.4g} to {ours[-1]:.4g}"
        return _compare(ours, _losses(self._train(recipe, *ON_THE_CPU)), "fp32 on the CPU")

    def resuming(self) -> str:
        before = torch.are_deterministic_algorithms_enabled()
        try:
            whole = self._train("guess", "deterministic=true", "checkpoint.keep_prev=true")
            cfg = whole.read_config().model_copy(update={"name": "resumed"})
            shutil.copytree(whole.path, (again := Run.of(cfg)).path)
            again.block_path(0).joinpath("epoch-0.ckpt").replace(again.checkpoint_path(0))
            pretrain(cfg)
        finally:
            torch.use_deterministic_algorithms(before)
        first, second = (
            read_checkpoint(r.checkpoint_path(0))["state_dict"] for r in (whole, again)
        )
        if differing := [key for key in first if not torch.equal(first[key], second[key])]:
            raise Failed(f"{len(differing)} of {len(first)} tensors differ from an unbroken run's")
        return "the same weights as an unbroken run"

    def using(self) -> str:
        path, keys = self._train("guess").path, ["evaluation.probe_epochs=20"]
        here, cpu = (load(path, [*keys, where]) for where in (self._keys()[0], ON_THE_CPU[0]))
        images = torch.rand(16, 3, 16, 16, generator=torch.Generator().manual_seed(0))
        ours, theirs = (torch.from_numpy(m.embed(images).embeddings) for m in (here, cpu))
        if not (error := float((ours - theirs).norm() / theirs.norm())) < FEATURES:
            raise Failed(f"features differ from the CPU's by {error:.1%}")
        if (score := here.evaluate()["knn"]["vote"]) < 50:
            raise Failed(f"kNN names only {score:.0f}% of the digits")
        return f"features within {error:.2%} of the CPU's, and kNN {score:.0f}%"

    def devices(self) -> str:
        kind = choose_device(self.machine).type
        count = {"cuda": torch.cuda.device_count(), "cpu": 2}.get(kind, 1)
        if count == 1:
            raise Skipped("there is one device")
        size = f"optimizer.batch_size={64 // count * count}"
        cfg = self._config("guess", size)
        cfg.name, cfg.devices, cfg.optimizer.batch_size = "together", count, 64 // count
        (run := Run.of(cfg)).write_config(cfg)
        command = [sys.executable, "-m", "guess_solo", "pretrain", f"--config={run.config_path}"]
        ended = subprocess.run(
            command,
            env=Slot(threads=1).environment(),
            capture_output=True,
            text=True,
            timeout=PATIENCE_SECONDS,
        )
        if ended.returncode:
            raise Failed(f"{count} processes ended with status {ended.returncode}\n{ended.stderr}")
        alone = _losses(self._train("guess", size))
        first = FIRST_STEP if kind == "cuda" else LAST_STEP  # Only GPUs share BatchNorm's batch.
        return f"on {count}: {_compare(_losses(run), alone, 'one', first)}"

    def _train(self, recipe: str, *keys: str) -> Run:
        if (name := " ".join([recipe, *keys])) not in self.runs:
            self.runs[name] = pretrain(self._config(recipe, *keys))
        return self.runs[name]

    def _config(self, recipe: str, *keys: str) -> Config:
        extra = (
            ["backbone.name=narrow", "backbone.pretrained=false"] if recipe == "finetune" else []
        )
        if recipe == "distil":
            extra = [f"teacher.networks=['{self._train('guess').path}']", "teacher.size=null"]
        row = RowSpec(recipe=recipe, set=[*extra, *BRIEF, *self._keys(), *keys])
        experiment = load_experiment("table1")
        scale, [part] = load_scale("smoke", experiment), experiment.parts
        request = Request("check", "smoke", self.folder, self.folder)
        cfg = row_config(row, find_data_set("digits", Path()), part, PAPER_EPOCHS, scale, request)
        cfg.name, cfg.enable_progress_bar = f"run-{len([*self.folder.iterdir()])}", False
        return cfg

    def _keys(self) -> list[str]:
        device = choose_device(self.machine)
        return [f"accelerator={device.type}", f"precision={choose_precision(self.machine, device)}"]


def _losses(run: Run) -> list[float]:
    return list(read_curve(run.block_path(0), "train_ssl_loss_step", clock="step").values())


def _compare(ours: list[float], theirs: list[float], name: str, first: float = FIRST_STEP) -> str:
    found = f"loss {ours[0]:.4g} to {ours[-1]:.4g}; {name}: {theirs[0]:.4g} to {theirs[-1]:.4g}"
    scale = max(1, abs(theirs[0]))
    for step, share in [(0, first), (-1, LAST_STEP)]:
        if not math.isclose(ours[step], theirs[step], abs_tol=share * scale):
            raise Failed(found)
    return found
