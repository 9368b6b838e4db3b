"""Histograms of scores under differential privacy: few bins, every one of them sent, each with noise."""

import numpy as np

from fairfl_flower.metrics.histograms import BINS, COARSE, EDGES, MIDDLES, Histograms, coarsened
from fairfl_flower.metrics.scores import ScoreCounts

WIDTH = 3 * COARSE
# The 28 of that width between log-odds of -7 and 7. The outer two take in all beyond.
NOISED_BINS = np.unique(coarsened(np.flatnonzero(np.abs(MIDDLES) < 7), WIDTH))


def binned(odds: np.ndarray, rows: np.ndarray, row_count: int) -> np.ndarray:
    """Rows x bins. A record adds 1 to one cell, whatever its log-odds."""
    fine = coarsened(np.searchsorted(EDGES, np.nan_to_num(odds)), WIDTH)
    cells = rows * len(NOISED_BINS) + np.searchsorted(NOISED_BINS, fine).clip(max=len(NOISED_BINS) - 1)
    return np.bincount(cells, minlength=row_count * len(NOISED_BINS)).reshape(row_count, -1).astype(float)


def as_score_counts(noised: np.ndarray, std: float) -> ScoreCounts:
    """From a row for each group of two classes, by the second class's log-odds."""
    first, second = np.split(noised, 2)
    rows, places = np.indices(noised.shape).reshape(2, -1)
    bins = np.where(rows < len(first), BINS - 1 - NOISED_BINS[places], NOISED_BINS[places])
    positives, negatives = (
        Histograms.of(rows, bins, each.ravel()) for each in (noised, np.r_[second, first])
    )
    return ScoreCounts(positives, negatives, np.zeros(len(noised), np.int64), WIDTH, std)


def summed_losses(noised: np.ndarray, cap: float) -> np.ndarray:
    """Each group's, from the same rows."""
    signs = np.repeat([1, -1], len(noised) // 2)[:, None]
    return (noised * np.logaddexp(0, signs * MIDDLES[NOISED_BINS]).clip(max=cap)).sum(axis=1)
