"""A page that shows whether a block is learning. The block need not be finished."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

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
from guess_solo.presentation.pages import Chart, chart_style, render
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.files import check_writable, write_text
from guess_solo.runs.folder import Run
from guess_solo.runs.hardware import count_workers
from guess_solo.runs.schema import Config
from guess_solo.training.block import create_method

MAPPED_IMAGES = 1000
CORRELATED_IMAGES = 256
SHOWN_IMAGES = 8
SHOWN_DIMENSIONS = 128


def write_report(run: Run, cfg: Config, block: int, out: Path) -> None:
    check_writable(out)
    checkpoint = read_checkpoint(run.checkpoint_path(block))
    stored = checkpoint[CHECKPOINT_KEY]
    with torch.random.fork_rng(devices=[]):
        model = _restore(run.read_config(), block, checkpoint)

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


def _restore(cfg: Config, block: int, checkpoint: dict[str, Any]) -> Any:
    cfg.accelerator, cfg.performance.compile = "cpu", False
    model = create_method(cfg, block, checkpoint[CHECKPOINT_KEY]["config"]["data"]["num_classes"])
    model.on_load_checkpoint(checkpoint)
    model.load_state_dict(checkpoint["state_dict"])
    return model.eval()


def _sample(cfg: Config) -> ImageSet:
    images, _ = load_splits(cfg.data.model_copy(update={"val_path": None}))
    rows = np.random.default_rng(0).permutation(len(images))[:MAPPED_IMAGES]
    images = replace(images.select(rows), draft_side=needed_side(cfg.augmentations))
    return take_in(images, cfg.data, count_workers(cfg))


@torch.no_grad()
def _inspect(model: Any, images: ImageSet, cfg: Config) -> Iterator[Chart]:
    plain = PlainImages(images, cfg.augmentations[0])

    def pictures(rows: Any) -> Tensor:
        return torch.stack([picture for picture, _ in plain.__getitems__(list(rows))])

    def gallery(title: str, rows: dict[str, Tensor], note: str) -> Chart:
        shown = {name: plain.steps.restore(row[:SHOWN_IMAGES]) for name, row in rows.items()}
        return Chart(title, charts.gallery(shown), note)

    draws = [(row, row) for row in range(min(CORRELATED_IMAGES, len(images)))]
    samples = AugmentedViews(images, cfg.augmentations).__getitems__(draws)
    x_a, x_b = (torch.stack([views[k] for _, views, _ in samples]) for k in range(2))
    originals = pictures(range(min(SHOWN_IMAGES, len(images))))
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
    yield charts.correlations(_matrices(model, x_a, x_b), len(x_a))

    features = torch.nn.functional.normalize(features_of(model.backbone, images, cfg)).cpu()
    similarities = (features[: len(originals)] @ features.T).fill_diagonal_(-2)
    nearest = similarities.topk(min(3, len(images) - 1)).indices.T.tolist()
    yield gallery(
        "Nearest neighbours",
        {"Image": originals} | {f"No. {k}": pictures(rows) for k, rows in enumerate(nearest, 1)},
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
