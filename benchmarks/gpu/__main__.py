"""`python -m benchmarks.gpu [key=value ...]`: all that needs a GPU, stage by stage.

With `--stages`, the command ends within ten minutes. Its status is 0 if they are done, 1 if
something has failed, and 75 if time ran out, in which case the same command goes on.
"""

import _thread
import argparse
import math
import signal
import sys
import threading
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch

from benchmarks.gpu import correctness, speed, trainings
from benchmarks.gpu.call import Call, CsvFile, OutOfTime
from guess_solo.errors import exit_status
from guess_solo.experiments.recipes import check_overrides
from guess_solo.messages import print_messages
from guess_solo.solo.lightning import quieten

GRACE_SECONDS = 40
"""After its deadline, a stage has this long to finish its epoch or its row."""
CALL_AGAIN = 75


class Stage(NamedTuple):
    run: Callable[[Call, CsvFile], None]
    table: str
    shown: tuple[str, ...]


def _training(row: str) -> Stage:
    return Stage(partial(trainings.train_table_row, row), "trainings", trainings.SHOWN)


STAGES = {
    "correctness": Stage(correctness.run, "correctness", correctness.SHOWN),
    "speed": Stage(speed.run, "speed", speed.SHOWN),
    "barlow_twins": _training("B-Twins"),
    "guess_e": _training("GUESS-1-E"),
    "guess": _training("GUESS-1"),
    "search": Stage(trainings.search, "search", trainings.SHOWN),
}


def run_stages(names: list[str], call: Call) -> int:
    """Run them until one fails or time is out, and print their tables last."""
    status, begun = 0, {}
    try:
        for name in names:
            print(f"== {name}", flush=True)
            stage = STAGES[name]
            begun[stage.table] = stage.shown
            stage.run(call, table := call.table(stage.table))
            if table.has_new_failure:
                status = 1
                break
    except (OutOfTime, KeyboardInterrupt):
        if time.time() < call.deadline:
            raise
        status = CALL_AGAIN
    for table_name, columns in begun.items():
        if rows := (table := call.table(table_name)).rows():
            print(f"\n{table.path}\n{_aligned(rows, columns)}")
    endings = {
        0: "Done.",
        1: f"The stage {name} has failed. See {call.out / 'logs'}.",
        CALL_AGAIN: f"Time is up in the stage {name}. The same command goes on from here.",
    }
    print(endings[status], flush=True)
    return status


def _aligned(rows: list[dict[str, str]], columns: tuple[str, ...]) -> str:
    used = [name for name in (*columns, "changes", "failure") if any(r.get(name) for r in rows)]
    lines = [used, *([row[name] for name in used] for row in rows)]
    widths = [max(map(len, cells)) for cells in zip(*lines, strict=True)]
    return "\n".join("  ".join(map(str.ljust, line, widths)).rstrip() for line in lines)


def create_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    add = parser.add_argument
    add(
        "overrides",
        nargs="*",
        metavar="key=value",
        help="for every config that is timed or trained",
    )
    add("--stages", help=f"some of {','.join(STAGES)} (default: all, without a time limit)")
    add("--minutes", type=float, help="after which nothing is begun (default with --stages: 9)")
    add("--datasets", default="cifar10", help="one data set, as for guess-solo reproduce")
    add("--rows", default="", help="only rows of speed and search that contain one of A,B,...")
    add("--seed", "--seeds", type=int, default=1, help="of the trainings and the search")
    add("--out", type=Path, default=Path("results/gpu"))
    add("--rehearse", action="store_true", help="run on the CPU, at a tiny size")
    add("--started", type=float, default=time.time(), help=argparse.SUPPRESS)
    return parser


def main() -> int:
    parser = create_parser()
    args = parser.parse_intermixed_args()
    names = args.stages.split(",") if args.stages else list(STAGES)
    if set(names) - set(STAGES):
        parser.error(f"the stages are {', '.join(STAGES)}")
    if not (args.rehearse or torch.cuda.is_available() or torch.backends.mps.is_available()):
        parser.error("torch finds no GPU. --rehearse runs on the CPU.")
    check_overrides(args.overrides)

    usual_minutes = 9 if args.stages else math.inf
    minutes = usual_minutes if args.minutes is None else args.minutes
    deadline = args.started + 60 * minutes
    if math.isfinite(deadline):  # As Ctrl-C, which every training is ready for.
        signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
        alarm = threading.Timer(deadline + GRACE_SECONDS - time.time(), _thread.interrupt_main)
        alarm.daemon = True
        alarm.start()
    print_messages()
    quieten()
    call = Call(
        out=args.out.resolve(),
        deadline=deadline,
        dataset=args.datasets,
        seed=args.seed,
        overrides=args.overrides,
        is_rehearsal=args.rehearse,
        rows=args.rows,
    )
    return run_stages(names, call)


if __name__ == "__main__":
    sys.exit(exit_status(main))
