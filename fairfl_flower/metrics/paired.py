"""Means over seeds, and differences between two methods that had the same seeds."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from statistics import fmean, stdev

BETTER, WORSE, NOISE = "better", "worse", "within seed noise"
# Rates are ratios of counts, so anything smaller is rounding.
_ROUNDING = 1e-12
# The fewest seeds whose all going one way is beyond chance: 2 / 2**6 < 5%.
_SIGN_TEST_SEEDS = 6


@dataclass(frozen=True)
class Estimate:
    seeds: int
    mean: float
    # Student's 95% interval for the mean. One seed gives none.
    interval: tuple[float, float] | None


def estimate(values: Collection[float]) -> Estimate | None:
    from scipy.special import stdtrit

    if not values:
        return None
    count, mean = len(values), fmean(values)
    if count == 1:
        return Estimate(count, mean, None)
    half = float(stdtrit(count - 1, 0.975)) * stdev(values) / math.sqrt(count)
    return Estimate(count, mean, (mean - half, mean + half))


def paired_difference(method: Mapping[int, float], baseline: Mapping[int, float]) -> Estimate | None:
    """Over the seeds that both have. What a seed does to both methods alike cancels."""
    return estimate([value - baseline[seed] for seed, value in method.items() if seed in baseline])


def verdict(difference: Estimate | None, *, higher_is_better: bool) -> str | None:
    """None where the seeds are too few to say."""
    if difference is None or difference.interval is None:
        return None
    low, high = difference.interval
    if low <= _ROUNDING and high >= -_ROUNDING:
        return NOISE
    # Small counts can give a few seeds the very same difference, which does not show that there is no noise.
    if high - low < _ROUNDING and difference.seeds < _SIGN_TEST_SEEDS:
        return None
    return BETTER if (low > 0) == higher_is_better else WORSE
