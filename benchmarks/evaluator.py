"""The two classifiers, on features of CIFAR-10's number and the narrow backbone's width."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import torch
import torch.nn.functional as F
from lightly.utils.benchmarking import knn_predict

from benchmarks.peers import solo_knn
from benchmarks.race import Race, Ratio, Trial, timed
from benchmarks.workload import device
from guess_solo.evaluation.protocols import fit_probes, knn_logits

IMAGES, QUERIES, WIDTH, CLASSES, K = 50_000, 10_000, 256, 10, 5
BLOCKS, EPOCHS = 5, 20


def races() -> Iterator[Race]:
    contenders = {who: partial(knn, who, QUERIES) for who in ("ours", "solo-learn", "lightly")}
    yield Race(
        f"kNN of {QUERIES:,} queries among {IMAGES:,}",
        {**contenders, "ours, a tenth of the queries": partial(knn, "ours", QUERIES // 10)},
        [Ratio(("solo-learn",), "ours"), Ratio(("lightly",), "ours")],
    )
    yield Race(
        f"{EPOCHS} epochs of the linear probes of {BLOCKS} blocks",
        {"together": partial(probes, BLOCKS), "in turn": partial(probes, 1)},
        [Ratio(("in turn",), "together")],
    )


class Features(NamedTuple):
    vectors: torch.Tensor
    labels: torch.Tensor


def _features(*shape: int) -> Features:
    vectors = F.normalize(torch.randn(*shape, WIDTH, device=device()), dim=-1)
    return Features(vectors, torch.randint(CLASSES, shape[-1:], device=vectors.device))


def knn(who: str, count: int) -> Trial:
    bank, queries = _features(IMAGES), _features(count)

    def solo_learn() -> None:
        classifier = solo_knn(K)
        classifier.update(*bank, *queries)
        classifier.compute()

    def lightly() -> None:
        for chunk in queries.vectors.split(256):
            knn_predict(chunk, bank.vectors.T, bank.labels, CLASSES, K)

    def ours() -> None:
        knn_logits(*bank, queries.vectors, CLASSES, K)

    return timed({"ours": ours, "solo-learn": solo_learn, "lightly": lightly}[who])


def probes(at_once: int) -> Trial:
    vectors, labels = _features(BLOCKS, IMAGES)
    groups = [Features(group, labels) for group in vectors.split(at_once)]
    return timed(lambda: [fit_probes(*g, CLASSES, EPOCHS)(g.vectors[:, :QUERIES]) for g in groups])
