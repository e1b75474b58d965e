"""A bundle's `run.py`. It takes the arguments of `python -m benchmarks.gpu`, and needs no network.

It unpacks what has changed into `build/gpu-unpacked` in the working directory, and installs
nothing anywhere else.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

BUNDLE = Path(__file__).resolve().parent
UNPACKED = Path("build/gpu-unpacked").resolve()


def once(source: Path, name: str, fill: Callable[[Path, Path], None]) -> Path:
    """The folder that `fill` makes of `source`. It is made again only if that has changed."""
    folder, record = UNPACKED / name, UNPACKED / f"{name}.sha256"
    with source.open("rb") as file:
        digest = hashlib.file_digest(file, "sha256").hexdigest()
    if not (folder.is_dir() and record.exists() and record.read_text() == digest):
        print(f"Unpacking {name}", flush=True)
        record.unlink(missing_ok=True)
        shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(parents=True)
        fill(source, folder)
        record.write_text(digest)
    return folder


def check_python(listing: Path) -> None:
    """The first line of the wheels' listing says what Python they are for."""
    version, first = "{}.{}".format(*sys.version_info), listing.read_text().partition("\n")[0]
    if f"Python {version} " not in first:
        sys.exit(
            f"This bundle is for {first[2:]}, and {sys.executable} is {version}. "
            f"Use another Python, or make the bundle again with --python {version}."
        )


def install(listing: Path, folder: Path) -> None:
    if wheels := [str(path) for path in listing.parent.glob("*.whl")]:
        offline = ["--no-index", "--no-deps", "--no-cache-dir", "--disable-pip-version-check"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--quiet", *offline]
        subprocess.run([*pip, f"--target={folder}", *wheels], check=True)


def unpack_images(described: dict[str, str], archive: Path, folder: Path) -> None:
    """Leave the splits directly in the folder, whatever the archive has around them."""
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        shutil.unpack_archive(archive, scratch, described["format"])
        for path in Path(scratch, described["folder"]).iterdir():
            path.rename(folder / path.name)


def main() -> None:
    started = time.time()
    check_python(listing := BUNDLE / "wheels/requirements.txt")
    packages = once(listing, "packages", install)
    project = once(BUNDLE / "project.tar.gz", "project", shutil.unpack_archive)
    described = json.loads((BUNDLE / "images.json").read_text())
    images = once(BUNDLE / "images.archive", described["name"], partial(unpack_images, described))
    paths = [str(project), str(packages), *filter(None, [os.environ.get("PYTHONPATH")])]
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths), "PYTHONUNBUFFERED": "1"}
    if (theirs := BUNDLE / "solo-learn.tar.gz").exists():
        environment["SOLO_LEARN"] = str(once(theirs, "solo-learn", shutil.unpack_archive))
    # -P keeps a checkout in the working directory from taking the bundled project's place.
    command = [sys.executable, "-P", "-m", "benchmarks.gpu", f"--started={started}"]
    os.execve(
        sys.executable, [*command, f"--datasets=cifar10={images}", *sys.argv[1:]], environment
    )


if __name__ == "__main__":
    main()
