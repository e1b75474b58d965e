"""`python -m benchmarks.rounds RUN IMAGES LABELS`: a second `predict` or `review` beside the first.

Each round opens a copy of the run anew, and writes its output. Only the imports are left out.
"""

import contextlib
import io
import shutil
import sys
import tempfile
import time
from pathlib import Path

import sklearn.linear_model
import sklearn.manifold  # noqa: F401
import timm  # noqa: F401

import guess_solo.classify.review.page  # noqa: F401
from guess_solo.cli import main
from guess_solo.runs.folder import Run


def seconds(*words: object) -> float:
    start = time.perf_counter()
    with contextlib.redirect_stderr(messages := io.StringIO()):
        if main(list(map(str, words))):
            raise SystemExit(messages.getvalue())
    return time.perf_counter() - start


if __name__ == "__main__":
    source, images, labels = sys.argv[1:]
    print("| | First | Second | Ratio | Store |\n| --- | --- | --- | --- | --- |")
    for command in ("predict", "review"):
        with tempfile.TemporaryDirectory() as folder:
            run = Run(shutil.copytree(source, Path(folder, "run")))
            for path in (run.store_path, run.classifier_path):
                path.unlink(missing_ok=True)
            words = command, run.path, images, f"--data={labels}", f"--out={folder}/out"
            first, second = seconds(*words), seconds(*words)
            size = f"{run.store_path.stat().st_size / 1e6:.1f} MB"
            print(f"| {command} | {first:.1f} s | {second:.1f} s | {second / first:.3f} | {size} |")
