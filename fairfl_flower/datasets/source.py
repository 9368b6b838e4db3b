"""What a reader returns."""

from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Source:
    """A whole data set, one row an example."""

    # Images: uint8, examples x channels x height x width.
    inputs: np.ndarray
    # Indexes into `classes`.
    labels: np.ndarray
    classes: tuple[str, ...]
    # Each channel's mean and standard deviation, for pixels in [0, 1].
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # True for the rows of the publisher's test split, if there is one.
    test: np.ndarray | None = None
