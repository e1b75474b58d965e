"""Making two views of each image, on one core."""

import tempfile
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path

import torch
from torch.utils.data import DataLoader

from benchmarks import peers
from benchmarks.race import Race, Ratio, Trial, timed
from benchmarks.workload import config, device, photos, small_images
from guess_solo.config.schema import Config
from guess_solo.data.batched import BatchedViews
from guess_solo.data.image_set import ImageSet
from guess_solo.data.streams import Streams
from guess_solo.data.views import AugmentedViews, needed_side


def races() -> Iterator[Race]:
    cfg = config("optimizer.batch_size=256")
    yield _race("Views of 2,048 CIFAR-sized images, one core", cfg, small_images(2048), target=5)
    with tempfile.TemporaryDirectory() as folder:
        cfg = config("optimizer.batch_size=8", "augmentations.0.crop_size=224")
        images = photos(Path(folder), 8, (4000, 3000))
        yield _race("224 px views of eight 12-megapixel JPEGs, one core", cfg, images, target=None)


def _race(title: str, cfg: Config, images: ImageSet, target: float | None) -> Race:
    loaders = {"ours": our_loader, "solo-learn": peers.solo_loader, "lightly": peers.lightly_loader}
    return Race(
        title,
        {name: partial(one_pass, partial(make, cfg, images)) for name, make in loaders.items()},
        [Ratio(("solo-learn",), "ours", at_least=target), Ratio(("lightly",), "ours")],
    )


def our_loader(cfg: Config, images: ImageSet) -> DataLoader:
    size = cfg.optimizer.batch_size
    streams = Streams(len(images), [cfg.seed], size)
    if images.pixels is not None:
        views = BatchedViews(images, cfg.augmentations, device())
        return DataLoader(views, size, sampler=streams, collate_fn=tuple)
    drafts = replace(images, draft_side=needed_side(cfg.augmentations))
    return DataLoader(AugmentedViews(drafts, cfg.augmentations), size, sampler=streams)


def one_pass(create_loader: partial[DataLoader]) -> Trial:
    torch.set_num_threads(1)
    loader = create_loader()
    return timed(lambda: sum(1 for _ in loader))
