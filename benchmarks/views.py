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
from benchmarks.workload import config, device, mixed_photos, photos, small_images
from guess_solo.config.schema import Config
from guess_solo.data.batched import BatchedViews, Loader
from guess_solo.data.image_set import ImageSet
from guess_solo.data.streams import Streams
from guess_solo.data.views import needed_side


def races() -> Iterator[Race]:
    cfg = config("optimizer.batch_size=256")
    yield _race("Views of 2,048 CIFAR-sized images, one core", cfg, small_images(2048), target=5)
    with tempfile.TemporaryDirectory() as folder:
        large = ("augmentations.0.crop_size=224", "optimizer.batch_size=32")
        images = mixed_photos(Path(folder), 128)
        for title, chance in [("", 0), (", half of them blurred", 0.5)]:
            cfg = config(*large, f"augmentations.0.gaussian_blur.prob={chance}")
            title = f"224 px views of 128 JPEGs near 500 x 375{title}, one core"
            race = _race(title, cfg, images, target=2)
            race.contenders["our workers"] = partial(one_pass, partial(our_workers, cfg, images))
            ratios = [*race.ratios, Ratio(("solo-learn",), "our workers", at_least=4)]
            yield replace(race, ratios=ratios)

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
    drafts = replace(images, draft_side=needed_side(cfg.augmentations))
    views = BatchedViews(drafts, cfg.augmentations, device())
    return Loader.of(views, size, Streams(len(images), [cfg.seed], size), workers=0, pin=False)


def our_workers(cfg: Config, images: ImageSet) -> DataLoader:
    """The share that stays on the host: decoding and cropping."""
    whole = our_loader(cfg, images)
    return DataLoader(whole.dataset, batch_sampler=whole.batch_sampler, collate_fn=tuple)


def one_pass(create_loader: partial[DataLoader]) -> Trial:
    torch.set_num_threads(1)
    loader = create_loader()
    return timed(lambda: sum(1 for _ in loader))
