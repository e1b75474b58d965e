"""Packs all that the stages need into one folder, for a GPU machine without a network.

SOLO_LEARN may name a checkout of solo-learn, whose script the stage `speed` then times.
"""

import argparse
import os
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import tomllib
import zipfile
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path, PurePosixPath

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from benchmarks.gpu.call import ROOT, slug
from guess_solo.data.sources.published import DOWNLOADS, download
from guess_solo.errors import InputError, exit_status
from guess_solo.runs.files import checksum, replacing, write_json

HERE = Path(__file__).parent
PROJECT = ("benchmarks", "configs", "guess_solo", "hydra_plugins", "tests", "pyproject.toml")
SOLO_LEARN = ("solo", "main_pretrain.py", "LICENSE")
LEFT_OUT = ("__pycache__", "tests/stored")

UNUSED = {"fastapi", "imagecodecs", "openpyxl", "uvicorn", "wandb", "wandb-workspaces"}
"""The project's requirements that no stage imports. They would make up most of a bundle."""
FOR_THE_STAGES = ("hypothesis", "lightning", "onnxscript", "pycocotools", "pytest", "pytest-xdist")
WITHOUT_A_WHEEL = {"antlr4-python3-runtime"}
GLIBC_MINORS = (17, 24, 27, 28)


def names_in(listing: Path) -> set[str]:
    """The packages in the output of `pip freeze` or `pip list`."""
    return {canonicalize_name(n) for n in re.findall(r"^\w[\w.-]*", listing.read_text(), re.M)}


def missing_packages(present: set[str], python: str) -> dict[str, str]:
    """What the stages need beyond `present`, each with the version that is installed here."""
    required = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["dependencies"]
    wanted = [Requirement(text) for text in (*required, *FOR_THE_STAGES)]
    versions: dict[str, str] = {}
    visited: set[tuple[str, str]] = set()
    while wanted:
        requirement = wanted.pop()
        if (name := canonicalize_name(requirement.name)) in present | UNUSED:
            continue
        versions[name] = metadata.version(name)
        for extra in ("", *requirement.extras):
            if (name, extra) not in visited:
                visited.add((name, extra))
                wanted += _requirements_of(name, extra, python)
    return dict(sorted(versions.items()))


def _requirements_of(name: str, extra: str, python: str) -> list[Requirement]:
    there = {"extra": extra, "python_version": python, "python_full_version": f"{python}.0"}
    there |= {"sys_platform": "linux", "platform_system": "Linux"}
    listed = map(Requirement, metadata.requires(name) or ())
    return [each for each in listed if not each.marker or each.marker.evaluate(there)]


def fetch_wheels(versions: dict[str, str], python: str, machine: str, folder: Path) -> None:
    """Fill the folder, unless it holds just these."""
    pins = {name: f"{name}=={version}" for name, version in versions.items()}
    listing = "\n".join([f"# Python {python} on {machine}", *pins.values(), ""])
    if (record := folder / "requirements.txt").exists() and record.read_text() == listing:
        return
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    tags = [f"manylinux_2_{minor}_{machine}" for minor in GLIBC_MINORS]
    platforms = [f"--platform={tag}" for tag in (*tags, f"manylinux2014_{machine}")]
    if binary := [pin for name, pin in pins.items() if name not in WITHOUT_A_WHEEL]:
        target = ["--only-binary=:all:", f"--python-version={python}", *platforms]
        _pip("download", f"--dest={folder}", *target, *binary)
    if built := [pin for name, pin in pins.items() if name in WITHOUT_A_WHEEL]:
        _pip("wheel", f"--wheel-dir={folder}", *built)
    record.write_text(listing)


def _pip(*words: str) -> None:
    if subprocess.call([sys.executable, "-m", "pip", *words, "--quiet", "--quiet", "--no-deps"]):
        raise InputError("pip could not get the wheels. Its message stands above.")


def pack(root: Path, names: Iterable[str], archive: Path) -> None:
    def kept(member: tarfile.TarInfo) -> tarfile.TarInfo | None:
        return None if member.name.endswith(LEFT_OUT) else member

    with tarfile.open(archive, "w:gz") as packed:
        for name in names:
            packed.add(root / name, name, filter=kept)


