"""The config of a run that fine-tunes another's block on labels."""

from collections.abc import Sequence

from guess_solo.classify.adapt.options import placed_at
from guess_solo.classify.adapt.schedule import rate_for
from guess_solo.config.compose import compose
from guess_solo.config.data import Data
from guess_solo.config.schema import Config
from guess_solo.config.section import Role
from guess_solo.data.splits import HELD_OUT_SHARE, labelled_only, load_splits
from guess_solo.errors import InputError
from guess_solo.runs.folder import Run
from guess_solo.training.configuring import resolve

BATCH_SIZE = 32
RATE, HEAD_RATE = 5e-4, 5e-3
MIN_STEPS_AN_EPOCH = 20


def finetuning_config(
    source: Run, block: int, labels: Data | None, out: Run, overrides: Sequence[str]
) -> Config:
    trained = source.read_config()
    if block < 0 or not source.is_finished(block):
        raise InputError(f"{source.block_path(block)} is not a finished block.")
    if out.path.exists() and not out.config_path.exists() and any(out.path.iterdir()):
        raise InputError(f"{out.path} holds other files than a run's. Name another --out.")
    data = trained.data.pointing_at(labels or trained.data)
    train, held_out = load_splits(data)
    if held_out is None:
        data.val_fraction, train = HELD_OUT_SHARE, train.split(HELD_OUT_SHARE)[0]
    count = len(labelled_only(train, data))

    batch, view = min(BATCH_SIZE, count), trained.augmentations[0]
    start = {"pretrained": False, "weights": None, "checkpoint": str(source.checkpoint_path(block))}
    base = {
        "backbone": trained.backbone.model_dump(mode="json") | start,
        "teacher": trained.teacher.model_dump() if trained.teacher.joined else {},
        "data": data.values_of(Role.SOURCE)
        | data.model_dump(mode="json", include={"channels", "bands", "file_checks"})
        | {"epoch_size": max(count, MIN_STEPS_AN_EPOCH * batch)},
        "optimizer": {
            "batch_size": batch,
            "lr": rate_for(trained.backbone.name, RATE, batch),
            "classifier_lr": HEAD_RATE * 256 / batch,
        },
        "limit_val_batches": 0,
    }
    flip = {"horizontal_flip"} if data.is_published else set()
    kept = view.model_dump(mode="json", include={"crop_size", "mean", "std", *flip})
    views = [f"augmentations.0.{key}={value}" for key, value in kept.items()]
    values = placed_at(out, compose("finetune", [*views, *overrides], base))
    return resolve(values, data.given, out.begun_config())
