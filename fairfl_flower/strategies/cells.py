"""The arithmetic of weights over cells. Every table has a row for each site and a column for each group."""

import numpy as np

from fairfl_flower.metrics.intervals import wilson

# A cell's error is drawn toward its group's at all sites with such a sensor, as if by so many examples.
# That is drawn toward the error over all groups, as if by so many mistakes: few of them would be chance.
PRIOR_EXAMPLES, PRIOR_MISTAKES = 200, 10


def normalised(weights: np.ndarray, sizes: np.ndarray, least: float | np.ndarray, most: float) -> np.ndarray:
    """Scaled so that, once clipped, the mean example weight is as near 1 as the limits allow."""
    low, high = -50.0, 50.0
    for _ in range(60):
        middle = (low + high) / 2
        clipped = np.clip(weights * np.exp(middle), least, most)
        low, high = (low, middle) if np.average(clipped, weights=sizes) > 1 else (middle, high)
    return clipped


def balanced(sizes: np.ndarray, classes: int) -> np.ndarray:
    """The weights that give all classes the same total. 1 for a class that nobody has reported."""
    totals = sizes.sum(axis=0).reshape(classes, -1).sum(axis=1)
    by_class = np.divide(totals.sum(), totals * np.count_nonzero(totals), np.ones(classes), where=totals > 0)
    return np.tile(by_class.repeat(sizes.shape[1] // classes), (len(sizes), 1))


def pooled(tables: np.ndarray, kinds: np.ndarray) -> np.ndarray:
    """In each of the stacked tables, a site's row becomes the sum over the sites of its kind."""
    members = np.arange(kinds.max() + 1)[:, None] == kinds
    return (members @ tables)[:, kinds]


def error_rates(own: np.ndarray, of_its_kind: np.ndarray, validated: np.ndarray) -> np.ndarray:
    """Each argument stacks two tables, of examples and of mistakes. NaN where a site's kind has none.

    `validated` is the part of `of_its_kind` that was not trained on. A model may learn a small group by
    heart, so no rate is taken to be lower than that part supports.
    """
    n, wrong = of_its_kind
    overall = (wrong.sum(axis=1, keepdims=True) + 1) / (n.sum(axis=1, keepdims=True) + 2)
    expected = (wrong + PRIOR_MISTAKES) / (n + PRIOR_MISTAKES / overall)
    estimate = (own[1] + PRIOR_EXAMPLES * expected) / (own[0] + PRIOR_EXAMPLES)
    supported = wilson(validated[1], np.maximum(validated[0], 1), confidence=0.8)[0]
    return np.where(n > 0, np.maximum(estimate, supported), np.nan)


def multiplied(weights: np.ndarray, sizes: np.ndarray, errors: np.ndarray, eta: float) -> np.ndarray:
    """By (error / the typical error) ^ eta: a ratio, so one eta suits errors of 2% and of 40%."""
    seen = ~np.isnan(errors)
    if not seen.any():
        return weights
    typical = np.average(np.log(errors[seen]), weights=(weights * sizes)[seen])
    return weights * np.exp(eta * np.where(seen, np.log(errors) - typical, 0))


def holding_best(weights: np.ndarray, start: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Least weights: a site's best group keeps its starting place among the site's groups. 0 elsewhere."""
    seen = ~np.isnan(errors)
    mean_growth = (weights / start * seen).sum(axis=1) / np.maximum(seen.sum(axis=1), 1)
    is_best = np.arange(errors.shape[1]) == np.where(seen, errors, np.inf).argmin(axis=1)[:, None]
    return is_best * start * mean_growth[:, None]


def views(
    weights: np.ndarray, sizes: np.ndarray, most_imitated: float
) -> tuple[np.ndarray, np.ndarray, float]:
    """For a site's own sensor and each imitation: group weights with a mean of 1, and a share.

    Weight moves between sensors by those shares, and between sites by the last result, the site's mean
    weight. So no site's steps grow or shrink with its weight.
    """
    means = np.average(weights, axis=1, weights=sizes)
    shares = means / means.sum()
    if (imitated := shares[1:].sum()) > most_imitated:
        shares = np.array([1 - most_imitated, *(shares[1:] * most_imitated / imitated)])
    return weights / means[:, None], shares, float(shares @ means)
