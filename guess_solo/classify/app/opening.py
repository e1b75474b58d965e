"""Opens a session: adapts the run if there is none, and finds or begins the labels file."""

import os
from collections.abc import Sequence
from pathlib import Path

from guess_solo.classify.adapt.adapting import adapt, keys_for_use
from guess_solo.classify.app.labels_file import Entry, LabelsFile, NotEditable
from guess_solo.classify.app.session import Session
from guess_solo.classify.labels import IN_MEMORY, Labels, training_images
from guess_solo.classify.loaded import LoadedRun
from guess_solo.config.data import Data, Reading, resolved
from guess_solo.data.sources.trees import is_there
from guess_solo.data.splits import check_no_label_is_lost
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
    return Session(loaded, images, _labels_file(loaded, data))


def _labels_file(loaded: LoadedRun, data: Path | list[Path] | None) -> LabelsFile:
    """The named file, or else the run's. Labels that cannot be edited in place are copied."""
    own = Path(resolved(str(loaded.run.path / OWN_FILE)))
    plain = Reading(literal=loaded.cfg.data.literal)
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
        try:
            return LabelsFile(places[0], _reading(loaded, places, fitted_on))
        except NotEditable as error:
            reason = str(error)
    if own.exists():
        raise InputError(f"{reason}, so {own} was begun. Name that as --data, or move it away.")

    labels = stored.labels if stored else None
    named = loaded.labelled(data) if data else fitted_on
    if named and (data or (places and places == named.train_places and not named.is_published)):
        images = training_images(named)
        check_no_label_is_lost(images, named)
        labels = Labels.of(named, images)
    entries = {
        os.path.realpath(row.path): Entry(row.label, row.is_random, row.is_excluded)
        for row in (labels.rows if labels else [])
        if not row.path.startswith(IN_MEMORY)
    }
    file = LabelsFile(own, plain)
    if entries:
        file.write(entries, dict.fromkeys(entries, Entry()))
        log.info("The labels cannot be edited in place: %s. They are copied to %s.", reason, own)
    return file


def _reading(loaded: LoadedRun, places: list[Path], fitted_on: Data | None) -> Reading:
    """What the command says about the table, and else what was said when it was fitted on."""
    said = Reading.of(loaded.overrides)._replace(literal=loaded.cfg.data.literal)
    if not fitted_on or fitted_on.train_places != places:
        return said
    return Reading(
        path_column=said.path_column or fitted_on.path_column,
        label_column=said.label_column or fitted_on.label_column,
        image_root=said.image_root or fitted_on.image_root,
        literal=said.literal or fitted_on.literal,
    )
