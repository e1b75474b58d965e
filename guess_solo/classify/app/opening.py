"""Opens a session: adapts the run if there is none, and finds or begins the labels file."""

import os
from collections.abc import Sequence
from pathlib import Path

from guess_solo.classify.adapt.adapting import adapt, keys_for_use
from guess_solo.classify.app.session import Session
from guess_solo.classify.app.sheet import Entry, NotEditable, Sheet
from guess_solo.classify.loaded import LoadedRun
from guess_solo.data.labels import IN_MEMORY, Label, read_labels
from guess_solo.data.sources.given import data_of
from guess_solo.data.sources.trees import is_there
from guess_solo.errors import InputError
from guess_solo.messages import log
from guess_solo.runs.files import check_writable
from guess_solo.runs.folder import Run

OWN_FILE = "labels.csv"


def open_session(
    folder: Path, images: list[Path], data: Path | list[Path] | None, overrides: Sequence[str]
) -> Session:
    if isinstance(data, Path) and not is_there(data):  # Faults show before the work.
        if data.suffix.lower() != ".csv":
            raise InputError(f"There is no {data}. For a new file, name one that ends in .csv.")
        check_writable(data)
    if not Run(folder).is_started():
        adapt(images if len(images) > 1 else images[0], folder, overrides=overrides)
        overrides = keys_for_use(overrides)
    loaded = LoadedRun(Run.open(folder), overrides)
    return Session(loaded, images, _sheet(loaded, data))


def _sheet(loaded: LoadedRun, data: Path | list[Path] | None) -> Sheet:
    """The named file, or else the run's. Labels that cannot be edited in place are copied."""
    own, literal = (loaded.run.path / OWN_FILE).absolute(), loaded.cfg.data.literal
    stored = None if data else loaded.updater.stored(is_needed=False)
    places = [data] if isinstance(data, Path) else data or []
    if stored and stored.labels.is_followed and not own.exists():
        places = [place for place in stored.labels.data.train_places if place.exists()]
    reason = "They are not in one CSV file"
    if len(places) == 1:
        try:
            return Sheet(places[0].absolute(), literal)
        except NotEditable as error:
            reason = str(error)
    if own.exists() and not data:
        return Sheet(own, literal)
    if own.exists():
        raise InputError(f"{reason}, so {own} was begun. Name that as --data, or move it away.")

    labels = stored.labels.entries if stored else {}
    if data:
        labels = read_labels(data_of(data, overrides=loaded.overrides))[0]
    sheet = Sheet(own, literal)
    if entries := _entries_of(labels):
        sheet.write(entries, dict.fromkeys(entries, Entry()))
        log.info("The labels cannot be edited in place: %s. They are copied to %s.", reason, own)
    return sheet


def _entries_of(labels: dict[str, Label]) -> dict[str, Entry]:
    files = {path: label for path, label in labels.items() if not path.startswith(IN_MEMORY)}
    return {os.path.realpath(path): Entry(k.name, k.is_check) for path, k in files.items()}
