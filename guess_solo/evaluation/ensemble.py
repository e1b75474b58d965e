"""Scores and votes any torch modules, on any loaders. It needs no run and no config."""

import itertools
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from guess_solo.errors import InputError, NotFinite
from guess_solo.evaluation.protocols import protocol_logits
from guess_solo.evaluation.scores import score_protocols
from guess_solo.messages import with_progress
from guess_solo.models.modes import in_mode

NO_LABEL = -1


class _Embedded(NamedTuple):
    features: list[Tensor]
    """N x D for each backbone, on the CPU."""
    labels: list[Any]


def evaluate_ensemble(
    backbones: Iterable[nn.Module] | nn.Module,
    train_loader: Iterable[Any],
    test_loader: Iterable[Any],
    *,
    probe_epochs: int = 500,
    knn_k: int = 5,
) -> dict[str, Any]:
    """Score each backbone by linear probe and kNN, and all of them by majority vote.

    Each loader is passed over once. The backbones stay on their devices, and are left unchanged.

    Args:
        backbones: Modules from a batch of images to their features, which may differ in width.
        train_loader: Batches of `(images, labels)` to fit the classifiers on. A label is a whole
            number or a name, and -1 is none.
        test_loader: Such batches to score them on.
        probe_epochs: The linear probe's passes over the training features.
        knn_k: The number of neighbours.

    Returns:
        `linear` and `knn`, in percent, as in a run's `evaluation.json`.
    """
    is_one = isinstance(backbones, nn.Module) and not isinstance(backbones, nn.ModuleList)
    networks: list[Any] = [backbones] if is_one else list(backbones)  # type: ignore[arg-type]
    if not networks or not all(isinstance(network, nn.Module) for network in networks):
        raise InputError("backbones must be one torch module or more.")
    if min(probe_epochs, knn_k) < 1:
        raise InputError("probe_epochs and knn_k must be 1 or more.")

    with torch.inference_mode(False):  # The probe needs gradients, also in a validation hook.
        with in_mode(networks, training=False), torch.no_grad():
            train = _embed(networks, train_loader, "train_loader")
            test = _embed(networks, test_loader, "test_loader")
        labels, truth, classes = _number_classes(train.labels, test.labels)
        groups = []
        for network, known, queries in zip(networks, train.features, test.features, strict=True):
            device = _first_weight(network).device
            known, queries = known[None].to(device), queries[None].to(device)
            groups.append(protocol_logits(known, labels, queries, classes, probe_epochs, knn_k))
        return score_protocols(groups, truth)


def _embed(networks: Sequence[nn.Module], loader: Iterable[Any], name: str) -> _Embedded:
    parts: list[list[Tensor]] = [[] for _ in networks]
    labels = []
    for batch in with_progress(loader, f"Embedding {name}", _length_of(loader)):
        images, given = _unpack(batch, name)
        rows = [row for row, label in enumerate(given) if label != NO_LABEL]
        labels += [given[row] for row in rows]
        for number, network in enumerate(networks):
            parts[number].append(_features_of(network, number, images)[rows])
    if not labels:
        raise InputError(f"{name} gave no labelled image.")
    return _Embedded([torch.cat(batches) for batches in parts], labels)


def _length_of(loader: Any) -> int:
    """The number of batches, or 0 if it is not known."""
    try:
        return len(loader)
    except TypeError:
        return 0


def _unpack(batch: Any, name: str) -> tuple[Tensor, list[Any]]:
    is_pair = isinstance(batch, list | tuple) and len(batch) >= 2
    if not is_pair or not isinstance(batch[0], Tensor) or batch[0].ndim < 2:
        raise InputError(f"A batch of {name} must be (images, labels), with one tensor of images.")
    images, labels = batch[:2]
    if isinstance(labels, Tensor):
        labels = labels.flatten()
    labels = labels.tolist() if hasattr(labels, "tolist") else list(labels)
    are_classes = all(isinstance(label, str) or label % 1 == 0 for label in labels)
    if len(labels) != len(images) or not are_classes:
        raise InputError(f"{name} must give each image one label: a whole number or a name.")
    return images, labels


def _features_of(network: nn.Module, number: int, images: Tensor) -> Tensor:
    weight = _first_weight(network)
    dtype = weight.dtype if images.is_floating_point() else images.dtype
    output = network(images.to(weight.device, dtype, copy=True))  # It may work in place.
    if isinstance(output, Mapping) and "feats" in output:  # A whole solo-learn method.
        output = output["feats"]
    if not isinstance(output, Tensor) or output.ndim < 2 or len(output) != len(images):
        raise InputError(f"Backbone {number} must return a tensor with a row for each image.")
    features = output.flatten(1).float().cpu()
    if not features.isfinite().all():
        raise NotFinite(f"The features of backbone {number} are not finite.")
    return features


def _first_weight(network: nn.Module) -> Tensor:
    """A tensor with the network's device and type."""
    tensors = itertools.chain(network.parameters(), network.buffers())
    return next((tensor for tensor in tensors if tensor.is_floating_point()), torch.empty(0))


def _number_classes(train: list[Any], test: list[Any]) -> tuple[Tensor, Tensor, int]:
    """Both splits' labels as numbers from 0, and the number of classes."""
    numbers = {label: number for number, label in enumerate(sorted(set(train)))}
    if len(numbers) < 2:
        raise InputError("A classifier needs two classes or more, and train_loader has one.")
    if unknown := set(test) - numbers.keys():
        raise InputError(f"test_loader has labels that train_loader lacks: {sorted(unknown)[:5]}.")
    labels, truth = (torch.tensor([numbers[label] for label in split]) for split in (train, test))
    return labels, truth, len(numbers)
