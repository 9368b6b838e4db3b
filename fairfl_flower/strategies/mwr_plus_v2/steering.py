"""How the weights start and move. The last axis of every array is the groups.

Counts stack two arrays, of examples and of mistakes.
"""

import numpy as np

from fairfl_flower.strategies import cells

# So many examples count for as much as what is assumed without them.
PRIOR_EXAMPLES = 30
# A site's errors are drawn toward those of its kind, as if by so many mistakes.
PRIOR_MISTAKES = 10
# Each round a site's own factors go this much of the way back to 1, and none is ever past the limit.
FORGETTING, FACTOR_LIMIT = 0.25, 3


def balanced(sizes: np.ndarray, classes: int) -> np.ndarray:
    """Weights under which the classes have equal totals within each stratum, and strata keep their sizes.

    To give the groups equal totals instead would spend as much on a stratum of ten as on one of thousands.
    A small stratum's mix of classes is drawn toward the overall mix.
    """
    table = sizes.reshape(classes, -1)
    if not (totals := table.sum(axis=1)).any():
        return np.ones(len(sizes))
    # A class that no site has reported may only be too rare to show.
    totals = np.maximum(totals, totals[totals > 0].min())
    mix = (table + PRIOR_EXAMPLES * totals[:, None] / totals.sum()) / (table.sum(axis=0) + PRIOR_EXAMPLES)
    return (1 / mix).ravel() / np.average(1 / mix, weights=table)


def least_weights(start: np.ndarray, min_weight: float) -> np.ndarray:
    """A rare class keeps most of its weight, since a model that has learnt it by heart shows few mistakes."""
    return start - (1 - min_weight) * np.minimum(start, 1)


def error_rates(trained: np.ndarray, validated: np.ndarray) -> np.ndarray:
    """What each group's error on new examples may well be. NaN for a group without examples.

    Training errors are many but flattering, above all for a small group, and validation errors are few. So
    the rate over both rises by what validation shows beyond it, and by a standard error.
    """
    n, wrong = trained + validated
    overall = (wrong.sum(axis=-1, keepdims=True) + 1) / (n.sum(axis=-1, keepdims=True) + 2)
    rate = (wrong + 1) / (n + 1 / overall)
    flattery = (validated[1] - validated[0] * rate) / (validated[0] + PRIOR_EXAMPLES)
    rate += flattery.clip(min=0)
    return np.where(n > 0, rate + np.sqrt(rate * (1 - rate) / (n + PRIOR_EXAMPLES)), np.nan)


def pace(eta: float, classes: int) -> float:
    """The fewer the classes, the more of one's gain is another's loss, and the sooner weights swing."""
    return eta * (1 - 1 / max(classes, 2))


def multiplied(
    weights: np.ndarray,
    start: np.ndarray,
    sizes: np.ndarray,
    errors: np.ndarray,
    eta: float,
    *,
    sparing: bool,
) -> np.ndarray:
    """By (error / the typical error) ^ eta or, if `sparing`, by exp(eta * their difference / the worst one).

    The second raises little but the worst groups. Chance in a few mistakes must not add up over the rounds,
    so a group with m mistakes takes m / (m + 1) of the update, and goes the rest of the way back to `start`.
    """
    doubt = np.nan_to_num(1 / (1 + errors * sizes))
    if sparing:
        errors = np.exp(errors / np.nanmax(errors, initial=1e-9))
    return cells.multiplied(weights, sizes, errors, eta) ** (1 - doubt) * start**doubt


def own_factors(factors: np.ndarray, counts: np.ndarray, pooled: np.ndarray, eta: float) -> np.ndarray:
    """A site's factors on its kind's weights, moved by its mistakes over those that `pooled` errors give.

    A cell's ratio is drawn toward the site's, and that toward 1. So a small site follows the others.
    """
    wrong, expected = counts[1], counts[0] * pooled
    of_site = (wrong.sum() + PRIOR_MISTAKES) / (expected.sum() + PRIOR_MISTAKES)
    ratios = (wrong + PRIOR_MISTAKES) / (expected + PRIOR_MISTAKES / of_site)
    return (factors ** (1 - FORGETTING) * ratios**eta).clip(1 / FACTOR_LIMIT, FACTOR_LIMIT)
