"""A page that shows whether a block is learning. The block need not be finished."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from guess_solo.data.affine import with_orbits
from guess_solo.data.datasets import load_splits
from guess_solo.data.image_set import ImageSet
from guess_solo.data.intake import take_in
from guess_solo.data.views import AugmentedViews, PlainImages, needed_side
from guess_solo.downstream import charts
from guess_solo.evaluation.classifiers import features_of
from guess_solo.host.method import CHECKPOINT_KEY
from guess_solo.losses.batch import standardise
from guess_solo.losses.correlation import Correlation, Target
from guess_solo.methods.base import CorrelationMethod
from guess_solo.methods.orbit_joint import OrbitJoint
from guess_solo.presentation.pages import Chart, chart_style, render
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.files import check_writable, write_text
from guess_solo.runs.folder import Run
from guess_solo.runs.hardware import count_workers
from guess_solo.runs.schema import Config
from guess_solo.training.block import restore_method

MAPPED_IMAGES = 1000
CORRELATED_IMAGES = 256
SHOWN_IMAGES = 8
SHOWN_DIMENSIONS = 128


def write_report(run: Run, cfg: Config, block: int, out: Path) -> None:
    check_writable(out)
    checkpoint = read_checkpoint(run.checkpoint_path(block))
    stored = checkpoint[CHECKPOINT_KEY]
    model = restore_method(run.read_config(), block, checkpoint)

    images = _sample(cfg)
    with chart_style():
        curves = charts.curves([run.block_path(k) for k in range(cfg.ensemble.size)])
        sections = {"Curves": curves, f"Inside block-{block}": list(_inspect(model, images, cfg))}
    page = render(
        __package__,
        "report.html",
        title=f"{cfg.name}: {cfg.method}",
        state=f"Block {block} is {'' if stored['finished'] else 'not '}finished, "
        f"after {checkpoint['global_step']:,} steps.",
        sections=sections,
        config=run.config_path.read_text(encoding="utf-8"),
    )
    write_text(out, page)


def _sample(cfg: Config) -> ImageSet:
    """Whole orbits, so that views can be drawn from them."""
    images, _ = load_splits(cfg.data.model_copy(update={"val_path": None}))
    images = images.some_orbits(cfg.data.max_orbits or len(images))
    count = MAPPED_IMAGES * images.count_orbits() // (len(images) * cfg.data.members)
    images = replace(images.some_orbits(max(2, count)), draft_side=needed_side(cfg.augmentations))
    images = with_orbits(take_in(images, cfg.data, count_workers(cfg)), cfg.data)
    return images.select(np.random.default_rng(0).permutation(len(images))[: 2 * MAPPED_IMAGES])


@torch.no_grad()
def _inspect(model: Any, images: ImageSet, cfg: Config) -> Iterator[Chart]:
    plain = PlainImages(images, cfg.augmentations[0])

    def gallery(title: str, rows: dict[str, Tensor], note: str) -> Chart:
        shown = {name: plain.steps.restore(row[:SHOWN_IMAGES]) for name, row in rows.items()}
        return Chart(title, charts.gallery(shown), note)

    draws = [(row, row) for row in range(min(CORRELATED_IMAGES, len(images)))]
    samples = AugmentedViews(images, cfg.augmentations).__getitems__(draws)
    x_a, x_b = (torch.stack([views[k] for _, views, _ in samples]) for k in range(2))
    originals = plain.batch(list(range(min(SHOWN_IMAGES, len(images)))))
    yield gallery(
        "Views",
        {"Image": originals, "View a": x_a, "View b": x_b},
        "Both views should still show what tells your images apart.",
    )
    if getattr(model, "autoencoders", None):
        yield gallery(
            "Reconstructions",
            {"View a": x_a, "Output": model.autoencoders[0](x_a[:SHOWN_IMAGES])[1]},
            "The autoencoder's. They are blurred even when all is well.",
        )
    if isinstance(model, OrbitJoint) and model.decoder is not None:
        outputs = model.decoder(model.backbone(originals))
        canonicals = plain.batch(images.canonical_rows()[:SHOWN_IMAGES].tolist())
        yield gallery(
            "Rectified images",
            {"Image": originals, "Output": outputs, "Canonical": canonicals},
            "The decoder's output should come to look like the orbit's canonical image.",
        )
    if hasattr(model, "projector"):
        yield charts.correlations(_matrices(model, x_a, x_b), len(x_a))

    features = torch.nn.functional.normalize(features_of(model.backbone, images, cfg)).cpu()
    similarities = (features[: len(originals)] @ features.T).fill_diagonal_(-2)
    nearest = similarities.topk(min(3, len(images) - 1)).indices.T.tolist()
    yield gallery(
        "Nearest neighbours",
        {"Image": originals} | {f"No. {k}": plain.batch(rows) for k, rows in enumerate(nearest, 1)},
        f"By the cosine of their features, among {len(images):,} training images.",
    )
    yield charts.feature_map(features.numpy(), images.labels, images.classes)


def _matrices(model: Any, x_a: Tensor, x_b: Tensor) -> dict[str, np.ndarray]:
    """The top left corner of C, and of its target if the method has one."""
    z_a, z_b = (model.projector(model.backbone(view)) for view in (x_a, x_b))
    matrices: dict[str, Target] = {"C": Correlation(standardise(z_a), standardise(z_b))}
    if isinstance(model, CorrelationMethod):
        terms = model.self_supervised_loss(x_a, x_b, z_a, z_b).terms
        matrices = {"C": terms.c, "T": terms.target}
    return {
        name: (m if isinstance(m, Tensor) else m.matrix())[
            :SHOWN_DIMENSIONS, :SHOWN_DIMENSIONS
        ].numpy()
        for name, m in matrices.items()
        if m is not None
    }
