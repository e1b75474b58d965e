"""Gathers what the page of `guess-solo report` shows."""

import contextlib
from collections.abc import Iterator

import numpy as np

from guess_solo.classify.examples import locate
from guess_solo.classify.heads import measures, wording
from guess_solo.classify.heads.head import Head
from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.maps import Maps
from guess_solo.classify.ranking import Ranking
from guess_solo.classify.report.page import run_report
from guess_solo.classify.report.scores import Scores, Summary
from guess_solo.classify.scored import Scored
from guess_solo.classify.scoring import Scoring
from guess_solo.data.classes import labels_for
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.given import Images
from guess_solo.errors import InputError, NothingToScore
from guess_solo.features.encoder import Encoder
from guess_solo.messages import log, printable
from guess_solo.reports.pictures import Gallery, Shown

MISTAKES, RIGHT_ANSWERS, STRANGEST = 24, 8, 24
SIDE = 256
COLOURS = "Red marks what spoke most for the answer."


def report_page(loaded: LoadedRun, block: int, data: Images | None = None) -> str:
    """The report's HTML. With `data`, it has scores on those labelled images."""
    cfg, encoder, summary, charts = loaded.cfg, loaded.encoder, None, None
    if ranking := Ranking.of(loaded, data):
        galleries = _strangest(ranking)
        with contextlib.suppress(NothingToScore):
            scores = ranking.report()["strangeness"]
            rows = [(wording.FAULT_HEADER, wording.fault_rows(scores))]
            summary = Summary(wording.describe_ranking(scores), "", rows)
    elif data is not None:
        scoring = Scoring(loaded, data)
        score = scoring.score()
        # A verdict on other labels would be of another classifier.
        is_compared = scoring.has_same_labels or not score["is_new"]
        charts = Scores(
            score=score,
            verdict=scoring.verdict() if is_compared else None,
            curve=scoring.curve(block),
            learning=scoring.learning_curve(),
            checks=wording.describe_checks(scoring.checks),
        )
        cfg, encoder, summary = scoring.cfg, scoring.encoder, charts.summary()
        if mistakes := _mistakes(scoring.scored):
            summary.tables.append((["mistake", "labelled", "taken for"], mistakes))
        galleries = _answers(scoring.scored)
    else:
        galleries = _own_labels(loaded)
    shown = []
    try:
        shown += [gallery for gallery in galleries if gallery.items]
    except InputError as error:
        log.warning("The page has no heat maps. %s", error)
    return run_report(loaded.run, cfg, block, encoder, summary, charts, shown)


def _strangest(ranking: Ranking) -> Iterator[Gallery]:
    maps, names = ranking.maps, ranking.maps.images.names()
    strangeness, labels = np.asarray(maps.strangeness), [*maps.images.classes, "no label"]
    notes = [f"{s:.3f}, {labels[k]}" for s, k in zip(strangeness, maps.images.labels, strict=True)]
    items = [
        Shown(maps.picture(row, SIDE), names[row], notes[row])
        for row in np.argsort(-strangeness)[:STRANGEST].tolist()
    ]
    yield Gallery("The strangest images", "Red marks what is least like any good image.", items)


def _answers(scored: Scored) -> Iterator[Gallery]:
    """Galleries of mistakes and right answers, mapped by heads that have not seen them."""
    folds, answers = scored.folds, scored.answers
    if not folds.scored.any():
        return
    places, is_right = np.flatnonzero(folds.scored), measures.is_right(answers, folds.truth)
    given, said = (labels_for(x, folds.classes.names) for x in (folds.truth, answers.chosen))

    def items(rows: np.ndarray) -> list[Shown]:
        shown: list[Shown] = []
        for row in rows.tolist():
            images, index = locate(scored.images, int(places[row]))
            note = said[row] if is_right[row] else f"Labelled {given[row]}, taken for {said[row]}"
            head = scored.heads[folds.folds[places[row]]]
            with contextlib.suppress(InputError):  # Its file is gone.
                shown += _with_maps(scored.encoder, head, images.select(np.array([index])), [note])
        return shown

    surest = answers.entropy.argsort(stable=True).numpy()
    wrong, right = surest[~is_right[surest]], np.random.default_rng(0).permutation(surest)
    which = f"The {MISTAKES} surest of {len(wrong)}" if len(wrong) > MISTAKES else "All of them"
    yield Gallery("Mistakes", f"{which}. {COLOURS}", items(wrong[:MISTAKES]))
    yield Gallery("Right answers", COLOURS, items(right[is_right[right]][:RIGHT_ANSWERS]))


def _mistakes(scored: Scored) -> list[list[str]]:
    """Every wrongly classified image, the surest first."""
    folds, answers = scored.folds, scored.answers
    if not folds.scored.any():
        return []
    names = np.concatenate([images.names() for images in scored.images])[folds.scored]
    given, said = (labels_for(x, folds.classes.names) for x in (folds.truth, answers.chosen))
    surest = answers.entropy.argsort(stable=True).tolist()
    return [[printable(names[k]), given[k], said[k]] for k in surest if given[k] != said[k]]


def _own_labels(loaded: LoadedRun) -> Iterator[Gallery]:
    stored, encoder = loaded.stored_classifier(is_needed=False), loaded.encoder.for_a_sample()
    if not stored or not stored.labels.table() or not stored.suits(encoder):
        return
    sample = loaded.uncut_images(stored.labels.table()).some_orbits(RIGHT_ANSWERS)
    head = stored.first(len(encoder.networks)).head
    encoder = loaded.encoder_of(stored).for_a_sample()
    features = encoder.embed(sample)
    notes = labels_for(head.predict(features.vectors), stored.classes).tolist()
    items = list(_with_maps(encoder, head, features.images, notes))
    yield Gallery("Some of the labelled images", COLOURS, items)


def _with_maps(encoder: Encoder, head: Head, images: ImageSet, notes: list[str]) -> Iterator[Shown]:
    """Yield each image's picture under a heat map. Lost files are left out."""
    maps, indices = Maps.of_answers(encoder.for_a_sample(), head, images), images.rows.tolist()
    for row, name in enumerate(maps.images.names()):
        index = indices.index(maps.images.rows[row])
        yield Shown(maps.picture(row, SIDE), name, notes[index])
