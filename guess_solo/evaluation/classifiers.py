"""From backbones to the logits of their linear probes and kNN."""

import itertools
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor, nn

from guess_solo.config.hardware import choose_device, count_workers
from guess_solo.config.schema import Config
from guess_solo.data.image_set import ImageSet
from guess_solo.data.preprocessing import PlainImages
from guess_solo.errors import InputError
from guess_solo.evaluation.features import Features, extract_features
from guess_solo.evaluation.knn import knn_logits
from guess_solo.evaluation.linear import fit_probes

BATCH_SIZE = 256
FEATURES_AT_ONCE = 2**28
"""Blocks share a pass of the probe as long as their training features fit in 1 GiB."""


def classify(
    backbones: Iterable[nn.Module], train: ImageSet, test: ImageSet, cfg: Config
) -> list[dict[str, Tensor]]:
    """For each backbone, each classifier's logits for the test images."""
    labels = torch.from_numpy(train.labels).to(choose_device(cfg))
    classes, settings = len(train.classes), cfg.evaluation
    features = (
        (features_of(backbone, train, cfg), features_of(backbone, test, cfg))
        for backbone in backbones
    )
    logits = []
    while group := _stack_some(features):
        known, queries = group
        linear = fit_probes(Features(known, labels), classes, settings.probe_epochs)(queries).cpu()
        for block in range(len(known)):
            bank = Features(known[block], labels)
            knn = knn_logits(bank, queries[block], classes, settings.knn_k)
            logits.append({"linear": linear[block], "knn": knn})
    return logits


def features_of(backbone: nn.Module, images: ImageSet, cfg: Config) -> Tensor:
    device, plain = choose_device(cfg), PlainImages(images, cfg.augmentations[0])
    vectors = extract_features(
        backbone, plain.loader(BATCH_SIZE, count_workers(cfg), device), device
    )
    if not vectors.isfinite().all():
        raise InputError("The block's features are not finite: its training diverged.")
    return vectors


def _stack_some(features: Iterator[tuple[Tensor, Tensor]]) -> list[Tensor]:
    """The next blocks' training and test features, or nothing once all are taken."""
    group = list(itertools.islice(features, 1))
    if group:
        group += itertools.islice(features, max(0, FEATURES_AT_ONCE // group[0][0].numel() - 1))
    return [torch.stack(split) for split in zip(*group, strict=True)]
