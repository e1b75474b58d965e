"""Confidence sequences and e-values: they hold however often one looks, and whenever one stops.

A claim about a mean is tested by betting against it, one observation after the other. If the claim
is true, the chance that the stake ever grows k-fold is at most 1 / k (Waudby-Smith and Ramdas,
2024). Each gambler here stakes a fixed share, so the order of the observations does not matter.
"""

import numpy as np
import torch

RISK = 0.05
STAKES = np.array([0.05, 0.15, 0.4, 0.7, 0.9])
"""The share of its wealth that each gambler can lose on one observation."""
WEALTH = np.array([0.05, 0.1, 0.15, 0.3, 0.4])
"""Each gambler's wealth at the start. Bold ones get most: they win soonest if errors are rare."""
HOPED_SHARES = np.array([0.85, 0.6, 0.3, 0.15, 0.001])
"""The true rates that a test of a rate is to be quick for, as shares of that rate."""
HOPED_WEIGHTS = np.array([0.05, 0.1, 0.4, 0.3, 0.15])
BISECTIONS = 40


def evidence_below(mean: float, values: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The log of the wealth from betting that the true mean is below `mean`.

    The K `values` are at most 1, and `counts` (... x K) says how often each was seen.
    """
    gains = np.log1p(np.outer((mean - values) / (1 - mean), STAKES))
    return np.logaddexp.reduce(counts @ gains + np.log(WEALTH), axis=-1)


def evidence_for_rate(
    rate: np.ndarray | float,
    wrong: np.ndarray,
    seen: np.ndarray,
    left: np.ndarray,
    picked: np.ndarray,
) -> np.ndarray:
    """The log of the evidence that at most the share `rate` of the `left` images are wrong.

    `seen` images were drawn without replacement, and `wrong` of them were. `picked` others were
    taken out in any way, so they count as right. It is a likelihood ratio against the fewest
    mistakes that would break the claim (Waudby-Smith and Ramdas, 2020).
    """
    left = np.maximum(left, 1)
    mistakes, others = np.floor(rate * left) + 1, left + picked
    right = seen - wrong
    if_broken = (
        _log_falling_factorial(wrong + mistakes, wrong)
        + _log_falling_factorial(right + others - mistakes, right)
        - _log_falling_factorial(seen + others, seen)
    )
    diluted = rate * left / others  # The rate that the checks must be shown to stay below.
    rates = np.maximum(diluted, 1e-12)[..., None] * HOPED_SHARES
    if_hoped = wrong[..., None] * np.log(rates) + right[..., None] * np.log1p(-rates)
    evidence = np.logaddexp.reduce(if_hoped + np.log(HOPED_WEIGHTS), axis=-1) - if_broken
    return np.where(wrong < diluted * seen, evidence, -np.inf)


def _log_falling_factorial(start: np.ndarray, count: np.ndarray) -> np.ndarray:
    first, last = (torch.tensor(x, dtype=torch.double) for x in (start, start - count))
    return (torch.lgamma(first + 1) - torch.lgamma(last + 1)).numpy()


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
