"""`python -m benchmarks.targets DATA`: what GUESS's target can carry, as D x D and as N x N.

DATA holds train/ and test/. Runs stay in --out, and a second start goes on.
"""

import argparse
import json
import statistics
from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

import guess_solo
from guess_solo.config.data import Reading
from guess_solo.config.hardware import keep_freed_memory
from guess_solo.config.schema import Machine
from guess_solo.data.sources.given import source_of
from guess_solo.losses import similarity_loss
from guess_solo.losses.correlation import off_diagonal_error
from guess_solo.losses.whitening import correlation_of, many_view_terms
from guess_solo.methods import BarlowTwinsTuned, Step
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run
from guess_solo.training.block import restore_method

STEPS = ["optimizer.batch_size=64", "data.epoch_size=16000", "data.num_workers=0"]
SHARED = [*STEPS, "method=benchmarks.targets:Trial", "augmentations.0.num_crops=2"]
SHARED += ["augmentations.0.horizontal_flip.prob=0.5"]  # As on the known data sets.
ROWS = {
    "None": ("teacher", "none"),
    "DINOv2-S, N x N": ("teacher", "nxn"),
    "DINOv2-S of other images, N x N": ("teacher", "shuffled"),
    "The autoencoder, N x N": ("autoencoder", "nxn"),
    "DINOv2-S, D x D": ("teacher", "dxd"),
}
SHOTS, DRAWS, SIMILARITY_WEIGHT = 5, 10, 10


class Trial(BarlowTwinsTuned):
    """Its target's features are of whole images, and come from a file that all rows share."""

    class Options(BarlowTwinsTuned.Options):
        file: str
        form: Literal["none", "nxn", "shuffled", "dxd"]

    def __init__(self, cfg: Mapping[str, Any]) -> None:
        super().__init__(cfg)
        kept, generator = torch.load(self.options.file), torch.Generator().manual_seed(0)
        if self.options.form == "shuffled":
            kept = kept[torch.randperm(len(kept), generator=generator)]
        if self.options.form == "dxd":
            kept = kept @ torch.randn(
                len(kept.T), self.options.proj_output_dim, generator=generator
            )
        self.kept = torch.nn.Buffer(kept, persistent=False)

    def loss(self, step: Step) -> dict[str, Tensor]:
        terms, h, options = super().loss(step), self.kept[step.indices], self.options
        if options.form == "dxd":
            c, weight = many_view_terms(*step.projections, lamb=0).c, options.redundancy_weight
            terms["redundancy"] = weight * off_diagonal_error(c, correlation_of(h)) / len(h.T) ** 2
        elif options.form != "none":
            errors = torch.stack([similarity_loss(z, h) for z in step.projections])
            terms["similarity"] = SIMILARITY_WEIGHT * errors.mean()
        return terms


def features(kind: str, images: Path, out: Path, size: int) -> Tensor:
    """The autoencoder is GUESS's, pretrained for as many steps as a row trains."""
    if kind == "teacher":
        model = guess_solo.adapt(images, out / kind, size=size, minutes=0)
    else:
        keys = ["method_kwargs.ae_pretrain_epochs=2", "max_steps=1", "optimizer.lr=1e-9"]
        place = [f"checkpoint.dir={out}", f"name={kind}"]
        model = guess_solo.pretrain("guess_cpu", [*STEPS, *keys, *place], images)
        run = Run.open(model.path)
        method: Any = restore_method(run.config, 0, read_checkpoint(run.checkpoint_path(0)))
        model.backbones = [method.target.to(next(model.backbones[0].parameters()).device)]
        method.target.num_features = method.target.width
    found, source = model.embed(images), source_of(images, 3, Reading())
    assert found.paths.tolist() == [source.name(row) for row in range(len(source))]
    return torch.from_numpy(found.embeddings)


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

    print("| Target | All labels | Five a class |\n| --- | ---: | ---: |")
    for number, (label, (kind, form)) in enumerate(list(ROWS.items())[: args.rows]):
        if not (file := out / f"{kind}.pt").exists():
            torch.save(features(kind, images, out, args.size), file)
        keys = [*SHARED, f"method_kwargs.file={file}", f"method_kwargs.form={form}"]
        scores = []
        for seed in (1, 2, 3):
            if not (path := out / f"{number}-{seed}.json").exists():
                place = [f"checkpoint.dir={out}", f"name={path.stem}", f"seed={seed}"]
                model = guess_solo.pretrain("barlow_twins_tuned_cpu", [*keys, *place], images)
                path.write_text(json.dumps(accuracies(model, args.data)))
            scores.append(json.loads(path.read_bytes()))
        cells = (f"{np.mean(x):.1f} ± {np.std(x, ddof=1):.1f}" for x in np.transpose(scores))
        print(f"| {label} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
