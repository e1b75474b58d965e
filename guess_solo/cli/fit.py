"""What `guess-solo fit` calls and prints."""

from argparse import Namespace

from guess_solo.classify.loaded import LoadedRun
from guess_solo.classify.model import Model
from guess_solo.messages import suggest_command
from guess_solo.runs.files import check_writable
from guess_solo.runs.folder import Run


def fit(args: Namespace) -> None:
    run = Run.open(args.run)
    check_writable(run.classifier_path)
    labels = args.labels[0] if len(args.labels) == 1 else args.labels or None
    Model(LoadedRun(run, args.overrides)).fit(labels)
    table = args.run / "predictions.csv"
    suggest_command("Classify your images with", "predict", args.run, "IMAGES", "--out", table)
