"""Reads what solo-learn's scripts, our methods and our exports record of a backbone."""

import contextlib
import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from guess_solo.config.data import IMAGENET_STATISTICS, SOLO_STATISTICS
from guess_solo.config.provenance import Provenance
from guess_solo.config.schema import CHECKPOINT_KEY
from guess_solo.errors import InputError
from guess_solo.solo.backbones import Architecture, solo_learns_stem

RELEASE_SIZES = {"cifar10": 32, "cifar100": 32, "stl10": 96, "imagenet": 224, "imagenet100": 224}


def records_beside(path: Path) -> tuple[Path, Path]:
    """Where a checkpoint's own description would lie, and where solo-learn's would."""
    return Path(f"{path}.json"), path.with_name("args.json")


def recorded_provenance(
    path: Path, content: dict[str, Any], may_be_solo_learns: bool
) -> Provenance:
    """From the file itself, or else from `FILE.json` or solo-learn's `args.json` beside it."""
    if CHECKPOINT_KEY in content:
        config = content[CHECKPOINT_KEY]["config"]
        # Our methods build the stem that this gives, whether or not the config names one.
        return _of_config(config).model_copy(update={"stem": Architecture.of(config).stem})

    metadata = content.get("metadata")
    if isinstance(metadata, dict) and {"backbone", "preprocessing"} <= metadata.keys():
        with _reading_record(path):
            return _of_export(
                {key: json.loads(metadata[key]) for key in ("backbone", "preprocessing")}
            )

    own, solo_learns = records_beside(path)
    # Beside another kind of file, an args.json belongs to some other checkpoint in the folder.
    records = [own, solo_learns] if may_be_solo_learns else [own]
    for record in filter(Path.is_file, records):
        with _reading_record(record):
            values = json.loads(record.read_bytes())
            if "backbone" in values and "preprocessing" in values:
                return _of_export(values)
            if "method" in values and "augmentations" in values:
                return _of_config(values)
            if "method" in values and "backbone_args" in values:
                return _of_flags(values)
    return Provenance()


@contextlib.contextmanager
def _reading_record(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise InputError(f"{path} should describe a backbone, but is damaged: {error}") from error


def _of_export(values: dict[str, Any]) -> Provenance:
    steps = values["preprocessing"]
    fed = {"size": steps.get("crop"), "mean": steps.get("mean", ()), "std": steps.get("std", ())}
    return Provenance.parse(values["backbone"] | fed)


def _of_config(config: dict[str, Any]) -> Provenance:
    """From a config in the schema of solo-learn's main branch."""
    backbone, view = config["backbone"], config["augmentations"][0]
    dataset = config.get("data", {}).get("dataset")
    mean, std = view.get("mean"), view.get("std")
    if dataset and "format_version" not in config:  # solo-learn's own loader has made the views.
        usual = mean or IMAGENET_STATISTICS[0], std or IMAGENET_STATISTICS[1]
        mean, std = SOLO_STATISTICS.get(dataset, usual)
    values = {
        "name": backbone["name"],
        "stem": solo_learns_stem(dataset),
        "kwargs": backbone.get("kwargs") or {},
        "method": config.get("method", ""),
        "size": view["crop_size"],
        "mean": _listed(mean),
        "std": _listed(std),
    }
    return Provenance.parse(values)


def _of_flags(flags: dict[str, Any]) -> Provenance:
    """From the flat `args.json` that solo-learn wrote before it used Hydra."""
    kwargs = {key: value for key, value in flags["backbone_args"].items() if key != "cifar"}
    dataset = flags["dataset"]
    sizes = _listed(flags.get("crop_size")) or [RELEASE_SIZES.get(dataset)]
    config = {
        "method": flags["method"],
        "backbone": {"name": flags.get("backbone") or flags["encoder"], "kwargs": kwargs},
        "data": {"dataset": dataset},
        "augmentations": [
            {"crop_size": sizes[0], "mean": flags.get("mean"), "std": flags.get("std")}
        ],
    }
    return _of_config(config)


def _listed(values: Any) -> list[Any]:
    if values is None:
        return []
    return list(values) if isinstance(values, list | tuple) else [values]
