"""`python -m benchmarks.blocks DATA [key=value ...]`: whether blocks should differ in their views.

It trains nine blocks, three with each kind of view, and lets them vote in threes of one kind and
in threes of all kinds. DATA holds train/ and test/. Runs stay in --out, and a second start goes on.
"""

import argparse
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

import guess_solo
from guess_solo.config.hardware import keep_freed_memory
from guess_solo.config.schema import Machine
from guess_solo.evaluation.scores import top_k
from guess_solo.evaluation.vote import rank_by_vote

KINDS = {
    "The paper's": [],
    "Small crops in their own colours": [
        "rrc.crop_min_scale=0.08",
        "color_jitter.prob=0",
        "grayscale.prob=0",
    ],
    "Large crops, often grey or solarised": [
        "rrc.crop_min_scale=0.5",
        "grayscale.prob=0.5",
        "solarization.prob=0.2",
    ],
}


def top_1(logits: Tensor, labels: Tensor) -> dict[str, list[float]]:
    """`logits` are kinds x blocks x images x classes. Each block is in one vote of either sort."""
    kinds = torch.arange(len(logits))
    votes = {
        "One block": logits.flatten(0, 1)[:, None],
        "Three of one kind": logits,
        "Three of different kinds": torch.stack([logits[kinds, kinds.roll(k)] for k in (0, 1, 2)]),
    }
    return {
        name: [top_k(rank_by_vote(blocks), labels, 1) for blocks in own]
        for name, own in votes.items()
    }


def classified(config: str, keys: list[str], data: Path) -> tuple[Tensor, Tensor]:
    """One block's logits for the test images, and their labels."""
    found = guess_solo.pretrain(config, keys, data / "train").predict(data / "test")
    labels = [found.classes.tolist().index(Path(path).parent.name) for path in found.paths]
    return torch.from_numpy(found.probabilities).log(), torch.tensor(labels)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.blocks")
    parser.add_argument("data", type=Path)
    parser.add_argument("keys", nargs="*", metavar="key=value")
    parser.add_argument("--config", default="guess_cpu", help="default: %(default)s")
    parser.add_argument("--out", type=Path, default=Path("results/blocks"))
    args = parser.parse_intermixed_args()
    shared = ["data.num_workers=0", f"checkpoint.dir={args.out / args.data.name}", *args.keys]
    keep_freed_memory(Machine())

    blocks = []
    for seed, views in enumerate((own for own in KINDS.values() for _ in KINDS), start=1):
        keys = [f"name=seed-{seed}", f"seed={seed}", *(f"augmentations.0.{key}" for key in views)]
        logits, labels = classified(args.config, [*shared, *keys], args.data)
        blocks.append(logits)

    print("| Blocks | Linear top-1 | Each, in the order of the seeds |\n| --- | ---: | --- |")
    for name, own in top_1(torch.stack(blocks).unflatten(0, (len(KINDS), -1)), labels).items():
        print(f"| {name} | {np.mean(own):.1f} | {', '.join(f'{x:.1f}' for x in own)} |")


if __name__ == "__main__":
    main()
