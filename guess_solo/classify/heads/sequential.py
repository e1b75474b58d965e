"""Confidence sequences and e-values: they hold however often one looks, and whenever one stops.

A claim about a mean is tested by betting against it, one observation after the other. If the claim
is true, the chance that the stake ever grows k-fold is at most 1 / k (Waudby-Smith and Ramdas,
2024). Each gambler here stakes a fixed share, so the order of the observations does not matter.
"""

import numpy as np

RISK = 0.05
STAKES = np.array([0.05, 0.15, 0.4, 0.7, 0.9])
"""The share of its wealth that each gambler can lose on one observation."""
WEALTH = np.array([0.05, 0.1, 0.15, 0.3, 0.4])
"""Each gambler's wealth at the start. Bold ones get most: they win soonest if errors are rare."""
BISECTIONS = 40


def evidence_below(mean: float, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log of the wealth from betting that the true mean is below `mean`.

    The K `values` are at most 1, and `counts` (... x K) says how often each was seen.
    """
    gains = np.log1p(np.outer((mean - values) / (1 - mean), STAKES))
    return np.logaddexp.reduce(counts @ gains + np.log(WEALTH), axis=-1)


def evidence_for_rate(rate: float, wrong: np.ndarray | int, right: np.ndarray) -> np.ndarray:
    """The log of the wealth from betting that mistakes are rarer than `rate`."""
    counts = np.stack(np.broadcast_arrays(wrong, right), axis=-1)
    return evidence_below(rate, np.array([1.0, 0.0]), counts)


def mean_interval(
    observations: np.ndarray, floor: float = 0, risk: float = RISK
) -> tuple[float, float]:
    """An anytime-valid interval for the mean of independent values from `floor` to 1.

    It misses the true mean with a probability of at most `risk`.
    """
    shares = (np.asarray(observations, float) - floor) / (1 - floor)
    values, counts = np.unique(shares, return_counts=True)
    low = 1 - _upper_bound(1 - values, counts, risk / 2)
    high = _upper_bound(values, counts, risk / 2)
    return floor + (1 - floor) * low, floor + (1 - floor) * high


def _upper_bound(values: np.ndarray, counts: np.ndarray, risk: float) -> float:
    """The least mean that the observations refute. The evidence grows with the mean."""
    low, high = 0.0, 1.0
    for _ in range(BISECTIONS):
        middle = (low + high) / 2
        if evidence_below(middle, values, counts) >= -np.log(risk):
            high = middle
        else:
            low = middle
    return high
