"""`embed` with the default run, beside a plain timm script. It needs DINOv2-S from the Hub."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image

import guess_solo
from benchmarks.race import Race, Ratio, Trial, timed
from guess_solo.classify.adapt.options import DESCRIBED_SIZE, DINOV2
from guess_solo.features.engines import driven_by

SIZES = {"500 x 375": ((500, 375), 96), "4,000 x 3,000": ((4000, 3000), 32)}


def races() -> Iterator[Race]:
    with tempfile.TemporaryDirectory() as name:
        for title, (size, count) in SIZES.items():
            folder = write_photos(Path(name, str(count)), size, count)
            if not (run := Path(name, "run")).exists():
                guess_solo.adapt(folder, run)
            contenders = {
                "Plain script": partial(plain, folder),
                "embed in fp32": partial(ours, run, folder, "evaluation.precision=32-true"),
                "embed": partial(ours, run, folder),
                "The network alone": partial(network_alone, run, count),
            }
            ratios = [
                Ratio(("Plain",), "embed", at_least=3),
                Ratio(("embed in",), "embed"),
                Ratio(("The network",), "embed", at_least=0.67),
            ]
            yield Race(f"Embedding {count} JPEGs of {title} px", dict(contenders), ratios)


def write_photos(folder: Path, size: tuple[int, int], count: int) -> Path:
    """Patches of colour with grain, whose files are about as large as a camera's."""
    folder.mkdir()
    rng = np.random.default_rng(0)
    grain = rng.integers(12, size=(*size[::-1], 1), dtype=np.uint8)
    for number in range(count):
        coarse = Image.fromarray(rng.integers(240, size=(3 + number % 9, 9, 3), dtype=np.uint8))
        pixels = np.asarray(coarse.resize(size, Image.Resampling.BILINEAR)) + grain
        Image.fromarray(pixels).save(folder / f"{number}.jpg", quality=90)
    return folder


def plain(folder: Path) -> Trial:
    import timm

    network = timm.create_model(DINOV2, True, num_classes=0, img_size=DESCRIBED_SIZE).eval()
    settings = timm.data.resolve_model_data_config(network)
    prepare = timm.data.create_transform(**settings | {"input_size": (3, *[DESCRIBED_SIZE] * 2)})

    @torch.inference_mode()
    def work() -> None:
        files = sorted(folder.iterdir())
        for start in range(0, len(files), 32):
            network(
                torch.stack([prepare(Image.open(f).convert("RGB")) for f in files[start:][:32]])
            )

    return timed(work)


def ours(run: Path, folder: Path, *overrides: str) -> Trial:
    model = guess_solo.load(run, overrides)

    def work() -> None:
        (run / "features.sqlite").unlink(missing_ok=True)
        model.embed(folder)

    return timed(work)


def network_alone(run: Path, count: int) -> Trial:
    encoder = guess_solo.load(run)._loaded.encoder
    batches = torch.randn(count, *encoder.preprocessing.shape).split(16)

    @torch.no_grad()
    def work() -> None:
        with driven_by(encoder.engines):
            for batch in batches:
                encoder.networks[0](batch.to(encoder.runtime.device))

    return timed(work)
