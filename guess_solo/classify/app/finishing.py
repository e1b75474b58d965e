"""Writes a session's results into the run."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from guess_solo.classify.app.session import Session
from guess_solo.data.labels import WAY_OUT
from guess_solo.errors import InputError
from guess_solo.runs.files import numbered_name

FILES = {"predictions": "predictions.csv", "onnx": "classifier.onnx"}


def result_path(session: Session, kind: str) -> Path:
    return session.loaded.run.path / "results" / FILES[kind]


def written(session: Session) -> list[dict[str, Any]]:
    """The files that there are, and whether the labels have changed since each was written."""
    with session.current() as labelling:
        changed = labelling.file.path.stat().st_mtime_ns
    results = []
    for kind in FILES:
        if (path := result_path(session, kind)).is_file():
            is_old = path.stat().st_mtime_ns < changed or bool(labelling.held)
            results.append({"kind": kind, "path": str(path), "isOld": is_old})
    return results


def finish(session: Session, kind: str) -> dict[str, Any]:
    """Store the classifier, and write its `predictions`, `folders` or `onnx`."""
    if not session.fit.head:
        raise InputError("Label images of at least two classes first.")
    if kind != "onnx" and not session.learner.drawing:
        raise InputError("Some images are still being read. Try again when they are done.")
    try:
        model = session.store_classifier()
    except InputError as error:
        raise InputError(
            str(error).replace(WAY_OUT, "The button beside a class renames it.")
        ) from None

    step, images = session.step(), session.collection.images.source
    note = step.sentence if step.kind == "stop" else f"It is not finished yet. {step.sentence}"
    with session.networks:
        if kind == "onnx":
            [path] = model.export("onnx-classifier", result_path(session, kind))
            return {"path": str(path), "notes": []}
        path = result_path(session, "predictions")
        if kind == "folders":
            path = path.with_name(
                numbered_name("sorted", lambda name: path.with_name(name).exists(), 1)
            )
        result = model.predict(images, sort_into=path if kind == "folders" else None)
        if kind == "predictions":
            assert result.labels is not None
            replace(result, vote=np.where(result.labels != "", result.labels, result.vote)).save(
                path
            )
    # The step's bound is of the page's own classifier, which has no close-ups.
    return {"path": str(path), "notes": [note] if result.predicted_point is None else result.notes}
