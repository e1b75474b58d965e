"""The unit of work: train one block, and score it on some data sets.

`python -m guess_solo.experiments.job FILE` runs one.
"""

import contextlib
import hashlib
import logging
import sys
from pathlib import Path
from typing import Any

from filelock import FileLock
from pydantic import BaseModel
from torch import nn

from guess_solo.config.data import Data
from guess_solo.config.hardware import describe_hardware, keep_freed_memory
from guess_solo.config.schema import Config
from guess_solo.errors import NotFinite, exit_status
from guess_solo.experiments.detection import Benchmark
from guess_solo.experiments.scoring import few_shot_scores, patch_features, probe_scores
from guess_solo.messages import print_messages
from guess_solo.runs.checkpoints import (
    load_backbone,
    read_plain,
    training_state,
    write_plain,
)
from guess_solo.runs.files import write_text
from guess_solo.runs.folder import LOCK_NAME, Run
from guess_solo.runs.pretrained import untrained_backbone
from guess_solo.solo.lightning import is_rank_zero, quieten
from guess_solo.training.block import train_block
from guess_solo.training.images import load_images

log = logging.getLogger("guess_solo")

ScoredOn = Data | Benchmark


class Job(BaseModel):
    cfg: Config
    block: int | None
    """None stands for the weights that block 0 starts from."""
    is_pixels: bool = False
    """Whether the images stand in for their features."""
    patches: int | None = None
    """The width of the patch features that stand in for a backbone's."""
    targets: list[ScoredOn] = []
    flops: float = 0
    may_diverge: bool = False
    """Whether diverging is a result, as it is for a cell of a grid."""

    @property
    def folder(self) -> Path:
        run = Run.of(self.cfg)
        if self.patches:
            return run.path / f"patches-{self.patches}"
        if self.block is None:
            return run.path / ("pixels" if self.is_pixels else "untrained")
        return run.block_path(self.block)

    @property
    def checkpoint_path(self) -> Path | None:
        return None if self.block is None else Run.of(self.cfg).checkpoint_path(self.block)

    @property
    def name(self) -> str:
        return f"{self.cfg.name}/{self.folder.name}"

    @property
    def file(self) -> Path:
        return self.folder / "job.json"

    @property
    def log_path(self) -> Path:
        return self.folder / "job.log"

    @property
    def divergence_path(self) -> Path:
        return self.folder / "diverged.txt"

    @property
    def has_diverged(self) -> bool:
        return self.may_diverge and self.divergence_path.exists()

    @property
    def command(self) -> list[str]:
        return [sys.executable, "-m", "guess_solo.experiments.job", str(self.file)]

    def scores_path(self, target: ScoredOn) -> Path:
        """The file of a target's scores, beside the block and named after all they depend on."""
        source = target.model_dump_json(exclude_defaults=True)
        settings = self.cfg.evaluation.model_dump_json(exclude_defaults=True)
        digest = hashlib.sha256((source + settings).encode()).hexdigest()[:10]
        return self.folder / "scores" / f"{target.dataset}-{digest}.pt"

    def read_scores(self, target: ScoredOn) -> dict[str, Any]:
        return read_plain(self.scores_path(target))

    def unscored(self) -> list[ScoredOn]:
        targets = [] if self.has_diverged else self.targets
        return [target for target in targets if not self.scores_path(target).exists()]

    def needs_training(self) -> bool:
        return self.block is not None and not Run.of(self.cfg).is_finished(self.block)

    def flops_left(self) -> float:
        """The share of `flops` for the epochs that are left."""
        if not self.needs_training():
            return 0
        last = self.checkpoint_path
        done = training_state(last).epochs_done if last and last.exists() else 0
        return self.flops * (1 - done / self.cfg.max_epochs) if done else self.flops

    def run(self) -> None:
        try:
            self._run()
        except NotFinite as error:
            if not self.may_diverge:
                raise
            if is_rank_zero():
                write_text(self.divergence_path, f"{error}\n")

    def _run(self) -> None:
        # A launcher that was killed may have left this very job running.
        with FileLock(self.folder / LOCK_NAME) if is_rank_zero() else contextlib.nullcontext():
            targets = self.unscored()
            self._train()
            for target in targets:  # These first, as all ranks take part in them.
                if isinstance(target, Benchmark):
                    self._store(target.run(self.cfg, self.block or 0), target)
            for target in targets:
                if isinstance(target, Data) and is_rank_zero():
                    self._score(target)

    def _train(self) -> None:
        if self.block is not None and self.needs_training():
            store = Path(self.cfg.checkpoint.dir, "autoencoders")
            train_block(self.cfg, self.block, load_images(self.cfg), autoencoder_store=store)

    def _score(self, target: Data) -> None:
        log.info("Scoring on the %s data", target.dataset)
        checkpoint = self.checkpoint_path
        if checkpoint:
            backbone = load_backbone(checkpoint)
        elif self.patches:
            backbone = patch_features(self.cfg, self.patches)
        else:
            backbone = nn.Flatten() if self.is_pixels else untrained_backbone(self.cfg)
        cfg = self.cfg.model_copy(update={"data": self.cfg.data.pointing_at(target)})
        if cfg.evaluation.shots:
            scores = few_shot_scores(cfg, backbone, checkpoint)
        else:
            scores = probe_scores(cfg, backbone)
        self._store(scores, target)

    def _store(self, scores: dict[str, Any], target: ScoredOn) -> None:
        if is_rank_zero():
            seconds = training_state(self.checkpoint_path).seconds if self.checkpoint_path else 0.0
            cost = {"seconds": seconds, "hardware": describe_hardware(self.cfg)}
            write_plain(scores | cost, self.scores_path(target))


if __name__ == "__main__":
    print_messages()
    quieten()
    job = Job.model_validate_json(Path(sys.argv[1]).read_bytes())
    keep_freed_memory(job.cfg)
    sys.exit(exit_status(job.run))
