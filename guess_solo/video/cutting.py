"""Turns videos into a folder of orbits."""

import logging
import shutil
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Literal, NamedTuple

from PIL import Image, ImageOps
from tqdm.auto import tqdm

from guess_solo.data.finding import find_files
from guess_solo.errors import InputError
from guess_solo.runs.files import check_writable
from guess_solo.video.frames import DamagedVideo, sample_frames
from guess_solo.video.index import Orbit, Picture, write_index
from guess_solo.video.tracks import follow_faces, follow_shots

log = logging.getLogger(__name__)

SUFFIXES = (
    ".3gp", ".avi", ".flv", ".m2ts", ".m4v", ".mkv", ".mov", ".mp4", ".mpeg", ".mpg", ".mts",
    ".ogv", ".ts", ".webm", ".wmv",
)  # fmt: skip


class Cutting(NamedTuple):
    by: Literal["shot", "face"]
    fps: float
    size: int
    min_length: int


def cut_videos(sources: Sequence[Path], out: Path, how: Cutting) -> tuple[list[Orbit], list[Path]]:
    """Cut videos into orbits in `out`. Return those, and the videos that could not be read."""
    videos, out = _name_videos(sources), out.resolve()
    if out.exists() and (not out.is_dir() or any(out.iterdir())):
        raise InputError(f"{out} exists and is not an empty folder. Name another --out.")
    check_writable(out / "orbits.csv")
    out.parent.mkdir(parents=True, exist_ok=True)

    orbits, failed = [], []
    with tempfile.TemporaryDirectory(prefix=f".{out.name}-", dir=out.parent) as scratch:
        draft = Path(scratch, "orbits")
        for name, video in tqdm(videos.items(), "Videos", leave=False, disable=None):
            try:
                found = _cut(video, name, draft, Path(scratch, "tracks"), how)
            except DamagedVideo as error:
                if len(videos) == 1:
                    raise
                log.error("%s", error)
                failed.append(video)
            else:
                log.info("%s: %d orbit(s)", video, len(found))
                orbits += found
        if not orbits:
            raise InputError(
                f"No {how.by} was found that lasts {how.min_length} frames at {how.fps:g} a "
                "second. Raise --fps, or lower --min-length."
            )
        write_index(orbits, draft)
        out.mkdir(exist_ok=True)
        for entry in list(draft.iterdir()):
            shutil.move(entry, out)
    return orbits, failed


def _name_videos(sources: Sequence[Path]) -> dict[str, Path]:
    """The videos by name. One in a folder keeps its path, so class folders stay class folders."""
    videos: dict[str, Path] = {}
    for source in sources:
        if not source.exists():
            raise InputError(f"There is no folder or file {source}.")
        root = source if source.is_dir() else source.parent
        if not (names := find_files(source, SUFFIXES) if source.is_dir() else [source.name]):
            raise InputError(f"There are no videos in {source}.")
        for name in names:
            if not (first := videos.setdefault(name, root / name)).samefile(root / name):
                raise InputError(f"{first} and {root / name} have the same name. Rename one.")
    return videos


def _cut(video: Path, name: str, root: Path, scratch: Path, how: Cutting) -> list[Orbit]:
    """Cut one video. Its pictures wait on disk, and reach `root` once all of it has been read."""
    shutil.rmtree(scratch, ignore_errors=True)
    follow = follow_faces if how.by == "face" else follow_shots
    tracks = defaultdict[int, list[Picture]](list)
    for track, seconds, image, symmetry in follow(sample_frames(video, how.fps)):
        picture = Picture(f"{round(1000 * seconds):08d}.jpg", seconds, symmetry)
        (scratch / str(track)).mkdir(parents=True, exist_ok=True)
        _shrunk(image, how.size).save(scratch / str(track) / picture.file, quality=95)
        tracks[track].append(picture)

    orbits: list[Orbit] = []
    for track, pictures in tracks.items():
        if len(pictures) >= how.min_length:
            orbit = Orbit(f"{name}-{len(orbits) + 1:03d}", video, pictures, _canonical(pictures))
            folder = root / orbit.name
            folder.parent.mkdir(parents=True, exist_ok=True)
            (scratch / str(track)).rename(folder)
            (folder / orbit.canonical.file).rename(root / orbit.path(orbit.canonical))
            orbits.append(orbit)
    return orbits


def _canonical(pictures: list[Picture]) -> Picture:
    """The most symmetric face, or the middle of a shot."""
    if pictures[0].symmetry is None:
        return pictures[len(pictures) // 2]
    return max(pictures, key=lambda picture: picture.symmetry or 0)


def _shrunk(image: Image.Image, size: int) -> Image.Image:
    return ImageOps.cover(image, (size, size)) if min(image.size) > size else image
