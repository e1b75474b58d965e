"""How far one row lies from another, seed by seed."""

import statistics
from collections.abc import Mapping
from typing import NamedTuple

from scipy import stats


class Difference(NamedTuple):
    mean: float
    margin: float | None
    """Half the width of the 95% interval. One seed gives none."""

    @property
    def interval(self) -> tuple[float, float] | None:
        return None if self.margin is None else (self.mean - self.margin, self.mean + self.margin)

    def __str__(self) -> str:
        ends = "{:+.2f} to {:+.2f}".format(*self.interval) if self.interval else "one seed"
        return f"{self.mean:+.2f} ({ends})"


def paired_difference(ours: Mapping[int, float], theirs: Mapping[int, float]) -> Difference | None:
    """The mean difference of two rows' scores by seed, with Student's t interval."""
    gaps = [score - theirs[seed] for seed, score in ours.items() if seed in theirs]
    if len(gaps) < 2:
        return Difference(gaps[0], None) if gaps else None
    margin = stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps)
    return Difference(statistics.mean(gaps), float(margin))
