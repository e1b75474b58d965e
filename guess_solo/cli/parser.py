"""The command line's grammar. It loads no torch, so `--help` is quick."""

import argparse
import contextlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="guess-solo", description="GUESS and majority-vote ensembles for solo-learn."
    )
    commands = parser.add_subparsers(dest="command", required=True)
    for add_arguments, example in [
        (_adapt, "seed=1"),
        (_fit, "evaluation.classifier=logistic"),
        (_pretrain, "ensemble.size=3"),
        (_evaluate, "data.val_path=FOLDER"),
        (_embed, "data.unreadable=skip"),
        (_predict, "data.unreadable=skip"),
        (_export, "ensemble.size=3"),
        (_report, "data.train_path=FOLDER"),
        (_review, "data.unreadable=skip"),
        (_label, "data.unreadable=skip"),
        (_transfer, "architecture=fpn"),
        (_reproduce, "wandb.enabled=true"),
        (_orbits, None),
        (_check, "precision=16-mixed"),
    ]:
        name, summary = add_arguments.__name__.lstrip("_"), add_arguments.__doc__
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        add_arguments(command)
        if add_arguments not in (_check, _orbits):
            _table_flags(command)
        if example:
            hint = f"such as {example}"
            command.add_argument("overrides", nargs="*", metavar="key=value", help=hint)
    return parser


def _adapt(parser: argparse.ArgumentParser) -> None:
    """Adapt a pretrained network to your images, without labels."""
    add = parser.add_argument
    add("images", metavar="IMAGES", type=_path, help="one or more folders, archives or tables")
    add("--out", metavar="RUN", type=_path, required=True, help="a new folder, or one to continue")
    _data(parser, "labelled images, for a classifier and a verdict")
    add("--backbone", metavar="TIMM_NAME", help="or NAME=FILE for local weights (DINOv2-S)")
    add("--size", metavar="PIXELS", type=_count, help="default: 224, or what the network takes")
    _tile(parser)
    add("--student", metavar="TIMM_NAME", help="train this small network to be the result")
    add("--minutes", metavar="M", type=float, help="to train a student (10); 0 fits nothing")


def _fit(parser: argparse.ArgumentParser) -> None:
    """Fit a classifier on labelled images, and store it in the run."""
    _run(parser)
    kinds = "one or more tables or folders of classes (default: those that it was last fitted on)"
    parser.add_argument("labels", metavar="LABELS", nargs="?", help=kinds)


def _pretrain(parser: argparse.ArgumentParser) -> None:
    """Train a run's blocks, or continue where it stopped."""
    config = parser.add_mutually_exclusive_group(required=True)
    config.add_argument(
        "--config", metavar="NAME_OR_PATH", help="a YAML file, or a shipped one such as guess.yaml"
    )
    config.add_argument("--config-name", metavar="NAME", help="the same, as solo-learn spells it")
    parser.add_argument("--config-path", metavar="DIR", default="", help="the config's folder")


def _check(parser: argparse.ArgumentParser) -> None:
    """Test this machine, offline and in a few minutes."""
    add = parser.add_argument
    add("--config", metavar="NAME_OR_PATH", help="also measure this run's speed and memory")
    add("--out", metavar="FILE.json", type=_path, help="write the findings, to attach to a report")


def _evaluate(parser: argparse.ArgumentParser) -> None:
    """Score a run, or any checkpoints and their vote, by linear probe and kNN."""
    kinds = "a run's folder, or one or more checkpoints of any method"
    parser.add_argument("run", metavar="RUN_OR_CKPT", type=_path, help=kinds)
    _data(parser, "score on these labelled images, and for a run write RUN/evaluation-NAME.json")
    parser.add_argument(
        "--untrained", action="store_true", help="also score the backbone as it was before training"
    )
    parser.add_argument(
        "--shots", metavar="N,M", type=_counts, default=[], help="also with so few labels a class"
    )
    parser.add_argument("--out", metavar="FILE", type=_path, help="default: RUN/evaluation.json")


def _embed(parser: argparse.ArgumentParser) -> None:
    """Write the features of images."""
    _run(parser, with_images=True)
    parser.add_argument(
        "--out", metavar="FILE.npz", type=_path, required=True, help="or NAME.parquet"
    )


