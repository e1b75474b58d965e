"""Which training steps and epochs are compared, and their targets."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.fitting import fit, limit
from benchmarks.race import Contender, Race, Ratio
from benchmarks.workload import config, device, photos, small_images
from guess_solo.config.hardware import count_cores
from guess_solo.data.image_set import ImageSet

PEERS = ("solo-learn", "lightly")
OURS = {"Barlow Twins": "barlow_twins", "GUESS-E": "guess_e", "GUESS": "guess"}
NARROW = "scale=cpu"


def _resnet_sizes() -> tuple[int, int]:
    """A batch and an epoch: CIFAR's on a GPU, and a few seconds' worth on a CPU."""
    return (64, 256) if device().type == "cpu" else (256, 50_000)


def step_races() -> Iterator[Race]:
    batch, count = _resnet_sizes()
    size, images = f"optimizer.batch_size={batch}", small_images(count // 2)
    contenders: dict[str, Contender] = {"limit": partial(limit, config(size), images, True)}
    for name, recipe in OURS.items():
        contenders[name] = partial(fit, "ours", config(size, recipe=recipe), images, True)
    contenders |= {peer: partial(fit, peer, config(size), images, True) for peer in PEERS}
    yield Race(
        f"Step on views that are ready, ResNet-18, batch {batch}",
        contenders,
        [
            Ratio(("GUESS-E",), "Barlow Twins", at_most=1.25),
            Ratio(("limit",), "Barlow Twins"),
            Ratio(PEERS, "Barlow Twins"),
        ],
    )


def epoch_races() -> Iterator[Race]:
    yield Race(
        "Epoch of 4,096 images, narrow backbone, batch 256",
        _epochs(NARROW, small_images(4096), list(OURS), workers=[0, count_cores()]),
        [
            Ratio(PEERS, "Barlow Twins", at_least=1.5),
            *(Ratio(("solo-learn",), name) for name in OURS),
            Ratio(("limit",), "Barlow Twins"),
        ],
    )


def resnet_races() -> Iterator[Race]:
    is_cpu, cores = device().type == "cpu", count_cores()
    batch, count = _resnet_sizes()
    targets = {"Barlow Twins": None} if is_cpu else {"Barlow Twins": 5, "GUESS-E": 4, "GUESS": 1.5}
    size, workers = f"optimizer.batch_size={batch}", [0 if is_cpu else cores]
    yield Race(
        f"Epoch of {count:,} images, ResNet-18, batch {batch}",
        _epochs(size, small_images(count), list(targets), workers),
        [
            Ratio(("limit",), "Barlow Twins", at_least=0.9 if is_cpu else 0.8),
            *(Ratio(("solo-learn",), name, at_least=target) for name, target in targets.items()),
            Ratio(("lightly",), "Barlow Twins"),
        ],
    )


def _epochs(
    setting: str, images: ImageSet, ours: list[str], workers: list[int]
) -> dict[str, Contender]:
    contenders: dict[str, Contender] = {"limit": partial(limit, config(setting), images)}
    for name in ours:
        contenders[name] = partial(fit, "ours", config(setting, recipe=OURS[name]), images)
    for peer in PEERS:
        for count in workers:
            cfg = config(setting, f"data.num_workers={count}")
            contenders[f"{peer}, {count} workers"] = partial(fit, peer, cfg, images)
    return contenders


def option_races() -> Iterator[Race]:
    """What each part of the tuned path earns, and what compiling would."""
    changes = [
        "performance.compile=true",
        "performance.keep_freed_memory=false",
        "performance.disable_channel_last=true",
        "optimizer.kwargs.fused=null",
    ]
    batch, count = _resnet_sizes()
    for title, setting, images in [
        ("narrow backbone, batch 256", NARROW, small_images(2048)),
        (f"ResNet-18, batch {batch}", f"optimizer.batch_size={batch}", small_images(count // 2)),
    ]:
        configs = {"default": config(setting)} | {f"`{c}`": config(setting, c) for c in changes}
        yield Race(
            f"Barlow Twins step under other settings, {title}",
            {name: partial(fit, "ours", cfg, images, True) for name, cfg in configs.items()},
            [Ratio((name,), "default") for name in configs if name != "default"],
        )


def scaling_races() -> Iterator[Race]:
    cfg = config(NARROW, "optimizer.batch_size=128")
    with tempfile.TemporaryDirectory() as folder:
        for title, images in [
            ("CIFAR-sized images in memory", small_images(3840)),
            ("JPEGs of 500 x 375 from disk", photos(Path(folder), 3840, (500, 375))),
        ]:
            parts = {f"{n:,} images": images.select(slice(n)) for n in (384, 3840)}
            yield Race(
                f"Epoch of {title}, narrow backbone",
                {name: partial(fit, "ours", cfg, part) for name, part in parts.items()},
                [Ratio(("3,840 images",), "384 images", at_most=11)],
            )
