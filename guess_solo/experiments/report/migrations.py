"""Keeps the reports of releases that stored no checksums, since a user may have edited them."""

from collections.abc import Sequence
from pathlib import Path

from guess_solo.messages import log
from guess_solo.runs.files import numbered_name
from guess_solo.runs.outputs import is_recorded

HEADERS = (b"method,dataset,metric,", b"dataset,row,seed,")


def move_old_report_aside(out: Path, paths: Sequence[Path]) -> None:
    """If the `paths` in `out` are such a report's, move them to a new folder there."""
    if any(map(is_recorded, paths)) or not _is_results(out / "results.csv"):
        return
    earlier = out / numbered_name("earlier", lambda name: (out / name).exists(), first=1)
    earlier.mkdir()
    for path in filter(Path.is_file, paths):
        path.rename(earlier / path.name)
    log.info("The earlier report is now in %s", earlier)


def _is_results(path: Path) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(32).startswith(HEADERS)
