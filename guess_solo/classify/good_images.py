"""What labels of one class give: a memory of their patches, and a cut for false alarms."""

import math

import numpy as np
import torch
from torch import Tensor

from guess_solo.classify.classifier import Classifier
from guess_solo.classify.heads.anomalies import (
    GoodScores,
    build_memory_bank,
    cut_for_false_alarms,
    left_out_scores,
)
from guess_solo.classify.heads.series import find_series
from guess_solo.classify.heads.wording import percent
from guess_solo.classify.patches import sampled_grids
from guess_solo.data.image_set import ImageSet
from guess_solo.errors import InputError
from guess_solo.features.encoder import Encoder
from guess_solo.messages import with_progress

MAX_SCORED = 500
"""The most good images that are left out and scored."""
AT_ONCE = 16
MAX_SERIES_SHARE = 0.25
"""A longer series is no run of shots of one thing, but what all these images look like."""
ANOMALY = "anomaly"


def learn_good_images(
    encoder: Encoder, images: ImageSet, features: Tensor
) -> tuple[Tensor, GoodScores]:
    """The memory bank of some good `images`, and the strangeness of those that are left out.

    A new image has no other shots of itself in the bank, so whole series are left out. They are
    found by the images' N x D `features`.
    """
    sample, grids = sampled_grids(encoder, images)
    memory = build_memory_bank(grids.middle)
    series = find_series([features], np.zeros(len(images), int), bool(encoder.groups))
    is_long = np.bincount(series)[series] > MAX_SERIES_SHARE * len(images)
    series = np.where(is_long, len(images) + np.arange(len(images)), series)
    by_row = dict(zip(images.rows.tolist(), series.tolist(), strict=True))

    def series_of(some: ImageSet) -> Tensor:
        return torch.tensor([by_row[row] for row in some.rows.tolist()])

    in_memory = series_of(sample.images)
    if len(in_memory.unique()) < 2:
        return memory, GoodScores(torch.zeros(0), 0)
    scores = [left_out_scores(grids.middle, in_memory, memory, in_memory)]
    others = images.select(~np.isin(images.rows, sample.images.rows))
    others = others.some_orbits(max(0, MAX_SCORED - len(in_memory)))
    starts = range(0, len(others), AT_ONCE)
    for start in with_progress(starts, "Leaving out good images", len(starts)):
        part = others.select(slice(start, start + AT_ONCE))
        read, grids = sampled_grids(encoder, part, is_whole=True)
        scores.append(left_out_scores(grids.middle, series_of(read.images), memory, in_memory))
    scored_series = torch.cat([in_memory, series_of(others).to(in_memory)]).unique()
    return memory, GoodScores(torch.cat(scores), len(scored_series))


def strangeness_cut(classifier: Classifier, false_alarms: float) -> float:
    """The strangeness that this share of good images exceeds."""
    if classifier.memory is None:
        raise InputError(
            "--false-alarms is for labels of one class. With several, use --find or --max-error."
        )
    if classifier.good_scores is None:
        raise InputError("The classifier has no scores of left-out good images. Fit it again.")
    scores = classifier.good_scores.strangeness
    if (cut := cut_for_false_alarms(scores, false_alarms)) is not None:
        return cut

    needed = math.ceil(1 / false_alarms - 1e-9) - 1
    text = f"{len(scores)} good image(s) are too few for {percent(false_alarms)} of false alarms."
    if needed <= MAX_SCORED:
        text += f" That takes at least {needed}, so label more."
    if len(scores) > 1:
        text += (
            f" These allow --false-alarms {math.ceil(1000 / (len(scores) + 1)) / 1000:g} or more."
        )
    raise InputError(text)


def verdicts(classifier: Classifier) -> list[str]:
    """The votes for an image below the cut, and for one above it."""
    [good] = classifier.classes
    return [good, ANOMALY if good != ANOMALY else f"not {good}"]


def describe_cut(classifier: Classifier, false_alarms: float) -> str:
    """How the cut was set, and how far its rate may be off by the luck of the sample."""
    from scipy.stats import beta

    assert classifier.good_scores is not None
    cut, (scores, series) = strangeness_cut(classifier, false_alarms), classifier.good_scores
    above = (series + 1) * int((scores >= cut).sum()) / (len(scores) + 1)  # A series counts once.
    low, high = 100 * beta.ppf([0.025, 0.975], above, series + 1 - above)
    return (
        f"The cut is a strangeness of {cut:.4f}, from {len(scores)} left-out good images. Of other "
        f"good images from the same source, about {percent(false_alarms)} lie above it (95% "
        f"interval: {low:.1f} to {high:.1f}). It does not say how many faults are missed."
    )
