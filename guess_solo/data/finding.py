"""Finds the image files in a folder."""

import functools
import os
import re
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path

from guess_solo.data.boxes import file_and_box, name_of
from guess_solo.errors import InputError
from guess_solo.messages import QUIET_SECONDS_OF_A_LOOP, Progress, log

HEIF_SUFFIXES = (".heic", ".heif", ".hif")
SUFFIXES = (
    ".avif", ".bmp", ".gif", ".jfif", ".jp2", ".jpeg", ".jpg", ".pgm", ".png", ".ppm", ".tif",
    ".tiff", ".webp", *HEIF_SUFFIXES,
)  # fmt: skip
OTHER_SUFFIXES = (
    ".arw", ".cr2", ".cr3", ".czi", ".dcm", ".dicom", ".dng", ".exr", ".fits", ".j2k", ".jpe",
    ".jxl", ".nd2", ".nef", ".nii", ".nii.gz", ".orf", ".pbm", ".pnm", ".psd", ".raf", ".rw2",
    ".svs", ".tga",
)  # fmt: skip
"""Formats of images that are not read."""
SYSTEM_FOLDERS = frozenset({
    "__MACOSX", "$RECYCLE.BIN", "System Volume Information", "lost+found", "#recycle", "#snapshot",
    "@eaDir", "@Recently-Snapshot", "@Recycle",
})  # fmt: skip
ANNOTATION = re.compile(
    r"(sem(antic)?_?|inst(ance)?_?)?(seg(mentation)?|masks?)(_?map)?|depth(_?map)?|disparity|gt",
    re.IGNORECASE,
)
"""What stands between the dots of `0001.seg.png`, if that file describes the image `0001.jpg`."""


def find_files(root: Path, suffixes: tuple[str, ...]) -> list[str]:
    """The sorted relative paths of files at any depth below `root`, without hidden ones."""
    if not root.is_dir():
        raise InputError(f"There is no folder {root}.")
    found, progress = [], Progress(0, 0)
    for name, folders, files in os.walk(root, onerror=_refuse, followlinks=True):
        folder = Path(name)
        folders[:] = [f for f in folders if not is_clutter(f) and not _is_loop(folder / f)]
        _check_links(folder, files)
        start = "".join(f"{part}/" for part in folder.relative_to(root).parts)
        found += [start + f for f in files if f.lower().endswith(suffixes) and not is_clutter(f)]
        if progress.is_due(QUIET_SECONDS_OF_A_LOOP):
            log.info("Listing %s: %d files so far%s", root, len(found), progress.left(0))
    return sorted(found)


def real_paths(paths: Iterable[str]) -> list[str]:
    """The paths with their links resolved. Each folder is looked at only once."""
    real_folder = functools.cache(os.path.realpath)

    def real(name: str) -> str:
        path, box = file_and_box(name)
        folder = path.rpartition(os.sep)[0]
        is_real = real_folder(folder) == folder and not os.path.islink(path)  # noqa: PTH114
        return name if is_real else name_of(os.path.realpath(path), box)

    return list(map(real, paths))


def is_image_name(name: str) -> bool:
    return name.lower().endswith(SUFFIXES)


def images_among(names: Iterable[str], place: Path, is_shard: bool = False) -> list[str]:
    """The names of the images to read. It warns of those that exist only in another format."""
    images, others = list[str](), list[str]()
    for name in names:
        if is_image_name(name):
            images.append(name)
        elif name.lower().endswith(OTHER_SUFFIXES):
            others.append(name)
    stems = {name.rpartition(".")[0] for name in images} if others else set()
    if others := [name for name in others if name.rpartition(".")[0] not in stems]:
        _note_other_formats(len(others), f"{place}/{min(others)}")
    return _without_annotations(images, place, is_shard)


@functools.cache
def _note_other_formats(count: int, example: str) -> None:
    log.warning(
        "Leaving out %d image(s) in a format that cannot be read, such as %s. "
        "Convert them to PNG, JPEG or TIFF.",
        *(count, example),
    )


def _without_annotations(names: Iterable[str], place: Path, is_shard: bool) -> list[str]:
    """The names without those of a sample's masks and depth maps.

    As in WebDataset, a sample's files agree up to their first dot. In a shard, whatever is named
    by a further word beside a plain `KEY.jpg` is taken for such a file.
    """
    samples: dict[tuple[str, str], dict[str, str]] = defaultdict(dict)
    for name in names:
        folder, _, file = name.rpartition("/")
        key, _, rest = file.partition(".")
        samples[folder, key][name] = rest.rpartition(".")[0]
    kept: list[str] = []
    for fields in samples.values():
        is_plain = is_shard and "" in fields.values()
        extra = re.compile(r"[^\W\d]\w*") if is_plain else ANNOTATION
        kept += [name for name, field in fields.items() if not extra.fullmatch(field)] or fields
    if left_out := sorted({name for fields in samples.values() for name in fields} - {*kept}):
        note_annotations(len(left_out), f"{place}/{left_out[0]}")
    return sorted(kept)


@functools.cache  # A place is listed several times.
def note_annotations(count: int, example: str) -> None:
    log.info("Leaving out %d file(s) that describe another image, such as %s", count, example)


def _check_links(folder: Path, files: list[str]) -> None:
    """Refuse a link to a folder that is gone, whose images would be left out uncounted."""
    for name in files:
        has_extension = name.rpartition(".")[2][:1].isalpha() and "." in name
        if not has_extension and not is_clutter(name) and not (folder / name).exists():
            target = os.path.realpath(folder / name)
            raise InputError(
                f"{folder / name} is a link to {target}, which is not there. "
                "Connect its drive, or remove the link."
            )


def _refuse(error: OSError) -> None:
    raise InputError(f"Cannot list {error.filename}: {error.strerror}.")


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name in SYSTEM_FOLDERS


def _is_loop(folder: Path) -> bool:
    return folder.is_symlink() and any(map(folder.samefile, folder.absolute().parents))
