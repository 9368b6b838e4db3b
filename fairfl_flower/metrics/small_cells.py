"""Which cells `privacy.min_count` withholds."""

import numpy as np


def too_small(sizes: np.ndarray, min_count: int) -> np.ndarray:
    return (sizes > 0) & (sizes < min_count)


def with_complements(sizes: np.ndarray, min_count: int) -> np.ndarray:
    """For a table whose rows' totals are known elsewhere, so that subtraction gives no small count away.

    Where a row's small cells add up to under `min_count`, its next smallest is withheld too.
    """
    hidden = too_small(sizes, min_count)
    others = np.where(hidden | (sizes == 0), np.inf, sizes)
    rows = np.flatnonzero(
        too_small((sizes * hidden).sum(axis=1), min_count) & np.isfinite(others).any(axis=1)
    )
    hidden[rows, others[rows].argmin(axis=1)] = True
    return hidden
