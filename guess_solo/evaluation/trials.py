"""Chooses between held-out images and cross-validation, for a run and its labelled images."""

from collections.abc import Sequence

import numpy as np
from torch import Tensor

from guess_solo.config.schema import Config
from guess_solo.config.stored import CHECKPOINT_KEY
from guess_solo.data.image_set import ImageSet
from guess_solo.data.sources.files import Files
from guess_solo.data.sources.orbits import Member
from guess_solo.data.splits import with_validation
from guess_solo.evaluation.series import find_series, without_plain_classes
from guess_solo.evaluation.verdict import Trial
from guess_solo.runs.checkpoints import read_checkpoint
from guess_solo.runs.folder import Run

FEW_HELD_OUT = 100
MAX_CROSS_VALIDATED = 20_000


def has_seen_labels(run: Run) -> bool:
    return read_checkpoint(run.checkpoint_path(0))[CHECKPOINT_KEY].get("uses_labels", False)


def seen_with_labels(run: Run) -> set[int]:
    """The checksums of the images whose labels have trained the run's backbone."""
    entries = list(run.read_inventory().values()) if has_seen_labels(run) else []
    if not entries:
        return set()
    labels, sums, *places = zip(*entries, strict=True)
    members = list(map(Member, *places)) if places else []
    images = ImageSet.of(Files([""] * len(entries), labels, members), has_orbits=bool(members))
    train, _ = with_validation((images, None), run.read_config().data)
    return {sums[row] for row in train.labelled().rows} - {None}


def is_cross_validated(run: Run, cfg: Config, train: ImageSet, test: ImageSet) -> bool:
    """Unless enough held-out images are named, or the backbone has learnt from the others."""
    data = cfg.data
    is_named = data.is_published or data.val_path or (data.given and data.given.held_out)
    if has_seen_labels(run):
        return False
    is_few = len(test) < FEW_HELD_OUT or not is_named
    return is_few and len(train) + len(test) <= MAX_CROSS_VALIDATED


def trial_of(
    train: ImageSet, test: ImageSet, features: Sequence[Tensor], is_crossed: bool, cfg: Config
) -> Trial:
    """`features` are the compared networks': of both splits if `is_crossed`, and else of `test`."""
    labels, splits = np.r_[train.labels, test.labels], [train, test] if is_crossed else [test]
    own = labels[-len(features[0]) :]
    if test.orbits is not None:
        orbits = np.concatenate([split.orbits for split in splits])
        series = np.unique(orbits, return_inverse=True)[1]
    elif cfg.data.is_published:
        series = np.arange(len(own))
    else:
        series = find_series(features, own)
        # Between folds a true series would give away its class, so there it stays whole.
        series = series if is_crossed else without_plain_classes(series, own)
    create = Trial.cross_validated if is_crossed else Trial.held_out
    return create(labels, train.classes, series)
