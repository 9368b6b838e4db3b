"""Confidence intervals for rates."""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike


def wilson(successes: ArrayLike, n: ArrayLike, confidence: float = 0.95) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's score interval, which stays honest at rates near 0 or 1. Needs n > 0."""
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    successes, n = np.asarray(successes, float), np.asarray(n, float)
    centre = (successes + z**2 / 2) / (n + z**2)
    half = z * np.sqrt(successes * (n - successes) / n + z**2 / 4) / (n + z**2)
    rate = successes / n
    return np.clip(centre - half, 0, rate), np.clip(centre + half, rate, 1)


def least_fall(before: tuple[int, int], after: tuple[int, int]) -> float:
    """The smallest fall between two (successes, n) rates that the data support.

    The lower end of Newcombe's 95% interval for the difference.
    """
    rate_before, rate_after = before[0] / before[1], after[0] / after[1]
    low_before, high_after = wilson(*before)[0], wilson(*after)[1]
    return float(rate_before - rate_after - np.hypot(rate_before - low_before, high_after - rate_after))
