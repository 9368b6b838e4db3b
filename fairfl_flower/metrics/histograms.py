"""Histograms on one fixed grid, so that those of any sites and folds add up."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairfl_flower.trees import Tree

# A coarse bin is this many fine ones. It is odd, so that a coarse bin has a middle one to stand for it.
COARSE = 33
# Two of them are the open ends.
BINS = 126 * COARSE + 2
_STEPS = np.linspace(-1, 1, BINS - 1)
# Of log-odds: finest near 0, where most models put most examples, and reaching about 27 either way.
EDGES = np.sinh(4 * _STEPS)
MIDDLES = np.r_[EDGES[0], (EDGES[:-1] + EDGES[1:]) / 2, EDGES[-1]]
# Of a score on any scale: steps of 0.9% from 0.001 to 50,000, either way.
ANY_SCALE = 1e-3 * np.sinh(18.4 * _STEPS)


def coarsened(bins: np.ndarray, width: int) -> np.ndarray:
    """Each fine bin as the middle one of the run of `width` that it lies in."""
    return np.where((bins > 0) & (bins < BINS - 1), (bins - 1) // width * width + 1 + width // 2, bins)


@dataclass(frozen=True)
class Histograms:
    """One for each row. Only the bins in use are kept."""

    # Row * BINS + bin, rising.
    cells: np.ndarray
    # Whole numbers, unless they carry privacy noise.
    counts: np.ndarray

    @classmethod
    def of(cls, rows: np.ndarray, bins: np.ndarray, counts: np.ndarray | None = None) -> Self:
        cells, place = np.unique(rows.astype(np.int64) * BINS + bins, return_inverse=True)
        return cls(cells, np.bincount(place, counts, len(cells)).astype(np.float64))

    def __add__(self, other: "Histograms") -> "Histograms":
        rows, bins = np.divmod(np.r_[self.cells, other.cells], BINS)
        return Histograms.of(rows, bins, np.r_[self.counts, other.counts])

    def regrouped(self, new_rows: np.ndarray) -> "Histograms":
        """Each row is added to its new row, or left out if that is -1."""
        rows, bins = np.divmod(self.cells, BINS)
        kept = new_rows[rows] >= 0
        return Histograms.of(new_rows[rows[kept]], bins[kept], self.counts[kept])

    def row(self, number: int) -> tuple[np.ndarray, np.ndarray]:
        """Its bins, and their counts."""
        start, end = np.searchsorted(self.cells, [number * BINS, (number + 1) * BINS])
        return self.cells[start:end] - number * BINS, self.counts[start:end]

    def totals(self, rows: int) -> np.ndarray:
        return np.bincount(self.cells // BINS, self.counts, rows)

    def to_tree(self) -> Tree:
        whole = (self.counts == np.rint(self.counts)).all()
        return {"cells": self.cells.tolist(), "counts": self.counts.astype(int if whole else float).tolist()}

    @classmethod
    def from_tree(cls, tree: Tree | list[list[int]], rows: int) -> Self:
        """Raises ValueError unless it has those rows. A list holds every coarse bin, as once stored."""
        if isinstance(tree, list):
            middles = np.unique(coarsened(np.arange(BINS), COARSE))
            if (full := np.array(tree, np.float64)).shape != (rows, len(middles)):
                raise ValueError(f"its score counts do not cover the {rows} groups")
            used = full.nonzero()
            return cls.of(used[0], middles[used[1]], full[used])
        cells, counts = np.array(tree["cells"], np.int64), np.array(tree["counts"], np.float64)
        if cells.ndim != 1 or cells.shape != counts.shape or (np.diff([-1, *cells, rows * BINS]) <= 0).any():
            raise ValueError(f"its score counts do not fit the {rows} groups")
        if not (np.abs(counts) < 2**53).all():
            raise ValueError("its score counts are impossible")
        return cls(cells, counts)
