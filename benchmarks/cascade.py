"""`python -m benchmarks.cascade RUN LABELS`: what a first pass with fewer pixels would save.

Each image is answered at 112 px, and the least sure ones again at the run's size. The small head
learns from the labels, or from the full head's answers for unlabelled images too, whichever does
better. That choice and the share that goes on are made with hindsight, so a product would do worse.
"""

import copy
import sys
import time
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import Ridge
from torch import Tensor

import guess_solo
from guess_solo.classify.heads import measures
from guess_solo.classify.heads.head import Answers, Head
from guess_solo.classify.suite.draws import Budget
from guess_solo.config.hardware import FAST
from guess_solo.data.classes import Classes
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.given import data_of
from guess_solo.data.splits import named_splits
from guess_solo.features.encoder import Encoder

SMALL_SIZE, MAX_IMAGES, TIMED_IMAGES, DRAWS = 112, 900, 48, 10
SHARES = (0, 0.1, 0.2, 0.3, 0.4, 0.5, 0.7)


def main(run: str, labels: str) -> None:
    loaded = guess_solo.load(run)._loaded
    images = named_splits(data_of(labels))[0].labelled().some_orbits(MAX_IMAGES)
    classes = Classes.of(images.classes)
    encoders = [loaded.encoder, _smaller(loaded.encoder)]
    full, small = (encoder.embed(images).vectors for encoder in encoders)
    targets = classes.targets(images.labels)
    head = replace(loaded.head, is_multilabel=classes.is_multilabel)
    print("ms an image, full and small:", *(f"{_ms(e, images):.0f}" for e in encoders))
    print("points lost at these shares:", *SHARES)
    for count in (5, 20):
        draws = [_losses(head, full, small, targets, count, seed) for seed in range(DRAWS)]
        by_head = np.mean(draws, axis=0)
        print(f"{count} labels a class:", *(f"{loss:.2f}" for loss in min(by_head, key=sum)))


def _smaller(encoder: Encoder) -> Encoder:
    described: Any = copy.deepcopy(encoder.networks[0])
    size = SMALL_SIZE, SMALL_SIZE
    described.network.set_input_size(size)
    return replace(
        encoder.of([described]),
        preprocessing=replace(encoder.preprocessing, resize=size, crop=size),
        runtime=encoder.runtime._replace(precision=FAST),
    )


def _ms(encoder: Encoder, images: ImageSet) -> float:
    afresh = replace(encoder, store=None)
    afresh.embed(images.select(slice(1)))
    start = time.process_time()
    afresh.embed(images.select(slice(TIMED_IMAGES)))
    return 1000 * (time.process_time() - start) / TIMED_IMAGES


def _losses(
    head: Head, full: Tensor, small: Tensor, targets: Tensor, count: int, seed: int
) -> list[list[float]]:
    """For both small heads and each share, the points lost on a random half of the images."""
    known, asked = np.array_split(np.random.default_rng(seed).permutation(len(targets)), 2)
    labelled = known[Budget(count).draw(targets[known], seed)]
    fitted = head.fit(full[:, labelled], targets[labelled])
    exact = fitted.logits(full[:, asked])
    taught = Ridge(0.1).fit(small[0, known], fitted.logits(full[:, known])[0])
    candidates = [
        head.fit(small[:, labelled], targets[labelled]).logits(small[:, asked]),
        torch.from_numpy(taught.predict(small[0, asked])).float()[None],
    ]

    def score(logits: Tensor) -> float:
        is_several = head.is_multilabel
        measure = measures.mean_average_precision if is_several else measures.balanced_accuracy
        return measure(Answers.of(logits, is_several), targets[asked])

    def loss(logits: Tensor, share: float) -> float:
        least_sure = Answers.of(logits, head.is_multilabel).belief.argsort()
        again, both = least_sure[: round(share * len(asked))], logits.clone()
        both[:, again] = exact[:, again]
        return score(exact) - score(both)

    return [[loss(logits, share) for share in SHARES] for logits in candidates]


if __name__ == "__main__":
    main(*sys.argv[1:])
