"""Lets several processes share a command's images. The first of them then does the rest."""

import contextlib
import logging
import subprocess
import sys
from argparse import Namespace
from collections.abc import Sequence

import torch

from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.model import Model
from guess_solo.cli.launcher import Ranks
from guess_solo.config.hardware import choose_device, count_devices
from guess_solo.errors import InputError
from guess_solo.messages import log, print_messages
from guess_solo.runs.folder import Run
from guess_solo.runs.using import config_for_use


def shared_model(run: Run, args: Namespace) -> Model | None:
    """Embed `args.images` on all ranks, and return the model on the first and else None."""
    is_first = share(run, args.images, args.overrides)
    return Model(LoadedRun(run, args.overrides)) if is_first else None


def share(run: Run, images: Sequence[object], overrides: Sequence[str]) -> bool:
    """Embed this rank's share, if there are several. Returns whether it is the first."""
    ranks, cfg = Ranks.of_launcher(), config_for_use(run.config, overrides)
    if ranks.size == 1:
        if not ranks.rank and (count := count_devices(cfg)) > 1:
            _launch(count, run, images, overrides)
        return not ranks.rank

    ranks.join()
    if ranks.rank:
        log.setLevel(logging.ERROR)
    if choose_device(cfg).type == "cuda":
        gpus = cfg.devices if isinstance(cfg.devices, list) else [*range(torch.cuda.device_count())]
        overrides = [*overrides, f"devices=[{gpus[ranks.local % len(gpus)]}]"]
    loaded = LoadedRun(run, overrides)
    with contextlib.suppress(InputError):  # The first rank meets the same fault afterwards.
        loaded.fill_store(loaded.images(images).select(slice(ranks.rank, None, ranks.size)))
    ranks.wait()
    return not ranks.rank


def _launch(count: int, run: Run, images: Sequence[object], overrides: Sequence[str]) -> None:
    """Fill the store through torchrun. Whatever it leaves undone, the command then does alone."""
    torchrun = ["-m", "torch.distributed.run", "--standalone", f"--nproc-per-node={count}"]
    words = ["-m", __name__, str(len(images)), str(run.path), *map(str, images), *overrides]
    if subprocess.run([sys.executable, *torchrun, *words], check=False).returncode:
        log.warning("Not all %d processes finished, so this one does the rest.", count)


if __name__ == "__main__":
    print_messages()
    number, folder, *rest = sys.argv[1:]
    share(Run.open(folder), rest[: int(number)], rest[int(number) :])
