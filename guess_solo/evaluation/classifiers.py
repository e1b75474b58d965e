"""From backbones to the logits of their linear probes and kNN."""

import itertools
from collections.abc import Callable, Iterable, Iterator

import torch
from torch import Tensor, nn

from guess_solo.config.hardware import choose_device, count_workers
from guess_solo.config.schema import Config
from guess_solo.data.image_set import ImageSet
from guess_solo.data.preprocessing import PlainImages
from guess_solo.errors import InputError
from guess_solo.evaluation.features import Features, batch_size_for, extract_features, in_precision
from guess_solo.evaluation.knn import knn_logits
from guess_solo.evaluation.linear import fit_probes

BATCH_SIZE = 256
FEATURES_AT_ONCE = 2**28
"""Blocks share a pass of the probe as long as their training features fit in 1 GiB."""


def classify(
    backbones: Iterable[nn.Module],
    train: ImageSet,
    test: ImageSet,
    cfg: Config,
    also: Callable[[Tensor, Tensor], dict[str, Tensor]] = lambda known, queries: {},
) -> list[dict[str, Tensor]]:
    """For each backbone, each classifier's logits for the test images.

    `also` may make more of its features of the two splits, before they are dropped.
    """
    labels = torch.from_numpy(train.labels).to(choose_device(cfg))
    classes, settings = len(train.classes), cfg.evaluation
    features = (
        (features_of(backbone, train, cfg), features_of(backbone, test, cfg))
        for backbone in backbones
    )
    logits = []
    for known, queries in _stacks(features):
        linear = fit_probes(Features(known, labels), classes, settings.probe_epochs)(queries).cpu()
        for block in range(len(known)):
            bank = Features(known[block], labels)
            knn = knn_logits(bank, queries[block], classes, settings.knn_k)
            logits.append(
                {"linear": linear[block], "knn": knn} | also(known[block], queries[block])
            )
    return logits


def features_of(backbone: nn.Module, images: ImageSet, cfg: Config) -> Tensor:
    device, plain = choose_device(cfg), PlainImages(images, cfg.input_view)
    size = (
        BATCH_SIZE if device.type != "cpu" else min(BATCH_SIZE, batch_size_for(plain.steps.shape))
    )
    with in_precision(cfg):
        vectors = extract_features(backbone, plain.loader(size, count_workers(cfg), device), device)
    if not vectors.isfinite().all():
        raise InputError("The block's features are not finite: its training diverged.")
    return vectors


def _stacks(features: Iterable[tuple[Tensor, Tensor]]) -> Iterator[list[Tensor]]:
    """The training and the test features of as many blocks of one width as fit."""
    for size, alike in itertools.groupby(features, lambda pair: pair[0].numel()):
        while group := list(itertools.islice(alike, max(1, FEATURES_AT_ONCE // size))):
            yield [torch.stack(split) for split in zip(*group, strict=True)]
