"""`embed` on a folder or an archive, and on one with ten times the files."""

import shutil
import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import guess_solo
from benchmarks.race import Race, Ratio, Trial, timed
from benchmarks.workload import config, photos
from guess_solo.solo.lightning import quieten
from guess_solo.training.ensemble import pretrain

COUNTS = (5_000, 50_000)


def races() -> Iterator[Race]:
    for kind in ("folder", "zip", "tar"):
        with tempfile.TemporaryDirectory() as name:
            contenders = {
                f"{n:,} images": partial(embed, Path(name, str(n)), n, kind) for n in COUNTS
            }
            few, many = contenders
            yield Race(
                f"Embedding a {kind} of CIFAR-sized JPEGs, narrow backbone, 1 kB of output each",
                dict(contenders),
                [Ratio((many,), few, at_most=11)],
            )


def embed(folder: Path, count: int, kind: str = "folder") -> Trial:
    (pictures := folder / "pictures").mkdir(parents=True)
    [original] = photos(folder, 1, (32, 32)).names()
    for index in range(count):
        # A copy would be embedded once, so each gets bytes of its own after the picture's end.
        (pictures / f"{index}.jpg").write_bytes(Path(original).read_bytes() + b"%d" % index)
    if kind != "folder":
        pictures = Path(shutil.make_archive(str(pictures), kind, pictures))

    quieten()
    brief = ("scale=cpu", "data.dataset=digits", "optimizer.batch_size=2", "max_steps=1")
    run = pretrain(
        config(*brief, "limit_val_batches=0", "checkpoint.enabled=true", f"checkpoint.dir={folder}")
    )
    model = guess_solo.load(run.path)

    def work() -> None:
        run.store_path.unlink(missing_ok=True)
        model.embed(pictures)

    return timed(work)
