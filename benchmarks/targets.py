"""`python -m benchmarks.targets DATA`: what GUESS's target can carry, as D x D and as N x N.

DATA holds train/ and test/. Runs stay in --out, and a second start goes on.
"""

import argparse
import json
import statistics
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

import guess_solo
from guess_solo.config.hardware import keep_freed_memory
from guess_solo.config.schema import Machine
from guess_solo.data.sources.given import source_of
from guess_solo.methods import Guess, Options, Setup, Step, Target

SHARED = [
    "method=benchmarks.targets:Trial", "method_kwargs.proj_output_dim=256",
    "method_kwargs.beta=0.05", "method_kwargs.ae_frozen=true", "method_kwargs.ae_pretrain_epochs=1",
    "optimizer.batch_size=64", "optimizer.lr=0.012", "scheduler.name=warmup_cosine",
    "scheduler.warmup_epochs=0.05", "data.epoch_size=16000", "max_epochs=2", "data.num_workers=0",
]  # fmt: skip
TEACHER, DUAL = "method_kwargs.target=benchmarks.targets:Stored", "method_kwargs.loss=dual"
ROWS = {
    "T = 0": ["method_kwargs.target=none"],
    "Teacher, N x N": [TEACHER, DUAL],
    "Teacher, shuffled, N x N": [TEACHER, DUAL, "method_kwargs.target_kwargs.shuffled=true"],
    "Teacher, D x D": [TEACHER],
    "Autoencoder, N x N": [DUAL],
    "Autoencoder, D x D": [],
}
SHOTS, DRAWS = 5, 10


class Stored(Target):
    """The teacher's features of whole images, from a file, so that all rows share one pass."""

    class Options(Options):
        file: str
        shuffled: bool = False

    kept: Tensor
    mapped: Tensor
    indices: Tensor

    def __init__(self, setup: Setup) -> None:
        super().__init__(setup)
        kept, generator = torch.load(self.options.file), torch.Generator().manual_seed(0)
        kept = (
            kept[torch.randperm(len(kept), generator=generator)] if self.options.shuffled else kept
        )
        matrix = torch.randn(kept.shape[1], self.width, generator=generator)
        self.register_buffer("kept", kept, persistent=False)
        self.register_buffer("mapped", kept @ matrix, persistent=False)

    def features(self, views: Sequence[Tensor], indices: Tensor | None = None) -> Any:
        own = self.mapped[self.indices] if indices is None else self.kept[indices]
        return [own] * len(views), own.new_zeros(())


class Trial(Guess):
    def loss(self, step: Step) -> Tensor:
        self.target.indices = step.indices
        return super().loss(step)


def accuracies(model: Any, data: Path) -> tuple[float, float]:
    """Of logistic regression on all labels, and on five a class as the mean of ten draws."""
    train, test = (model.embed(data / split) for split in ("train", "test"))
    known, wanted = (np.array([Path(p).parent.name for p in own.paths]) for own in (train, test))

    def score(rows: Any) -> float:
        probe = make_pipeline(StandardScaler(), LogisticRegression(max_iter=300))
        return 100 * probe.fit(train.embeddings[rows], known[rows]).score(test.embeddings, wanted)

    rng, classes = np.random.default_rng(0), [np.flatnonzero(known == k) for k in np.unique(known)]
    draws = ([row for own in classes for row in rng.permutation(own)[:SHOTS]] for _ in range(DRAWS))
    return score(slice(None)), statistics.mean(map(score, draws))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.targets")
    parser.add_argument("data", type=Path)
    parser.add_argument("--size", type=int, default=84, help="that DINOv2-S sees (84)")
    parser.add_argument("--rows", type=int, default=len(ROWS), help="run only the first so many")
    parser.add_argument("--out", type=Path, default=Path("results/targets"))
    args = parser.parse_args()
    out, images = (args.out / args.data.name).resolve(), args.data / "train"
    keep_freed_memory(Machine())
    if not (file := out / "teacher.pt").exists():
        found = guess_solo.adapt(images, out / "teacher", size=args.size, minutes=0).embed(images)
        source = source_of(images, 3)
        assert found.paths.tolist() == [source.name(row) for row in range(len(source))]
        torch.save(torch.from_numpy(found.embeddings), file)

    print("| Target | All labels | Five a class |\n| --- | ---: | ---: |")
    for number, (label, keys) in enumerate(list(ROWS.items())[: args.rows]):
        own = [f"method_kwargs.target_kwargs.file={file}"] if TEACHER in keys else []
        scores = []
        for seed in (1, 2, 3):
            if not (path := out / f"{number}-{seed}.json").exists():
                place = [f"checkpoint.dir={out}", f"name={path.stem}", f"seed={seed}"]
                model = guess_solo.pretrain("guess_cpu", [*SHARED, *keys, *own, *place], images)
                path.write_text(json.dumps(accuracies(model, args.data)))
            scores.append(json.loads(path.read_bytes()))
        cells = (f"{np.mean(x):.1f} ± {np.std(x, ddof=1):.1f}" for x in np.transpose(scores))
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
