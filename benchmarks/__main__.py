"""`python -m benchmarks [SECTION ...]` prints its tables as Markdown."""

import argparse
import platform
from importlib.metadata import version

from benchmarks import embedding, evaluator, fast, host, loss, sizes, stored, training, views
from benchmarks.race import run
from benchmarks.report import markdown
from benchmarks.workload import config
from guess_solo.config.hardware import count_cores, describe_hardware
from guess_solo.solo.discovery import IS_MAIN

SECTIONS = {
    "loss": loss.races,
    "views": views.races,
    "host": host.races,
    "step": training.step_races,
    "epoch": training.epoch_races,
    "resnet": training.resnet_races,
    "options": training.option_races,
    "scaling": training.scaling_races,
    "evaluator": evaluator.races,
    "embed": embedding.races,
    "fast": fast.races,
    "stored": stored.races,
    "sizes": sizes.races,
}


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks")
    parser.add_argument("sections", nargs="*", help=f"of {', '.join(SECTIONS)} (default: all)")
    parser.add_argument("--rounds", type=int, default=3, help="timed turns of each contender")
    args = parser.parse_args()
    if set(args.sections) - set(SECTIONS) or args.rounds < 1:
        parser.error(f"the sections are {', '.join(SECTIONS)}, and --rounds is 1 or more")

    print(
        f"{describe_hardware(config())}; {count_cores()} cores; {platform.system()}; "
        f"torch {version('torch')}, solo-learn {'main' if IS_MAIN else '1.0.2'}, "
        f"lightly {version('lightly')}; {args.rounds} rounds\n"
    )
    for section in args.sections or SECTIONS:
        if section == "host":
            print(host.counts(), flush=True)
        if section == "stored":
            print(stored.table(), flush=True)
        if section == "sizes":
            print(sizes.table(), flush=True)
        for race in SECTIONS[section]():
            print(markdown(race, run(race, args.rounds)), flush=True)


if __name__ == "__main__":
    main()