def describe_images(archive: Path) -> dict[str, str]:
    """The archive's format, the folder in it that holds the splits, and a name for its rows."""
    if tarfile.is_tarfile(archive):
        with tarfile.open(archive) as tar:
            kind, names = "tar", tar.getnames()
    elif zipfile.is_zipfile(archive):
        with zipfile.ZipFile(archive) as zipped:
            kind, names = "zip", zipped.namelist()
    else:
        raise InputError(f"{archive} is neither a tar nor a zip file.")
    folders = {folder for name in names for folder in PurePosixPath(name).parents}
    starts = ("train", DOWNLOADS["cifar10"].folder)
    roots = {f.parent for f in folders if f.name in starts and "__MACOSX" not in f.parts}
    if not roots:
        raise InputError(f"{archive} has no folder train/, and is not CIFAR-10's own archive.")
    stem = re.sub(r"\.(zip|tgz|tar(\.\w+)?)$", "", archive.name)
    return {
        "format": kind,
        "folder": str(min(roots, key=lambda root: len(root.parts))),
        "name": f"{slug(stem)}-{checksum(archive)[:6]}",
    }


def put_images(archive: Path | None, out: Path) -> None:
    """Give the bundle these images. Without any, it keeps its own or gets CIFAR-10."""
    if archive is None and (out / "images.json").exists():
        return
    with tempfile.TemporaryDirectory() as scratch:
        archive = archive or _downloaded_cifar(Path(scratch))
        description = describe_images(archive)
        out.mkdir(parents=True, exist_ok=True)
        with replacing(out / "images.archive") as draft:
            shutil.copyfile(archive, draft)
        write_json(out / "images.json", description)


def _downloaded_cifar(folder: Path) -> Path:
    try:
        download("cifar10", folder, train=True)
    except InputError as error:
        raise InputError("Cannot download CIFAR-10. Name an archive with --images.") from error
    return next(folder.glob("*.tar.gz"))


def _minor_version(text: str) -> str:
    if not (found := re.fullmatch(r"(3\.\d+)(\.\d+)?", text)):
        raise argparse.ArgumentTypeError(f"{text} is not a version such as 3.12")
    return found[1]


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu.bundle", description=__doc__)
    add = parser.add_argument
    add("--images", type=Path, help="a tar or zip with train/ and test/ (default: CIFAR-10)")
    add("--has", type=Path, default=HERE / "usual-packages.txt", help="that machine's pip freeze")
    add(
        "--python",
        type=_minor_version,
        default="3.12",
        help="that machine's version (default: %(default)s)",
    )
    add("--machine", default="x86_64", help="its processor (default: %(default)s)")
    add("--out", type=Path, default=Path("build/gpu-bundle"), help="default: %(default)s")
    return parser


def main() -> None:
    args, checkout = create_parser().parse_args(), os.environ.get("SOLO_LEARN")
    for flag, path in [("--images", args.images), ("--has", args.has)]:
        if path and not path.is_file():
            raise InputError(f"{flag} must name a file, and {path} is none.")
    if checkout and not Path(checkout, "main_pretrain.py").is_file():
        raise InputError(f"SOLO_LEARN must name a checkout of solo-learn, and {checkout} is none.")
    if args.out.is_dir() and any(args.out.iterdir()) and not (args.out / "run.py").is_file():
        raise InputError(f"{args.out} holds other files than a bundle's. Name another --out.")
    versions = missing_packages(names_in(args.has), args.python)

    put_images(args.images, args.out)
    shutil.copyfile(HERE / "unpack_and_run.py", args.out / "run.py")
    fetch_wheels(versions, args.python, args.machine, args.out / "wheels")
    pack(ROOT, PROJECT, args.out / "project.tar.gz")
    if checkout:
        pack(Path(checkout), SOLO_LEARN, args.out / "solo-learn.tar.gz")
    size = sum(path.stat().st_size for path in args.out.rglob("*") if path.is_file())
    print(f"{args.out} has {size / 2**20:.1f} MiB, with wheels of: {', '.join(versions) or 'none'}")
    if not (args.out / "solo-learn.tar.gz").exists():
        print("It cannot time solo-learn's script. For that, set SOLO_LEARN to a checkout.")
    print(f"On the GPU machine, run: python {args.out}/run.py --stages correctness")


if __name__ == "__main__":
    sys.exit(exit_status(main))
