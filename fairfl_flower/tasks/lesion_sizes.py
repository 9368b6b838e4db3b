"""How much of an image a mask marks."""

import numpy as np

SIZES = ("no lesion", "small lesion", "medium lesion", "large lesion")
# The shares of an image at which the last two begin.
MEDIUM, LARGE = 0.02, 0.1


def lesion_shares(masks: np.ndarray) -> np.ndarray:
    return np.array([np.count_nonzero(mask) / mask.size for mask in masks])


def size_of(shares: np.ndarray) -> np.ndarray:
    """Indexes into SIZES."""
    return (shares > 0) + np.searchsorted([MEDIUM, LARGE], shares, side="right")
