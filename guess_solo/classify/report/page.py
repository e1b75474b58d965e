"""A page that shows whether a block is learning. The block need not be finished."""

import os
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.report.scores import Scores, Summary
from guess_solo.config.schema import CHECKPOINT_KEY, Config
from guess_solo.config.teacher import is_run
from guess_solo.data.affine import with_orbits
from guess_solo.data.pictures import shown_bands
from guess_solo.data.preprocessing import PlainImages
from guess_solo.data.reading import for_a_sample, readable
from guess_solo.data.sources.trees import is_there
from guess_solo.data.splits import has_only_folders, load_splits
from guess_solo.data.views import needed_side, views_of
from guess_solo.errors import Question, TooManySkipped
from guess_solo.features.encoder import Encoder, Features
from guess_solo.losses.correlation import Correlation
from guess_solo.messages import log
from guess_solo.methods.outside import references
from guess_solo.reports import charts
from guess_solo.reports.pages import Chart, chart_style, render
from guess_solo.reports.pictures import Gallery
from guess_solo.reports.scatter import feature_map, tsne
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run
from guess_solo.runs.networks import network_in
from guess_solo.solo.baselines import METHODS
from guess_solo.solo.module import BlockModule
from guess_solo.training.block import restore_method

MAPPED_IMAGES = 1000
CORRELATED_IMAGES = 256
SHOWN_IMAGES = 8
SHOWN_DIMENSIONS = 128


def run_report(
    run: Run,
    cfg: Config,
    block: int,
    encoder: Encoder,
    summary: Summary | None,
    scores: Scores | None,
    galleries: list[Gallery],
) -> str:
    """The page for a `block`. With `scores`, `cfg` names the labelled images that they are of."""
    path = run.checkpoint_path(block)
    checkpoint = read_checkpoint(path)
    model = _method(run.config, block, checkpoint)
    encoder = encoder.of([network_in(checkpoint, path, cfg)]).for_a_sample()
    with chart_style():
        curves = charts.curves([run.block_path(k) for k in range(cfg.ensemble.size)])
        try:
            sample = _sample(cfg, encoder, is_labelled=scores is not None)
        except (Question, TooManySkipped) as error:
            log.warning("The page has no views of the run's images. %s", error)
            sample = None
        inside = list(_inspect(model, sample, cfg)) if sample else []
        sections = {"Curves": curves, f"Inside block-{block}": inside}
        if scores and scores.score["images"]:
            sections = {"Accuracy": scores.charts()} | sections
    return render(
        __package__,
        "run.html",
        title=f"{cfg.name}: {cfg.method}",
        state=_state(run, block, checkpoint),
        sections=sections,
        scores=summary,
        galleries=galleries,
        config=run.config_path.read_text(encoding="utf-8"),
    )


def _state(run: Run, block: int, checkpoint: dict[str, Any]) -> str:
    if not run.config.is_trained:
        return "No network was trained."
    if checkpoint[CHECKPOINT_KEY]["finished"]:
        return f"Block {block} is finished, after {checkpoint['global_step']:,} steps."
    return (
        f"Block {block} is not finished. This is its last checkpoint, "
        f"{run.describe_checkpoint(block)}. The curves also show any epochs after that."
    )


def _method(cfg: Config, block: int, checkpoint: dict[str, Any]) -> BlockModule | None:
    """The block's method, or None if it is a user's class or a teacher's run is gone."""
    teachers = filter(is_run, cfg.teacher.networks)
    if cfg.method not in METHODS or references(cfg) or not all(map(os.path.exists, teachers)):
        return None
    return restore_method(cfg, block, checkpoint)


def _sample(cfg: Config, encoder: Encoder, is_labelled: bool) -> Features | None:
    """The features of some whole orbits, to draw views from. None if the images are gone."""
    data = cfg.data.model_copy(update={"val_path": None})
    if not data.is_published and not (data.train_path and all(map(is_there, data.train_places))):
        return None
    data.unreadable = for_a_sample(data.unreadable)
    images, _ = load_splits(data)
    images = images.unlabelled() if has_only_folders(images, data) else images
    images = (
        images.labelled() if is_labelled else images.some_orbits(data.max_orbits or len(images))
    )
    count = MAPPED_IMAGES * images.count_orbits() // (len(images) * data.members)
    images = images.some_orbits(max(2, count))
    if data.orbits == "affine":
        images = readable(images, data, encoder.runtime.threads)
    images = with_orbits(images, data)
    return encoder.embed(
        images.select(np.random.default_rng(0).permutation(len(images))[: 2 * MAPPED_IMAGES])
    )


@torch.no_grad()
def _inspect(model: BlockModule | None, sample: Features, cfg: Config) -> Iterator[Chart]:
    images = replace(sample.images, draft_side=needed_side(cfg.augmentations))
    plain = PlainImages(images, cfg.augmentations[0])

    def gallery(title: str, rows: dict[str, Tensor], note: str) -> Chart:
        shown = {name: plain.steps.restore(row[:SHOWN_IMAGES]) for name, row in rows.items()}
        return Chart(title, charts.gallery(shown), note)

    draws = [
        (row, row) for row in range(min(CORRELATED_IMAGES if model else SHOWN_IMAGES, len(images)))
    ]
    views = views_of(images, cfg.augmentations, cfg.data.pipeline, torch.device("cpu"))
    _, (x_a, *others), _ = views.batch(draws)
    x_b = others[0] if others and others[0].shape == x_a.shape else x_a
    originals = plain.batch(list(range(min(SHOWN_IMAGES, len(images)))))
    yield gallery(
        "Views",
        {"Image": originals, "View a": x_a, "View b": x_b},
        f"Both views should still show what tells your images apart.{_shown_bands(cfg)}",
    )
    if model and model.needs_orbits and (outputs := model.reconstruct(originals)) is not None:
        canonicals = plain.batch(images.canonical_rows()[:SHOWN_IMAGES].tolist())
        yield gallery(
            "Rectified images",
            {"Image": originals, "Output": outputs, "Canonical": canonicals},
            "The decoder's output should come to look like the orbit's canonical image.",
        )
    elif model and (outputs := model.reconstruct(x_a[:SHOWN_IMAGES])) is not None:
        yield gallery(
            "Reconstructions",
            {"View a": x_a, "Output": outputs},
            "The autoencoder's. They are blurred even when all is well.",
        )
    if model and (matrices := model.correlations([x_a, x_b])):
        yield charts.correlations({name: _corner(m) for name, m in matrices.items()}, len(x_a))

    features = torch.nn.functional.normalize(sample.vectors[0])
    similarities = (features[: len(originals)] @ features.T).fill_diagonal_(-2)
    nearest = similarities.topk(min(3, len(images) - 1)).indices.T.tolist()
    yield gallery(
        "Nearest neighbours",
        {"Image": originals} | {f"No. {k}": plain.batch(rows) for k, rows in enumerate(nearest, 1)},
        f"By the cosine of their features, among {len(images):,} training images.",
    )
    yield feature_map(tsne(features.numpy()), images.labels, images.classes)


def _shown_bands(cfg: Config) -> str:
    pick = (cfg.data.bands and cfg.data.bands.pick) or []
    if len(pick) < 2:
        return ""
    shown = [pick[band] for band in shown_bands(len(pick))]
    return " Red, green and blue show the bands {}, {} and {}, over their ranges.".format(*shown)


def _corner(matrix: Correlation | Tensor) -> np.ndarray:
    whole = matrix if isinstance(matrix, Tensor) else matrix.matrix()
    return whole[:SHOWN_DIMENSIONS, :SHOWN_DIMENSIONS].numpy()
