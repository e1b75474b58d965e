"""A page that shows whether a block is learning. The block need not be finished."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from guess_solo.config.data import Data
from guess_solo.config.hardware import count_workers
from guess_solo.config.schema import Config
from guess_solo.config.stored import CHECKPOINT_KEY
from guess_solo.config.teacher import is_run
from guess_solo.data.affine import with_orbits
from guess_solo.data.image_set import UNLABELLED, ImageSet
from guess_solo.data.intake import take_in
from guess_solo.data.pictures import shown_bands
from guess_solo.data.preprocessing import PlainImages
from guess_solo.data.splits import load_splits
from guess_solo.data.views import needed_side, views_of
from guess_solo.evaluation.classifiers import features_of
from guess_solo.evaluation.evaluator import evaluate
from guess_solo.evaluation.splits import has_only_folders
from guess_solo.losses.correlation import Correlation
from guess_solo.methods.outside import references
from guess_solo.presentation.pages import Chart, chart_style, render
from guess_solo.presentation.scatter import feature_map
from guess_solo.reports import charts, scores
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run
from guess_solo.runs.networks import load_network
from guess_solo.runs.using import config_for_use
from guess_solo.solo.baselines import METHODS
from guess_solo.solo.module import BlockModule
from guess_solo.training.block import restore_method

MAPPED_IMAGES = 1000
CORRELATED_IMAGES = 256
SHOWN_IMAGES = 8
SHOWN_DIMENSIONS = 128


def run_report(run: Run, overrides: Sequence[str], block: int, labels: Data | None = None) -> str:
    cfg, path = config_for_use(run, overrides, labels), run.checkpoint_path(block)
    checkpoint, network = read_checkpoint(path), load_network(path, cfg)
    stored, model = checkpoint[CHECKPOINT_KEY], _method(run.read_config(), block, checkpoint)
    verdict = evaluate(run, overrides, data=labels)["verdict"] if labels else None

    has_images = cfg.data.dataset != "python"
    with chart_style():
        curves = charts.curves([run.block_path(k) for k in range(cfg.ensemble.size)])
        inside = list(_inspect(model, network, _sample(cfg, labels), cfg)) if has_images else []
        sections = {"Curves": curves, f"Inside block-{block}": inside}
        if verdict and verdict["images"]:
            sections = {"Accuracy": list(scores.charts(run, cfg, block, verdict))} | sections
    return render(
        __package__,
        "run.html",
        title=f"{cfg.name}: {cfg.method}",
        state=f"Block {block} is {'' if stored['finished'] else 'not '}finished, "
        f"after {checkpoint['global_step']:,} steps.",
        sections=sections,
        scores=verdict and scores.tables(verdict),
        config=run.config_path.read_text(encoding="utf-8"),
    )


def _method(cfg: Config, block: int, checkpoint: dict[str, Any]) -> BlockModule | None:
    """Without the method's class, or a run that taught it, the page shows the backbone alone."""
    teachers = filter(is_run, cfg.teacher.networks)
    if cfg.method not in METHODS or references(cfg) or not all(map(os.path.exists, teachers)):
        return None
    return restore_method(cfg, block, checkpoint)


def _sample(cfg: Config, labels: Data | None) -> ImageSet:
    """Whole orbits, so that views can be drawn from them."""
    images, _ = load_splits(cfg.data.model_copy(update={"val_path": None}))
    if has_only_folders(images, cfg.data):
        images = replace(images, labels=np.full(len(images), UNLABELLED))
    images = images.labelled() if labels else images.some_orbits(cfg.data.max_orbits or len(images))
    count = MAPPED_IMAGES * images.count_orbits() // (len(images) * cfg.data.members)
    side = needed_side([*cfg.augmentations, cfg.input_view])
    images = replace(images.some_orbits(max(2, count)), draft_side=side)
    images = with_orbits(take_in(images, cfg.data, count_workers(cfg)), cfg.data)
    return images.select(np.random.default_rng(0).permutation(len(images))[: 2 * MAPPED_IMAGES])


@torch.no_grad()
def _inspect(
    model: BlockModule | None, backbone: nn.Module, images: ImageSet, cfg: Config
) -> Iterator[Chart]:
    plain = PlainImages(images, cfg.augmentations[0])

    def gallery(title: str, rows: dict[str, Tensor], note: str) -> Chart:
        shown = {name: plain.steps.restore(row[:SHOWN_IMAGES]) for name, row in rows.items()}
        return Chart(title, charts.gallery(shown), note)

    draws = [(row, row) for row in range(min(CORRELATED_IMAGES, len(images)))]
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

    features = torch.nn.functional.normalize(features_of(backbone, images, cfg)).cpu()
    similarities = (features[: len(originals)] @ features.T).fill_diagonal_(-2)
    nearest = similarities.topk(min(3, len(images) - 1)).indices.T.tolist()
    yield gallery(
        "Nearest neighbours",
        {"Image": originals} | {f"No. {k}": plain.batch(rows) for k, rows in enumerate(nearest, 1)},
        f"By the cosine of their features, among {len(images):,} training images.",
    )
    yield feature_map(features.numpy(), images.labels, images.classes)


def _shown_bands(cfg: Config) -> str:
    pick = (cfg.data.bands and cfg.data.bands.pick) or []
    if len(pick) < 2:
        return ""
    shown = [pick[band] for band in shown_bands(len(pick))]
    return " Red, green and blue show the bands {}, {} and {}, over their ranges.".format(*shown)


def _corner(matrix: Correlation | Tensor) -> np.ndarray:
    whole = matrix if isinstance(matrix, Tensor) else matrix.matrix()
    return whole[:SHOWN_DIMENSIONS, :SHOWN_DIMENSIONS].numpy()
