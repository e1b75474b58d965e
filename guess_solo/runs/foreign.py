"""Finds a backbone in anybody's checkpoint, under whatever wrapper and prefix."""

import functools
import re
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from guess_solo.config.provenance import Provenance
from guess_solo.data.archives import Stamp, stamp
from guess_solo.errors import InputError
from guess_solo.messages import log, printable
from guess_solo.models.backbones import RESNETS
from guess_solo.runs.checkpoints import describe_misfit, read_foreign_checkpoint, strip_prefix
from guess_solo.runs.records import recorded_provenance, records_beside
from guess_solo.solo.backbones import Architecture, has_other_heads

Weights = dict[str, Tensor]

SOLO_PREFIXES = ("state_dict.backbone.", "state_dict.encoder.")
"""Where solo-learn's main branch keeps its backbone, and where its release does."""
PROBE = "state_dict.classifier.weight"
HEAD = re.compile(r"(fc|mask_token|\w*(head|classifier|proj|pred|prototypes|decoder)\w*)(\.|$)")
"""Keys that may stand beside a backbone's own, and are no part of it."""
COPY = re.compile(r"momentum|teacher|target|autoencoder|(^|[._])(ema|k|key)[._]")
"""Prefixes of networks that follow the trained one, or serve it."""
COUNTER = "num_batches_tracked"
SHOWN_PREFIXES, SHOWN_LETTERS = 5, 60


@dataclass(frozen=True)
class Checkpoint:
    """A file of weights. No code in it is run."""

    path: Path
    content: dict[str, Any]
    prefix: str | None = None
    """The start of the backbone's keys, if the user has named it."""

    @classmethod
    def read(cls, place: str | Path) -> Self:
        """Read `FILE` or `FILE#PREFIX`."""
        path, prefix = split_prefix(place)
        checkpoint = cls(path, read_foreign_checkpoint(path), prefix)
        if not checkpoint.tensors:
            raise InputError(f"{path} holds no weights. Save the network's state_dict() in it.")
        return checkpoint

    @functools.cached_property
    def tensors(self) -> Weights:
        """Every tensor in it, under the dotted keys of the dicts that hold it."""
        return dict(_flattened(self.content))

    @property
    def may_be_solo_learns(self) -> bool:
        """Whether it has solo-learn's keys. A whole checkpoint also has its online probe."""
        is_whole = "pytorch-lightning_version" in self.content
        has_backbone = any(key.startswith(SOLO_PREFIXES) for key in self.tensors)
        return has_backbone and (PROBE in self.tensors or not is_whole)

    @functools.cached_property
    def provenance(self) -> Provenance:
        """What the file records. Without a record, a 7 x 7 convolution still shows the stem."""
        recorded = recorded_provenance(self.path, self.content, self.may_be_solo_learns)
        has_wide_kernel = any(tensor.shape[2:] == (7, 7) for tensor in self.tensors.values())
        if not recorded.stem and has_wide_kernel:
            return recorded.model_copy(update={"stem": "standard"})
        return recorded

    def backbone(self, architecture: Architecture) -> nn.Module:
        """A new network with the file's weights, all of which must fit."""
        method = self.provenance.method
        if has_other_heads(architecture.name, method) and not architecture.is_of(method):
            raise InputError(
                f"{self.path} holds {method}'s own {architecture.name}, which has more attention "
                "heads. It can only be evaluated or teach, with solo-learn's main branch on "
                "PYTHONPATH."
            )
        with torch.random.fork_rng(devices=[]):
            network = architecture.build()
        if not (weights := self.weights_for(network)):
            raise InputError(self.describe_misfit(network, architecture.name))
        network.load_state_dict(weights)
        return network

    def weights_for(self, network: nn.Module) -> Weights | None:
        """A whole state dict for the network, if the file has one that fits as it is."""
        wanted, found = network.state_dict(), self._candidates(network)
        fitting = {prefix: each for prefix, each in found.items() if not _misfit(wanted, each)}
        if not fitting:
            return None
        weights = wanted | self._choose(fitting)
        return {key: weights[key].to(wanted[key].dtype) for key in wanted}

    def weights_named_as(self, network: nn.Module, name: str) -> Weights | None:
        """The weights with all of a network's names, of any shape and with any heads."""
        wanted = network.state_dict()
        names = {key for key in wanted if not key.endswith(COUNTER)}
        found = self._candidates(network, with_heads=True)
        if not (whole := {prefix: each for prefix, each in found.items() if names <= each.keys()}):
            return None
        weights, parts = self._choose(whole), _parts_of(wanted)
        further = [key for key in weights if key not in wanted and not HEAD.match(key)]
        if parts & _parts_of(further):  # A ResNet-34 has every name that a ResNet-18 has.
            raise InputError(self.describe_misfit(network, name))
        return weights

    def describe_misfit(self, network: nn.Module, name: str) -> str:
        """A few lines on what the file holds in the network's place."""
        wanted, found = network.state_dict(), self._candidates(network)
        lines = [f"The weights in {self.path} do not fit {name}."]
        if self.prefix is not None and not found:
            lines = [f"{self.path} has no {name} under {self.prefix}."]
        if self.provenance.name not in ("", name):
            lines.append(f"They are recorded as those of {self.provenance.name}.")
        if found:
            nearest = max(found, key=lambda prefix: len(wanted.keys() & found[prefix].keys()))
            lines.append(f"Under {_shown(nearest)}: {_misfit(wanted, found[nearest])}.")
        lines.append(f"The file holds {self._describe_contents()}.")
        return "\n".join(map(printable, lines))

    def _describe_contents(self) -> str:
        groups = Counter(_group_of(key) for key in self.tensors)
        common = groups.most_common(SHOWN_PREFIXES)
        parts = [f"{count} tensor(s) under {_shown(prefix)}" for prefix, count in common]
        return ", ".join(parts) + (", and more" if len(groups) > len(common) else "")

    def _candidates(self, network: nn.Module, with_heads: bool = False) -> dict[str, Weights]:
        """By prefix, each group of weights that shares some names with the network's."""
        wanted = network.state_dict()
        parts = _parts_of(wanted)
        numberings = _numberings(network, parts)
        candidates = {}
        for prefix in self._prefixes_before(parts.union(*numberings)):
            inside = strip_prefix(prefix, self.tensors)
            renamed = (_renamed(inside, numbering) for numbering in numberings)
            weights = max(renamed, key=lambda each: len(wanted.keys() & each.keys()))
            if not with_heads:
                weights = {k: v for k, v in weights.items() if k in wanted or not HEAD.match(k)}
            if wanted.keys() & weights.keys():
                candidates[prefix] = weights
        return candidates

    def _prefixes_before(self, names: set[str]) -> list[str]:
        prefixes: dict[str, None] = {}
        for key in self.tensors:
            steps = key.split(".")
            for place, step in enumerate(steps):
                if step in names:
                    prefixes["".join(f"{earlier}." for earlier in steps[:place])] = None
        if self.prefix is None:
            return list(prefixes)
        return [prefix for prefix in prefixes if f".{prefix}".endswith(f".{self.prefix}.")]

    def _choose(self, found: dict[str, Weights]) -> Weights:
        """Of several networks that fit, the one that was trained."""
        if self.provenance.method or PROBE in self.tensors:  # solo-learn has a fixed place for it.
            for prefix in SOLO_PREFIXES:
                if prefix in found:
                    return found[prefix]
        trained = [prefix for prefix in found if not COPY.search(prefix)]
        first, *others = trained or list(found)
        if not all(_are_equal(found[first], found[other]) for other in others):
            raise InputError(
                f"{self.path} holds several networks that fit, under "
                f"{', '.join(map(_shown, list(found)[:SHOWN_PREFIXES]))}. "
                f"Name one, as in {self.path}#{_shown(first)}"
            )
        if copies := [prefix for prefix in found if prefix not in (first, *others)]:
            _tell_once(
                f"Taking the network under {_shown(first)}. "
                f"For the other one, write {self.path}#{_shown(copies[0])}"
            )
        return found[first]


