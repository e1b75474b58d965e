"""A bundle's `run.py`. It takes the arguments of `python -m benchmarks.gpu`, and needs no network.

It unpacks what has changed into `build/gpu-unpacked` in the working directory, and installs
nothing anywhere else.
"""

import hashlib
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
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


def install(listing: Path, folder: Path) -> None:
    """The wheels beside the listing, whose first line says what Python they are for."""
    version = "{}.{}".format(*sys.version_info)
    if f"Python {version} " not in (first := listing.read_text().partition("\n")[0]):
        sys.exit(f"This bundle is for {first[2:]}. Make it again with --python {version}.")
    if wheels := [str(path) for path in listing.parent.glob("*.whl")]:
        offline = ["--no-index", "--no-deps", "--no-cache-dir", "--disable-pip-version-check"]
        pip = [sys.executable, "-m", "pip", "install", "--quiet", "--quiet", *offline]
        subprocess.run([*pip, f"--target={folder}", *wheels], check=True)


def main() -> None:
    started = time.time()
    packages = once(BUNDLE / "wheels/requirements.txt", "packages", install)
    project = once(BUNDLE / "project.tar.gz", "project", shutil.unpack_archive)
    [archive] = (BUNDLE / "images").iterdir()
    images = once(archive, f"images/{archive.name.partition('.')[0]}", shutil.unpack_archive)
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
