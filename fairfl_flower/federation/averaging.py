"""Sums over the sites' arrays, always in the sites' order."""

from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from fairfl_flower.trees import Tree, Weights


def weighted_sum(start: Weights, by_site: Mapping[str, Weights], weights: Mapping[str, float]) -> Tree:
    total = dict(start)
    for site, arrays in by_site.items():
        total = {name: np.asarray(each + weights[site] * arrays[name]) for name, each in total.items()}
    return total


def weighted_mean(models: Sequence[Weights], weights: Iterable[float]) -> Weights:
    """Summed in float64, with each array's own dtype kept, so counters stay whole numbers.

    The weights are rescaled to sum to 1. None may be negative: that could make a variance negative.
    """
    shares = np.fromiter(weights, np.float64)
    if not (shares >= 0).all() or not 0 < shares.sum() < np.inf:
        raise ValueError(f"averaging weights must be finite, not negative and not all 0, but are {shares}")
    shares /= shares.sum()
    mean = {}
    for name, first in models[0].items():
        total = np.zeros(first.shape)
        for model, share in zip(models, shares, strict=True):
            total += share * model[name]
        mean[name] = np.asarray(total if first.dtype.kind == "f" else np.rint(total), first.dtype)
    return mean