def split_prefix(place: str | Path) -> tuple[Path, str | None]:
    """The two parts of `FILE#PREFIX`. A file whose own name has a # is taken whole."""
    file, mark, prefix = str(place).rpartition("#")
    if not mark or Path(place).exists() or not Path(file).is_file():
        return Path(place), None
    return Path(file), prefix.strip(".")


def provenance_of(place: str | Path, name: str) -> Provenance:
    """What is known of a file's backbone, with a likely stem if it is a ResNet of this name."""
    path, _ = split_prefix(place)
    stamps = tuple(map(stamp, (path, *records_beside(path))))
    return _provenance_of(path.absolute(), name, stamps).model_copy(deep=True)


@functools.lru_cache(maxsize=64)
def _provenance_of(path: Path, name: str, _: tuple[Stamp | None, ...]) -> Provenance:
    checkpoint = Checkpoint.read(path)
    provenance = checkpoint.provenance
    if provenance.stem:
        return provenance
    if name not in RESNETS:
        return provenance.model_copy(update={"stem": "standard"})
    # A 3 x 3 convolution's weights do not show whether it pads by 2, as solo-learn's does, or by 1.
    stem = "solo" if checkpoint.may_be_solo_learns else "small"
    log.info("%s does not record how its stem is padded, so it gets backbone.stem=%s.", path, stem)
    return provenance.model_copy(update={"stem": stem})


@functools.cache
def _tell_once(message: str) -> None:
    """A command may read a file several times."""
    log.info("%s", printable(message))


def _flattened(content: Mapping[Any, Any], prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    for key, value in content.items():
        if not isinstance(key, str):  # An optimiser numbers its state.
            continue
        name = prefix + key.replace("_orig_mod.", "")  # torch.compile adds this at any depth.
        if isinstance(value, Tensor):
            yield name, value
        elif isinstance(value, Mapping):
            yield from _flattened(value, f"{name}.")


def _numberings(network: nn.Module, parts: set[str]) -> list[dict[str, str]]:
    """The parts' names by their places in `nn.Sequential(*network.children())`.

    That is a common way to drop a classifier. A small stem's idle pooling may be left out too.
    """
    children = dict(network.named_children())
    working = [name for name, child in children.items() if not isinstance(child, nn.Identity)]
    return [
        {str(place): name for place, name in enumerate(names) if name in parts}
        for names in (children, working)
    ]


def _renamed(weights: Weights, names: dict[str, str]) -> Weights:
    renamed = {}
    for key, tensor in weights.items():
        first, dot, rest = key.partition(".")
        renamed[names.get(first, first) + dot + rest] = tensor
    return renamed


def _parts_of(keys: Iterable[str]) -> set[str]:
    return {key.partition(".")[0] for key in keys}


def _misfit(wanted: Weights, weights: Weights) -> str:
    counters = {key: value for key, value in wanted.items() if key.endswith(COUNTER)}
    return describe_misfit(wanted, counters | weights)


def _are_equal(first: Weights, second: Weights) -> bool:
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def _group_of(key: str) -> str:
    """A key up to its first name that is no wrapper's, as in `state_dict.backbone`."""
    return re.match(r"((state_dict|model|module)\.)*[^.]*", key).group()  # type: ignore[union-attr]


def _shown(prefix: str) -> str:
    return prefix.removeprefix("state_dict.").rstrip(".")[:SHOWN_LETTERS] or "no prefix"
