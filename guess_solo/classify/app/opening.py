"""Opens a session: adapts the run if there is none, and finds or begins the labels file."""

from collections.abc import Sequence
from pathlib import Path

from guess_solo.classify.adapt.adapting import adapt_run, keys_for_use
from guess_solo.classify.adapt.options import AdaptOptions
from guess_solo.classify.app.journal import NAME as JOURNAL
from guess_solo.classify.app.journal import last_file
from guess_solo.classify.app.labels_file import (
    BYTE_ORDER_MARK,
    LabelsFile,
    NotEditable,
    relative_to,
)
from guess_solo.classify.app.session import Session
from guess_solo.classify.labels import IN_MEMORY, training_images
from guess_solo.classify.loaded import LoadedRun
from guess_solo.config.data import Reading, resolved, tile_override
from guess_solo.data.boxes import box_cell, file_of, points_cell
from guess_solo.data.finding import real_paths
from guess_solo.data.sources.columns import CONFIRMED_TITLE
from guess_solo.data.sources.given import named_data
from guess_solo.data.sources.sheets import BOX_TITLE, POINT_TITLE
from guess_solo.data.sources.trees import is_there
from guess_solo.data.splits import check_no_label_is_lost
from guess_solo.data.table import Row
from guess_solo.errors import InputError
from guess_solo.messages import log
from guess_solo.runs.files import check_writable, write_text
from guess_solo.runs.folder import Run
from guess_solo.spreadsheet import to_csv

OWN_FILE = "labels.csv"


def open_session(
    folder: Path, images: list[Path], data: Path | list[Path] | None, overrides: Sequence[str]
) -> Session:
    """A session with all its images, however long that takes."""
    loaded, file = open_run(folder, images, data, overrides)
    return Session(loaded, images, file)


def open_run(
    folder: Path,
    images: list[Path],
    data: Path | list[Path] | None,
    overrides: Sequence[str],
    tile: int | None = None,
) -> tuple[LoadedRun, LabelsFile]:
    """The run and the labels file. A new run sees only the sample that adapts it."""
    run = Run(folder)
    if isinstance(data, Path) and not is_there(data):  # Faults show before the work.
        if data.suffix.lower() != ".csv":
            raise InputError(f"There is no {data}. For a new file, name one that ends in .csv.")
        check_writable(data)
    if not run.is_started():
        source = named_data(images if len(images) > 1 else images[0], overrides=overrides)
        options = AdaptOptions.parse({"overrides": [*overrides, *tile_override(tile)]})
        adapt_run(run, run.split(source), options, is_awaited=True)
        overrides = keys_for_use(overrides)
    loaded = LoadedRun(Run.open(folder), overrides)
    return loaded, _labels_file(loaded, data or _last_file(loaded))


def _last_file(loaded: LoadedRun) -> Path | None:
    """The file that the page last had open, unless the run has been fitted on another since."""
    run, last = loaded.run, last_file(loaded.run.path)
    stored = loaded.stored_classifier(is_needed=False)
    if not last or last == run.path.resolve() / OWN_FILE:
        return None
    if stored and run.classifier_path.stat().st_mtime > (run.path / JOURNAL).stat().st_mtime:
        places = stored.labels.data.train_places
        if places != [last] and any(map(is_there, places)):
            return None
    if not last.exists():
        raise InputError(
            f"Your labels were in {last}, which is gone. Name the file as --data: where it is "
            "now, or as it was, to be offered the page's answers back."
        )
    return last


def _labels_file(loaded: LoadedRun, data: Path | list[Path] | None) -> LabelsFile:
    """The named file, or else the run's. Labels that cannot be edited in place are copied."""
    own = Path(resolved(str(loaded.run.path / OWN_FILE)))
    level = Reading.of(loaded.overrides_for(own if own.exists() else loaded.run.path)).group_level
    plain = Reading(group_level=level, literal=loaded.cfg.data.literal)
    if own.exists() and not data:
        return LabelsFile(own, plain)

    stored = loaded.stored_classifier(is_needed=False)
    fitted_on = stored.labels.data if stored else None
    if data:
        places = [Path(resolved(str(p))) for p in (data if isinstance(data, list) else [data])]
    else:
        places = [place for place in fitted_on.train_places if place.exists()] if fitted_on else []
    reason = "They are not in one CSV file"
    if len(places) == 1:
        reading = Reading.of(loaded.overrides_for(places[0]))
        is_literal = plain.literal or bool(
            fitted_on and fitted_on.literal and places == fitted_on.train_places
        )
        try:
            return LabelsFile(places[0], reading._replace(literal=is_literal))
        except NotEditable as error:
            reason = str(error)
    if own.exists():
        raise InputError(f"{reason}, so {own} was begun. Name that as --data, or move it away.")

    rows = stored.labels.rows if stored else []
    named = loaded.labelled(data) if data else fitted_on
    if named and (data or (places and places == named.train_places and not named.is_published)):
        images = training_images(named)
        check_no_label_is_lost(images, named)
        rows = [*images.table.rows, *images.table.held_out] if images.table else []
    if _copy(rows, own):
        log.info("The labels cannot be edited in place: %s. They are copied to %s.", reason, own)
    return LabelsFile(own, plain)


def _copy(rows: list[Row], table: Path) -> bool:
    """Write a new table of the rows that say anything, and return whether there are such."""
    rows = [row for row in rows if row.label or row.is_excluded or row.is_held_out]
    rows = [row for row in rows if not row.path.startswith(IN_MEMORY)]
    if not rows:
        return False
    paths = real_paths(row.path for row in rows)
    columns = {
        "path": [relative_to(table.parent, file_of(path)) for path in paths],
        BOX_TITLE: [box_cell(path) for path in paths],
        "label": [row.label for row in rows],
        POINT_TITLE: [points_cell(row.points) for row in rows],
        "random": ["true" if row.is_random else "" for row in rows],
        "excluded": ["true" if row.is_excluded else "" for row in rows],
        CONFIRMED_TITLE: ["true" if row.is_confirmed else "" for row in rows],
        "group": [row.group for row in rows],
        "split": [row.split if row.is_held_out else "" for row in rows],
    }
    used = {name: cells for name, cells in columns.items() if name == "label" or any(cells)}
    write_text(table, BYTE_ORDER_MARK + to_csv([list(used), *zip(*used.values(), strict=True)]))
    return True
