"""Reads and writes a block's checkpoint."""

import contextlib
import functools
import io
import pickle
import zipfile
from collections import OrderedDict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import safetensors
import torch
from torch import Tensor, nn

from guess_solo.config.schema import CHECKPOINT_KEY, check_format
from guess_solo.data.archives import Stamp, stamp
from guess_solo.errors import InputError
from guess_solo.runs.files import replacing
from guess_solo.solo.backbones import Architecture

READING_FAULTS = (
    EOFError, LookupError, OSError, RuntimeError, ValueError, pickle.PickleError,
    safetensors.SafetensorError, zipfile.BadZipFile,
)  # fmt: skip


@contextlib.contextmanager
def reading(path: Path) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise InputError(f"There is no checkpoint {path}.") from None
    except READING_FAULTS as error:
        raise InputError(
            f"{path} is damaged, or holds more than tensors and plain data."
        ) from error


def read_plain(path: Path) -> Any:
    """Load tensors and plain data without running any code from the file."""
    with reading(path):
        # torch.load does not look at the checksums, so it would take a flipped bit for a weight.
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():
                raise zipfile.BadZipFile
        return torch.load(path, map_location="cpu", weights_only=True)


def write_plain(values: Any, path: Path) -> None:
    content = io.BytesIO()  # Writing for itself, torch reports a full disk as a failed assertion.
    torch.save(values, content)
    with replacing(path) as draft:
        draft.write_bytes(content.getbuffer())


def read_checkpoint(path: Path) -> dict[str, Any]:
    checkpoint = read_plain(path)
    if not isinstance(checkpoint, dict) or CHECKPOINT_KEY not in checkpoint:
        raise InputError(f"{path} was not written by guess-solo.")
    check_format(checkpoint[CHECKPOINT_KEY]["format_version"], path)
    return checkpoint


class _Inert:
    """Stands in for whatever class or function a foreign checkpoint names."""

    def __init__(self, *_: Any) -> None: ...

    def __setstate__(self, _: Any) -> None: ...


class _InertDict:
    """Stands in for a kind of dict. torch would not put the items into anything else."""

    def __new__(cls, *_: Any) -> Any:
        return OrderedDict()


def _stand_in(name: str) -> tuple[type, str]:
    """An entry for torch's `safe_globals`, which needs a separate class for each name."""
    base = _InertDict if name.lower().endswith("dict") else _Inert
    return type("Inert", (base,), {}), name


def read_foreign_checkpoint(path: Path) -> dict[str, Any]:
    """Read anybody's checkpoint, and leave out objects such as solo-learn's schedules.

    A safetensors file comes as its `state_dict` and its `metadata`.
    """
    with reading(path):
        with path.open("rb") as file:
            is_safetensors = file.read(9)[8:] == b"{"
        if is_safetensors:
            with safetensors.safe_open(path, "pt") as tensors:
                weights = {key: tensors.get_tensor(key) for key in tensors.keys()}  # noqa: SIM118
                return {"state_dict": weights, "metadata": tensors.metadata() or {}}
        if not zipfile.is_zipfile(path):  # torch's format before 1.6
            return _as_dict(torch.load(path, map_location="cpu", weights_only=True))
        names = torch.serialization.get_unsafe_globals_in_checkpoint(path)
    with torch.serialization.safe_globals([_stand_in(name) for name in names]):
        return _as_dict(read_plain(path))


def _as_dict(content: Any) -> dict[str, Any]:
    return content if isinstance(content, dict) else {}


def weights_under(prefix: str, checkpoint: dict[str, Any]) -> dict[str, Tensor]:
    return strip_prefix(prefix, checkpoint.get("state_dict", {}))


def strip_prefix(prefix: str, weights: dict[str, Tensor]) -> dict[str, Tensor]:
    """The weights whose keys begin with `prefix`, under the rest of their keys."""
    return {key.removeprefix(prefix): weights[key] for key in weights if key.startswith(prefix)}


def describe_misfit(wanted: dict[str, Tensor], weights: dict[str, Tensor]) -> str:
    """How `weights` differ from a network's state dict. Empty if they would load."""
    faults = {
        "missing": [key for key in wanted if key not in weights],
        "unexpected": [key for key in weights if key not in wanted],
        "of another shape": [
            k for k in wanted if k in weights and wanted[k].shape != weights[k].shape
        ],
    }
    return "; ".join(
        f"{len(keys)} {kind}, such as {keys[0]}" for kind, keys in faults.items() if keys
    )


def load_exactly(network: nn.Module, weights: dict[str, Tensor], complaint: str) -> None:
    if misfit := describe_misfit(network.state_dict(), weights):
        raise InputError(f"{complaint}: {misfit}.")
    network.load_state_dict(weights)


def load_backbone(path: Path) -> nn.Module:
    """A block's backbone. Every key must match."""
    return backbone_in(read_checkpoint(path), path)


def backbone_in(checkpoint: dict[str, Any], path: Path) -> nn.Module:
    with torch.random.fork_rng(devices=[]):
        backbone = Architecture.of(checkpoint[CHECKPOINT_KEY]["config"]).build()
    weights = weights_under("backbone.", checkpoint)
    load_exactly(backbone, weights, f"{path} does not fit the backbone that it names")
    return backbone


class TrainingState(NamedTuple):
    is_finished: bool
    epochs_done: int
    """Of the main phase, up to the checkpoint."""
    seconds: float
    """The time spent training, over all the block's starts."""


def training_state(path: Path) -> TrainingState:
    """How far a block has come. Its checkpoint is read again only if it has changed."""
    return _training_state(path.absolute(), stamp(path))


@functools.lru_cache(maxsize=4096)
def _training_state(path: Path, _: Stamp | None) -> TrainingState:
    checkpoint = read_checkpoint(path)
    timer = checkpoint.get("callbacks", {}).get("Timer")
    seconds = timer["time_elapsed"]["train"] if timer else 0.0
    epochs_done = checkpoint.get("epoch", 0) + 1 if checkpoint.get("global_step") else 0
    return TrainingState(checkpoint[CHECKPOINT_KEY]["finished"], epochs_done, seconds)
