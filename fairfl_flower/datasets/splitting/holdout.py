"""Drawing rows evenly from every group, a whole patient at a time."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairfl_flower.datasets.splitting.layout import Layout


@dataclass(frozen=True)
class Units:
    """What is dealt and held out whole: patients, or else single rows."""

    of_row: np.ndarray
    # For each unit, the rarest group among its rows, and that group's class.
    groups: np.ndarray
    labels: np.ndarray

    @classmethod
    def of(cls, labels: np.ndarray, layout: Layout) -> Self:
        groups = labels.astype(np.int64)
        for attribute, codes in layout.attributes:
            groups = groups * (len(attribute.levels) + 1) + codes + 1
        if layout.patients is None:
            return cls(np.arange(len(labels)), groups, labels)
        _, group_of_row, sizes = np.unique(groups, return_inverse=True, return_counts=True)
        rarest_first = np.lexsort((groups, sizes[group_of_row]))
        rows = rarest_first[np.unique(layout.patients.codes[rarest_first], return_index=True)[1]]
        return cls(layout.patients.codes, groups[rows], labels[rows])

    def hold_out(
        self, rows: np.ndarray, share: float, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        _, held = hold_out(np.unique(self.of_row[rows]), self.groups, share, rng)
        is_held = np.isin(self.of_row[rows], held)
        return rows[~is_held], rows[is_held]


def hold_out(
    rows: np.ndarray, strata: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rows kept, and `share` of them held out evenly from every stratum. Two or more rows fill both."""
    shuffled = rng.permutation(rows)
    ordered = shuffled[np.argsort(strata[shuffled], kind="stable")]
    count = min(max(round(share * len(rows)), 1), len(rows) - 1) if share else 0
    held = np.zeros(len(rows), bool)
    held[((np.arange(count) + rng.random()) * len(rows) / max(count, 1)).astype(int)] = True
    return np.sort(ordered[~held]), np.sort(ordered[held])
