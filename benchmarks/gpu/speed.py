"""The second stage: real epochs with each speed setting on and off, beside solo-learn's script.

Every row has a process of its own, since cuDNN keeps its choices. See `epochs.py`.
"""

import contextlib
import itertools
import json
import os
import subprocess
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import torch

from benchmarks.gpu.call import Call, CsvFile, last_line
from benchmarks.gpu.children import child, wait
from guess_solo.config.hardware import count_cores

SHOWN = (
    "recipe",
    "setting",
    "epoch_seconds",
    "chores_percent",
    "is_compiled",
    "cold_start_seconds",
)
EAGER, SMALL = "performance.compile=false", "optimizer.batch_size=256"
GRAPHS = "performance.cuda_graphs=true"
THEIRS = "solo-learn's barlow_twins"
TIMED_EPOCHS = 3
CORES_A_COMPILER, BYTES_A_COMPILER = 2, 12 * 2**30


class Variant(NamedTuple):
    recipe: str
    keys: tuple[str, ...] = ()

    @property
    def setting(self) -> str:
        return " ".join(self.keys) or "default"

    @property
    def compiles(self) -> bool:
        return self.recipe != THEIRS and EAGER not in self.keys


def rows() -> list[Variant]:
    """Those that matter most come first. A setting that would compile anew is tried eagerly."""
    cores = count_cores()
    workers = dict.fromkeys([cores, max(1, cores * 3 // 4), max(1, cores // 2)])
    theirs = [Variant(THEIRS, (f"data.num_workers={count}",)) for count in workers]
    settings = [
        (GRAPHS,),
        (EAGER, "benchmark=false"),
        (EAGER, "performance.disable_channel_last=true"),
        (EAGER, "optimizer.kwargs.fused=null"),
        (EAGER, "checkpoint.frequency=1", "check_val_every_n_epoch=1"),
        (SMALL,),
        (SMALL, EAGER),
        (SMALL, GRAPHS),
    ]
    return [
        Variant("barlow_twins", (EAGER,)),
        *(theirs if os.environ.get("SOLO_LEARN") else []),
        Variant("barlow_twins"),
        Variant("guess_e"),
        Variant("guess"),
        *(Variant("barlow_twins", keys) for keys in settings),
        Variant("guess_e", (EAGER,)),
        Variant("guess", (EAGER,)),
    ]


def run(call: Call, table: CsvFile) -> None:
    if not os.environ.get("SOLO_LEARN"):
        print("SOLO_LEARN names no checkout of solo-learn, so its script is not timed.")
    by_label = {f"{row.recipe} {row.setting}": row for row in rows()}
    chosen = [by_label[label] for label in call.chosen(list(by_label))]
    left = [row for row in chosen if not table.has(_key(row, call))]
    first = list(itertools.takewhile(lambda row: not row.compiles, left))
    _time_in_turn(first, call, table)
    _compile_side_by_side([row for row in left if row.compiles], call)
    _time_in_turn(left[len(first) :], call, table)


def _time_in_turn(left: list[Variant], call: Call, table: CsvFile) -> None:
    with contextlib.ExitStack() as stack:
        waiting = (stack.enter_context(_timer(row, call)) for row in left)
        process = next(waiting, None)
        for row in left:
            call.check_time()
            assert process
            following = next(waiting, None)  # It loads torch while this row is timed.
            _begin(process, row, call, TIMED_EPOCHS)
            figures = _figures(process, _log_path(row, call))
            if (cold := _cold_path(row, call)).exists():
                figures["cold_start_seconds"] = cold.read_text()
            table.put(_key(row, call), **figures)
            print(
                f"{row.recipe}, {row.setting}: {figures.get('epoch_seconds', 'failed')}", flush=True
            )
            process = following


def _compile_side_by_side(compiled: list[Variant], call: Call) -> None:
    """Fill torch's cache of compiled code, which leaves the GPU idle, for several rows at once."""
    at_once = count_cores() // CORES_A_COMPILER
    if torch.cuda.is_available():
        at_once = min(at_once, torch.cuda.mem_get_info()[0] // BYTES_A_COMPILER)
    at_once = max(1, at_once)
    left = [row for row in compiled if not _cold_path(row, call).exists()]
    for start in range(0, len(left), at_once):
        call.check_time()
        with contextlib.ExitStack() as stack:
            group = left[start : start + at_once]
            processes = [stack.enter_context(_timer(row, call)) for row in group]
            for row, process in zip(group, processes, strict=True):
                _begin(process, row, call, timed_epochs=0)
            for row, process in zip(group, processes, strict=True):
                # A failure is left for the timed row to show.
                if seconds := _figures(process, _log_path(row, call)).get("start_seconds"):
                    _cold_path(row, call).write_text(str(seconds))


@contextlib.contextmanager
def _timer(row: Variant, call: Call) -> Iterator[subprocess.Popen[str]]:
    """A process that waits for `_begin`."""
    if row.recipe == THEIRS:
        checkout = str(Path(os.environ["SOLO_LEARN"]).resolve())
        words = ["benchmarks.gpu.their_script", checkout]
    else:
        words = ["benchmarks.gpu.epochs"]
    with child(words, _log_path(row, call)) as process:
        yield process


def _begin(process: subprocess.Popen[str], row: Variant, call: Call, timed_epochs: int) -> None:
    keys = [*call.keys, *row.keys]
    if call.is_rehearsal:
        keys = [*row.keys, *call.keys]  # Its tiny sizes overrule the row's.
        if row == Variant("barlow_twins"):
            keys.append("performance.compile=true")  # A CPU would compile no row by itself.
    order = {
        "recipe": row.recipe,
        "keys": keys,
        "timed_epochs": timed_epochs,
        "is_rehearsal": call.is_rehearsal,
    }
    with contextlib.suppress(BrokenPipeError):  # Its log says why it has ended.
        print(json.dumps(order), file=process.stdin, flush=True)


def _figures(process: subprocess.Popen[str], log: Path) -> dict[str, Any]:
    status, output = wait(process), log.read_text()
    found = [line for line in output.splitlines() if line.startswith('{"')]
    if status or not found:
        return {"failure": last_line(output) or f"status {status}"}
    fallbacks = [line for line in output.splitlines() if "without torch.compile" in line]
    return json.loads(found[-1]) | {"failure": fallbacks[0] if fallbacks else ""}


def _key(row: Variant, call: Call) -> dict[str, str]:
    return {"recipe": row.recipe, "setting": row.setting, "changes": call.changes}


def _log_path(row: Variant, call: Call) -> Path:
    return call.log_path(" ".join(["speed", *_key(row, call).values()]))


def _cold_path(row: Variant, call: Call) -> Path:
    """Holds the time of a row's first epoch with an empty cache."""
    return _log_path(row, call).with_suffix(".cold")