def _predict(parser: argparse.ArgumentParser) -> None:
    """Classify images, the least certain first."""
    _run(parser, with_images=True)
    parser.add_argument("--out", metavar="FILE.csv", type=_path, required=True)
    _data(parser, "fit the run's classifier on these labelled images")
    add = parser.add_argument
    add("--max-error", metavar="SHARE", type=_share, help="accept answers up to this error rate")
    add("--find", metavar="CLASS", help="flag the images among which that class's are")
    add("--max-missed", metavar="SHARE", type=_share, help="that --find may miss (0.05)")
    add("--same-source", action="store_true", help="the images are like those that were checked")
    add("--false-alarms", metavar="SHARE", type=_share, help="of good images, to set a cut by")
    _tile(parser)
    add("--probabilities", action="store_true", help="also write each class's probability")
    add("--sort-into", metavar="DIR", type=_path, help="link the images in a folder a class")
    add("--maps", metavar="DIR", type=_path, help="also draw what led to each image's answer")


def _export(parser: argparse.ArgumentParser) -> None:
    """Write a model that loads without this package."""
    _run(parser)
    parser.add_argument(
        "--format",
        required=True,
        help="torchvision, timm, safetensors, detectron2, onnx or onnx-classifier",
    )
    parser.add_argument("--out", metavar="FILE", type=_path, required=True)
    parser.add_argument(
        "--block", metavar="K", type=int, help="default: the voting ensemble for onnx, else 0"
    )
    _data(parser, "for ONNX: fit the run's classifier on these labelled images")
    add = parser.add_argument
    add("--max-error", metavar="SHARE", type=_share, help="for ONNX: add the output accepted")
    add("--false-alarms", metavar="SHARE", type=_share, help="the same for a label, from good ones")


def _report(parser: argparse.ArgumentParser) -> None:
    """Write a page that shows whether a run is learning."""
    _run(parser)
    parser.add_argument("--block", metavar="K", type=int, default=0, help="to look into (0)")
    _data(parser, "score on these labelled images, and colour the map by them")
    parser.add_argument("--out", metavar="FILE", type=_path, help="default: RUN/report.html")


def _review(parser: argparse.ArgumentParser) -> None:
    """List what to label next, suspect labels, copies and outliers."""
    _run(parser, with_images=True)
    _data(parser, "the labels so far (default: the run's)")
    add = parser.add_argument
    add("--out", metavar="DIR", type=_path, help="for four lists and review.html")
    add("--budget", metavar="N", type=_count, help="images to label (50), or similar ones (20)")
    add("--checks", metavar="N", type=_whole, help="how many of those to label to draw at random")
    add("--similar", metavar="IMAGE", type=_path, help="only list the images nearest to this one")


def _label(parser: argparse.ArgumentParser) -> None:
    """Label images on a page that learns as you answer. A new RUN is adapted first."""
    _run(parser, with_images=True)
    _data(parser, "the CSV to save the labels in, new or not (default: the run's)")
    add = parser.add_argument
    _tile(parser)
    add("--port", metavar="N", type=_whole, default=0, help="default: any that is free")
    add("--no-browser", action="store_true", help="only print the page's address")


def _transfer(parser: argparse.ArgumentParser) -> None:
    """Fine-tune a block to classify images, or to detect or segment objects, and score it."""
    _run(parser)
    add = parser.add_argument
    add("--task", choices=["classification", "detection", "segmentation"], required=True)
    add(
        "--data",
        metavar="PATH",
        help="labelled images (default: the run's); or objects in VOC's or COCO's format, or "
        "shapes for generated ones (default: datasets/VOCdevkit, and datasets/coco to segment)",
    )
    add("--block", metavar="K", type=int, default=0, help="to start from (0)")
    add("--out", metavar="DIR", type=_path, help="default: RUN/block-K/TASK")


def _orbits(parser: argparse.ArgumentParser) -> None:
    """Cut videos into orbits, by shot or by face."""
    add = parser.add_argument
    add("videos", metavar="VIDEOS", type=_path, nargs="+", help="files, or folders of them")
    add("--out", metavar="DIR", type=_path, required=True, help="a new or empty folder")
    add("--by", choices=["shot", "face"], default="shot", help="what an orbit follows (shot)")
    add("--fps", metavar="RATE", type=_rate, default=4, help="frames to keep each second (4)")
    add("--size", metavar="PIXELS", type=_count, default=256, help="largest shorter side (256)")
    add("--min-length", metavar="N", type=_count, default=3, help="fewest images an orbit (3)")


def _run(parser: argparse.ArgumentParser, with_images: bool = False) -> None:
    parser.add_argument("run", metavar="RUN", type=_path, help="the folder of adapt or pretrain")
    if with_images:
        kinds = "one or more folders, archives, tables or pictures"
        parser.add_argument("images", metavar="IMAGES", type=_path, help=kinds)


