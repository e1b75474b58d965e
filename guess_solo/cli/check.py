"""What `guess-solo check` calls and prints."""

import tempfile
from argparse import Namespace
from pathlib import Path
from typing import Any

from guess_solo.checking.checks import Checks
from guess_solo.checking.findings import attempt, describe_machine, describe_speed
from guess_solo.checking.speed import measure
from guess_solo.config.hardware import allow_determinism
from guess_solo.config.overrides import overridden
from guess_solo.config.schema import Machine
from guess_solo.runs.files import write_json
from guess_solo.runs.outputs import check_output, writing
from guess_solo.solo.lightning import quieten
from guess_solo.training.configuring import load_config


def check(args: Namespace) -> int:
    quieten()
    allow_determinism()
    cfg = load_config(args.config, args.overrides) if args.config else None
    machine = cfg or Machine.parse(overridden({}, args.overrides))
    if args.out:
        check_output(args.out, None, (), args.config, cfg and cfg.data.train_places)
    report: dict[str, Any] = {"machine": describe_machine(machine), "checks": []}
    print(", ".join(f"{key} {value}" for key, value in report["machine"].items() if value))

    with tempfile.TemporaryDirectory() as folder:

        def speed() -> str:
            assert cfg
            measured = measure(cfg, Path(folder))
            report["config"], report["speed"] = cfg.model_dump(mode="json"), measured._asdict()
            return describe_speed(measured)

        first = {"speed": speed} if cfg else {}  # Nothing else has taken memory yet.
        for name, trial in (first | Checks(machine, Path(folder)).all()).items():
            finding = attempt(name, trial)
            print(f"{finding.outcome:8}{name:26}{finding.found}", flush=True)
            report["checks"].append(finding._asdict())
            if args.out:  # A fault of the device may end the process.
                with writing(args.out):
                    write_json(args.out, report)

    failed = [check["name"] for check in report["checks"] if check["outcome"] == "failed"]
    where = f"{args.out} has the details." if args.out else "--out FILE.json gives the details."
    print(f"Failed: {', '.join(failed)}. {where}" if failed else "Nothing failed.")
    return int(bool(failed))
