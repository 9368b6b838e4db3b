"""AUC, Brier score and calibration of one class against the others, from their two histograms."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np

from fairfl_flower.metrics.histograms import MIDDLES
from fairfl_flower.metrics.intervals import Z, auc_interval, wilson
from fairfl_flower.trees import Tree

# A calibration curve has up to so many points, each of about so many examples or more.
MAX_POINTS, EXAMPLES_A_POINT = 10, 25
# A noised total under so many standard deviations may be nothing.
STANDS_OUT = 3


class Figure(NamedTuple):
    value: float
    # The 95% interval.
    low: float
    high: float


@lru_cache(maxsize=4096)
def rate(hits: float, n: float, noise: float = 0) -> Figure | None:
    """Cached, since small sites have the same counts again and again."""
    if n <= 0:
        return None
    hits = min(max(hits, 0), n)
    return Figure(float(hits / n), *map(float, wilson(hits, n, noise=noise)))


@dataclass(frozen=True)
class Ranking:
    # Rising, and the examples in each.
    bins: np.ndarray
    positives: np.ndarray
    negatives: np.ndarray
    # The standard deviation of the privacy noise on each count.
    noise: float = 0

    @classmethod
    def of(
        cls, positives: tuple[np.ndarray, np.ndarray], negatives: tuple[np.ndarray, np.ndarray], noise: float
    ) -> Self:
        """Each as its bins and their counts."""
        bins = np.union1d(positives[0], negatives[0])
        counts = np.zeros((2, len(bins)))
        for row, (used, found) in zip(counts, (positives, negatives), strict=True):
            row[np.searchsorted(bins, used)] = found
        return cls(bins, counts[0], counts[1], noise)

    @property
    def risks(self) -> np.ndarray:
        """The probability at each bin's middle."""
        return 1 / (1 + np.exp(-MIDDLES[self.bins]))

    def stands_out(self, counts: np.ndarray) -> bool:
        return bool(counts.sum() > STANDS_OUT * self.noise * math.sqrt(len(counts)))

    def auc(self) -> Figure | None:
        """Pairs within one bin count as ties."""
        if not (self.stands_out(self.positives) and self.stands_out(self.negatives)):
            return None
        m, n = self.positives.sum(), self.negatives.sum()
        # DeLong's placements: the share of the other class that each bin is ranked rightly against.
        beaten = (np.cumsum(self.negatives) - self.negatives / 2) / n
        beating = 1 - (np.cumsum(self.positives) - self.positives / 2) / m
        auc = min(max(float(self.positives @ beaten / m), 0.0), 1.0)
        of_positives, of_negatives = ((beaten - auc) / m) ** 2, ((beating - auc) / n) ** 2
        sampling = self.positives @ of_positives + self.negatives @ of_negatives
        noise = self.noise**2 * (of_positives.sum() + of_negatives.sum())
        return Figure(auc, *auc_interval(auc, m, n, sampling, noise))

    def brier(self) -> Figure | None:
        """The interval is Wilson's, for as many yes-or-no trials as would vary as much."""
        counts, risks = np.concatenate([self.positives, self.negatives]), self.risks
        errors = np.concatenate([1 - risks, risks]) ** 2
        if not self.stands_out(counts):
            return None
        n = counts.sum()
        mean = min(max(float(counts @ errors / n), 0.0), 1.0)
        # A small sample may hold none of the rare large errors, so one is allowed for.
        variance = ((counts.clip(0) + self.noise**2) @ (errors - mean) ** 2 + 1 / Z**2) / n**2
        trials = max(mean * (1 - mean) / variance, 1 if self.noise else n)
        return rate(mean * trials, trials)

    def calibration(self) -> Tree | None:
        """Predicted against observed, over all examples and in slices of equal size by predicted risk."""
        sizes = self.positives + self.negatives
        if not self.stands_out(np.r_[self.positives, self.negatives]):
            return None
        weights = sizes.clip(0)
        least = max(EXAMPLES_A_POINT, 10 * self.noise * math.sqrt(len(sizes)))
        count = int(np.clip(sizes.sum() // least, 1, MAX_POINTS))
        slices = ((np.cumsum(weights) - weights / 2) / weights.sum() * count).astype(int).clip(0, count - 1)
        points = [point for k in range(count) if (point := self._point(slices == k))]
        gaps = [abs(point["observed"] - point["predicted"]) for point in points]
        error = float(np.average(gaps, weights=[point["n"] for point in points])) if points else None
        return (self._point(slices >= 0) or {}) | {"error": error, "bins": points}

    def _point(self, chosen: np.ndarray) -> Tree | None:
        hits, sizes = self.positives[chosen].sum(), (self.positives + self.negatives)[chosen]
        if sizes.sum() < 1 or not (observed := rate(hits, sizes.sum(), self.noise * math.sqrt(len(sizes)))):
            return None
        predicted = float(np.clip(sizes @ self.risks[chosen] / sizes.sum(), 0, 1))
        return {
            "n": round(sizes.sum()),
            "predicted": predicted,
            "observed": observed.value,
            "ci": [*observed[1:]],
        }
