"""Calibration and thresholds, fitted on histograms of log-odds."""

import math
from collections.abc import Sequence

import numpy as np

from fairfl_flower.metrics.histograms import BINS, EDGES, MIDDLES
from fairfl_flower.metrics.ranking import Ranking

# A slope above 0 keeps the model's ranking.
LEAST_SLOPE, GREATEST_SLOPE = 0.05, 100
# Bin b lies above _BOUNDS[b], up to _BOUNDS[b + 1].
_BOUNDS = np.r_[-np.inf, EDGES, np.inf]


def platt(sites: Sequence[Ranking]) -> tuple[float, np.ndarray]:
    """Platt scaling: one slope, and each site's intercept. It needs examples of both kinds.

    The intercepts have a standard normal prior about their mean, so a site with few cases stays near it.
    """
    from scipy.optimize import minimize
    from scipy.special import expit

    owner = np.concatenate([np.full(len(each.bins), k) for k, each in enumerate(sites)])
    odds = MIDDLES[np.concatenate([each.bins for each in sites])]
    positives = np.concatenate([each.positives for each in sites])
    negatives = np.concatenate([each.negatives for each in sites])
    # Platt's targets, just inside 0 and 1, keep the fit finite where the classes do not overlap.
    hits = positives * (1 - 1 / (positives.sum() + 2)) + negatives / (negatives.sum() + 2)
    sizes = positives + negatives

    def loss(found: np.ndarray) -> tuple[float, np.ndarray]:
        slope, common, own = found[0], found[1], found[2:]
        fitted = slope * odds + common + own[owner]
        errors = sizes * expit(fitted) - hits
        gradient = np.r_[errors @ odds, errors.sum(), np.bincount(owner, errors, len(sites)) + own]
        return sizes @ np.logaddexp(0, fitted) - hits @ fitted + own @ own / 2, gradient

    # Noised counts may be negative, and then only the bounds keep it finite.
    bounds = [(LEAST_SLOPE, GREATEST_SLOPE), *[(-100, 100)] * (1 + len(sites))]
    start = np.r_[1.0, np.zeros(1 + len(sites))]
    found = minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"ftol": 1e-13}).x
    return float(found[0]), found[1] + found[2:]


def cases_needed(aim: float) -> int:
    """With fewer, even a threshold beyond them all is expected to fall short of the aim."""
    return math.ceil(aim / (1 - aim) - 1e-9)


def cut_for_sensitivity(ranking: Ranking, aim: float, width: int) -> float:
    """The log-odds above which that share of new positives is expected to lie."""
    return -_cut_above(BINS - 1 - ranking.bins[::-1], ranking.positives[::-1], aim, width, ranking.noise > 0)


def cut_for_specificity(ranking: Ranking, aim: float, width: int) -> float:
    """The log-odds under which that share of new negatives is expected to lie."""
    return _cut_above(ranking.bins, ranking.negatives, aim, width, ranking.noise > 0)


def _cut_above(bins: np.ndarray, counts: np.ndarray, aim: float, width: int, noised: bool) -> float:
    """A new case lies under the k-th of n with probability k / (n + 1), as in conformal prediction."""
    below = np.cumsum(counts)
    wanted = min(math.ceil(aim * (below[-1] + 1) - 1e-9), below[-1])
    place = int(np.argmax(below >= wanted))
    low, high = _BOUNDS[np.clip(bins[place] + np.array([-(width // 2), width // 2 + 1]), 0, BINS)]
    # A noised histogram's bins are too wide to take whole.
    return float(high - (high - low) * (below[place] - wanted) / counts[place] if noised else high)
