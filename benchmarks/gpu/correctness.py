"""The first stage: `guess-solo check` in both half precisions and the GPU's tests, side by side."""

import contextlib
import time

import torch

from benchmarks.gpu.call import Call, CsvFile, last_line
from benchmarks.gpu.children import child
from guess_solo.config.hardware import count_cores

SHOWN = ("part", "found")
MAX_TEST_WORKERS, BYTES_A_WORKER = 6, 2 * 2**30
FAILURE_LINES = 25


def parts(call: Call) -> dict[str, list[str]]:
    """Each as the arguments of `python -m`."""
    pytest = ["pytest", "tests/test_cuda.py", "-v", "--tb=short", "--disable-warnings", "-rf"]
    pytest += ["-p", "no:cacheprovider", "--dist=worksteal"]
    workers = f"--numprocesses={_test_workers(call)}"
    # The few tests that compile take longest, so each gets a process of its own if it can.
    tests = {
        "tests": [*pytest, workers, "-k", "not compiled"],
        "tests that compile": [*pytest, workers, "-k", "compiled"],
    }
    check = ["guess_solo", "check"]
    if call.is_rehearsal:
        return {"check": [*check, "accelerator=cpu"]} | tests
    if not torch.cuda.is_available():
        return {"check": check}
    has_bf16 = torch.cuda.is_bf16_supported(including_emulation=False)
    precisions = ["bf16-mixed", "16-mixed"] if has_bf16 else ["16-mixed"]
    checks = {f"check in {name}": [*check, f"precision={name}"] for name in precisions}
    return checks | tests


def _test_workers(call: Call) -> int:
    """For each of the two parts with tests. The checks take two more processes."""
    workers = min(MAX_TEST_WORKERS, (count_cores() - 2) // 2)
    if torch.cuda.is_available() and not call.is_rehearsal:
        workers = min(workers, (torch.cuda.mem_get_info()[0] // BYTES_A_WORKER - 2) // 2)
    return max(1, workers)


def run(call: Call, table: CsvFile) -> None:
    start = time.time()
    environment = {
        "OMP_NUM_THREADS": "1",
        "TORCHINDUCTOR_COMPILE_THREADS": "2",
        "TEST_DEVICE": "cpu" if call.is_rehearsal else "cuda",
    }
    with contextlib.ExitStack() as stack:
        running = {}
        for name, words in parts(call).items():
            if not table.has({"part": name, "changes": call.changes}):
                if words[1] == "check":
                    words.append(f"--out={call.log_path(name).with_suffix('.json')}")
                running[name] = stack.enter_context(
                    child(words, call.log_path(name), **environment)
                )
        while running:
            time.sleep(0.1)
            for name in [name for name, process in running.items() if process.poll() is not None]:
                _record(name, running.pop(name).returncode, time.time() - start, call, table)


def _record(name: str, status: int, seconds: float, call: Call, table: CsvFile) -> None:
    output = call.log_path(name).read_text()
    if status:
        failed = [line for line in output.splitlines() if line.lower().startswith("failed")]
        print("\n".join((failed or output.splitlines())[-FAILURE_LINES:]))
    table.put(
        {"part": name, "changes": call.changes},
        found=last_line(output).strip("= "),
        seconds=round(seconds),
        failure=f"status {status}" if status else "",
    )
