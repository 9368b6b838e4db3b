"""Weights that are not negative and have a fixed sum."""

import numpy as np


def project(point: np.ndarray, total: float = 1, floor: float = 0) -> np.ndarray:
    """The nearest point, in Euclidean distance, whose entries are at least `floor` and sum to `total`."""
    descending = np.sort(point)[::-1] - floor
    shifts = (np.cumsum(descending) - (total - floor * len(point))) / np.arange(1, len(point) + 1)
    # The shifts rise for as long as the next entry stays above the floor, so the right one is the largest.
    return np.maximum(point - shifts.max(), floor)


def ascend(weights: np.ndarray, gains: np.ndarray, floor: float = 0) -> np.ndarray:
    """A step of projected ascent. An entry whose gain is NaN keeps its weight; the others share the rest."""
    seen, moved = ~np.isnan(gains), weights.copy()
    if seen.any():
        total = weights[seen].sum()
        moved[seen] = project(weights[seen] + gains[seen], total, min(floor, total / seen.sum()))
    return moved


def softmax(logits: np.ndarray) -> np.ndarray:
    powers = np.exp(logits - logits.max())
    return powers / powers.sum()