def _table_flags(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument_group("what a table means, where it does not show").add_argument
    add("--path-column", metavar="NAME", help="the column that names the images")
    add("--label-column", metavar="NAME", help="the column of labels, or A,B for those of 0 and 1")
    add("--image-root", metavar="DIR", help="where the images are, if the paths are of elsewhere")
    add("--group-column", metavar="NAME", help="the column of sites, patients or batches (group)")
    add("--group-level", metavar="N", type=_count, help="or their folder: 1 is the image's own")


def _tile(parser: argparse.ArgumentParser) -> None:
    hint = "cut large images into tiles of this side, each an image of its own"
    parser.add_argument("--tile", metavar="PIXELS", type=_count, help=hint)


def _data(parser: argparse.ArgumentParser, help: str) -> None:
    parser.add_argument(
        "--data", metavar="FOLDER_OR_CSV", type=paths, help=f"{help}; A,B joins two"
    )


def _reproduce(parser: argparse.ArgumentParser) -> None:
    """Train, score and report one of the paper's tables."""

    def add(flag: str, metavar: str, kind: Callable[[str], Any], help: str, **more: Any) -> None:
        parser.add_argument(flag, metavar=metavar, type=kind, help=help, **more)

    parser.add_argument(
        "experiment",
        metavar="TABLE",
        help="adapt, table1, table2, table3, barlow-variants, ablations, rates, readings, "
        "quick, scaling, autoencoder, orbits, or a YAML file",
    )
    parser.add_argument(
        "--scale",
        choices=["smoke", "cpu", "gpu", "paper"],
        help="default: gpu if there is one, else cpu",
    )
    add("--out", "DIR", _path, "for the report (default: results/TABLE-SCALE)")
    add("--runs", "DIR", _path, "for the blocks (default: results/runs, or runs in --out)")
    only = parser.add_mutually_exclusive_group()
    only.add_argument("--dry-run", action="store_true", help="print the plan and stop")
    only.add_argument("--report-only", action="store_true", help="report what has been run so far")

    several: dict[str, Any] = {"action": "extend", "default": []}
    add("--rows", "A,B", _names, "the rows to run (default: all)", **several)
    add(
        "--epochs",
        "N,M",
        _counts,
        "lengths of training, which --scale shortens (default: all)",
        **several,
    )
    add("--seeds", "N,M", _seeds, "default: 5", **several)
    add("--datasets", "A,B", _data_sets, "each NAME, NAME=FOLDER or your own FOLDER", **several)
    add("--transfer", "A,B", _data_sets, "score on these data sets instead", **several)
    add("--data-root", "DIR", _path, "holds the data sets (default: datasets)", default="datasets")
    add("--image-size", "PIXELS", _count, "default: the data set's, and 32 for your own")

    add("--parallel", "N", _count, "jobs at a time on this machine (default: one a GPU or core)")
    add("--devices", "N", _count, "GPUs of one job on each node (default: 1)", default=1)
    add("--nodes", "N", _count, "nodes of one job, with --slurm (default: 1)", default=1)
    slurm = "submit to SLURM; repeat it to set submitit's parameters, such as partition=gpu"
    add("--slurm", "KEY=VALUE", str, slurm, action="append", nargs="?", const="")


def _path(text: str) -> Path:
    return Path(text).expanduser()


def paths(text: str) -> Path | list[Path]:
    """One path, or a list if commas separate things that exist."""
    parts = list(map(_path, text.split(",")))
    is_list = not os.path.lexists(_path(text)) and len(parts) > 1 and os.path.lexists(parts[0])
    return parts if is_list else _path(text)


def _data_sets(text: str) -> list[str]:
    """The names between commas, unless the whole text names a folder."""
    # Path.is_dir raises on a list that is longer than a file name may be.
    is_folder = "," in text and os.path.isdir(_path(text))  # noqa: PTH112
    return [text] if is_folder else _names(text)


def _names(text: str) -> list[str]:
    if names := [name.strip() for name in text.split(",") if name.strip()]:
        return names
    raise argparse.ArgumentTypeError("expected at least one name")


def _seeds(text: str) -> list[int]:
    if not all(name.isdecimal() and int(name) < 2**32 for name in _names(text)):
        raise argparse.ArgumentTypeError(f"{text} is not a list of seeds, such as 1,2,3")
    return [int(name) for name in _names(text)]


def _rate(text: str) -> float:
    with contextlib.suppress(ValueError):
        if 0 < float(text) <= 1000:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text} is not a number above 0, up to 1000")


def _share(text: str) -> float:
    with contextlib.suppress(ValueError):
        return float(text.removesuffix("%").replace(",", ".")) / (100 if "%" in text else 1)
    raise argparse.ArgumentTypeError(f"{text} is not a share, such as 0.05")


def _whole(text: str) -> int:
    return 0 if text == "0" else _count(text)


def _counts(text: str) -> list[int]:
    return [_count(name) for name in _names(text)]


def _count(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"{text} is not a positive whole number")
    return int(text)
