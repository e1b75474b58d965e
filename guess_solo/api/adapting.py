"""Adapting a pretrained network, for use from Python."""

import os
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from guess_solo.adaptation import adapting
from guess_solo.adaptation.wish import DINOV2, Wish
from guess_solo.api.model import Model
from guess_solo.config.overrides import key_of, listed, overridden
from guess_solo.data.sources.given import Images, Place, data_of, named_data
from guess_solo.data.splits import load_splits
from guess_solo.errors import NothingToScore
from guess_solo.evaluation.splits import check_each_class, labelled_only
from guess_solo.evaluation.wording import SENTENCES, describe_scoring, score_rows
from guess_solo.messages import log, print_messages_unless_handled
from guess_solo.runs.folder import Run


def adapt(
    images: Images,
    out: Place,
    data: Images = None,
    *,
    backbone: str = DINOV2,
    size: int | None = None,
    student: str | None = None,
    minutes: float = 10,
    overrides: Sequence[str] = (),
) -> Model:
    """Do what `guess-solo adapt` does, and return the run as `load` would.

    `data` are labelled images. They fit the classifier and give the verdict, and train nothing.
    """
    print_messages_unless_handled()
    start, run = time.perf_counter(), Run(Path(out).expanduser())
    asked = {"backbone": backbone, "size": size, "student": student, "minutes": minutes}
    wish = Wish.parse(asked | {"overrides": listed(overrides)})
    literal = [item for item in wish.overrides if key_of(item) == "data.literal"]
    is_literal = overridden({"data": {"literal": False}}, literal)["data"]["literal"]
    own = run.split(named_data(images, literal=is_literal))
    labels = None if data is None else data_of(data, own.channels, is_literal)
    if labels:
        known = labelled_only(load_splits(labels)[0], labels)  # Faults show before the work.
        check_each_class(known, labels)
        log.info("Afterwards, %d labelled images will give a classifier.", len(known))

    cfg = adapting.adapt(run, own, wish)
    log.info("%s is ready, after %s.", run.path, adapting.duration(time.perf_counter() - start))
    model = Model(
        run, [f"accelerator={cfg.accelerator}", *literal], cfg.data if own.given else None
    )
    if labels:
        model._classifier(data)
        _judge(model, data)
    return model


def _judge(model: Model, data: Images) -> None:
    try:
        report: dict[str, Any] = model.evaluate(data)
    except NothingToScore as error:
        log.info("There are too few labels to tell how good the classifier is. %s", error)
        return
    verdict, name = (
        report["verdict"],
        Path(data).expanduser() if isinstance(data, str | os.PathLike) else None,
    )
    model._run.write_evaluation(model._run.evaluation_path_for(name), report)
    log.info("%s", describe_scoring(verdict))
    for row in score_rows(verdict):
        log.info("  %-17s %6s  (%s)", *row)
    log.info("%s", SENTENCES[verdict["answer"]])
