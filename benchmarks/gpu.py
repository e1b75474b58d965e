"""`python -m benchmarks.gpu [key=value ...]`: all that needs a GPU, in stages of under ten minutes.

Each stage leaves a log, and is not run again once it has succeeded. The keys go to the trainings.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path

TRAINED = ("barlow_twins", "guess")
STAGES = ("check", "tests", "bench", *TRAINED)
AUTOENCODER_SHARE = 4
"""The paper trains for so many epochs for each of the autoencoder's."""


def commands(stage: str, out: Path, minutes: float, keys: list[str]) -> list[list[str]]:
    """Each as the arguments of `python -m`."""
    match stage:
        case "check":
            return [["guess_solo", "check", "--config=guess", f"--out={out}/check.json", *keys]]
        case "tests":
            return [["pytest", "tests/test_cuda.py", "-q", "-n", "auto", "--maxprocesses=12"]]
        case "bench":
            return [["benchmarks", "resnet", "--rounds=2"]]
    epochs = epochs_that_fit(out, minutes)
    own = [f"max_epochs={epochs}", f"checkpoint.dir={out}/runs"]
    own += [
        f"{key}={max(1, epochs // 4)}"
        for key in ("checkpoint.frequency", "check_val_every_n_epoch")
    ]
    if stage == "guess":
        own.append(f"method_kwargs.ae_pretrain_epochs={max(1, epochs // AUTOENCODER_SHARE)}")
    return [
        ["guess_solo", "pretrain", f"--config={stage}", *keys, *own],
        ["guess_solo", "evaluate", f"{out}/runs/{stage}", f"--out={out}/{stage}.json"],
    ]


def epochs_that_fit(out: Path, minutes: float) -> int:
    """Of GUESS, the slower method, at the pace that the check has measured."""
    path = out / "check.json"
    if "speed" not in (report := json.loads(path.read_bytes()) if path.exists() else {}):
        sys.exit("The trainings need the speed that the stage `check` measures.")
    epochs = report["config"]["max_epochs"] * 60 * minutes / report["speed"]["expected_seconds"]
    return max(1, int(epochs // AUTOENCODER_SHARE * AUTOENCODER_SHARE))


def run_stage(stage: str, out: Path, minutes: float, keys: list[str]) -> bool:
    done, draft = out / f"{stage}.log", out / f"{stage}.unfinished.log"
    if not done.exists():
        print(f"== {stage}: its output goes to {draft}", flush=True)
        with draft.open("w") as log:
            statuses = (
                subprocess.call([sys.executable, "-m", *words], stdout=log, stderr=log)
                for words in commands(stage, out, minutes, keys)
            )
            has_failed = any(statuses)
        print(draft.read_text(), flush=True)
        if has_failed:
            return False
        draft.replace(done)
    return True


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.gpu", description=__doc__)
    parser.add_argument("keys", nargs="*", metavar="key=value")
    parser.add_argument("--stages", default=",".join(STAGES), help="default: %(default)s")
    parser.add_argument("--minutes", type=float, default=6, help="for GUESS to train (6)")
    parser.add_argument("--out", type=Path, default=Path("results/gpu"))
    args = parser.parse_intermixed_args()
    if set(stages := args.stages.split(",")) - set(STAGES):
        parser.error(f"the stages are {', '.join(STAGES)}")
    if not any(key.startswith("accelerator=") for key in args.keys):
        import torch

        if not (torch.cuda.is_available() or torch.backends.mps.is_available()):
            parser.error("torch finds no GPU")
    args.out.mkdir(parents=True, exist_ok=True)
    failed = [stage for stage in stages if not run_stage(stage, args.out, args.minutes, args.keys)]
    print(f"The results are in {args.out}.")
    sys.exit(f"Failed: {', '.join(failed)}" if failed else 0)


if __name__ == "__main__":
    main()
