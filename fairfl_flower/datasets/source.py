"""What a reader returns."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

Kind = Literal["image", "signal", "table"]


@dataclass(frozen=True)
class Source:
    """A whole data set, one row an example."""

    # image: uint8 or floats, examples x channels x height x width. signal: floats, examples x channels x
    # time. Either may be a memory map. table: a DataFrame of numeric and text columns, with missing values.
    inputs: Any
    # Indexes into `classes`.
    labels: np.ndarray
    classes: tuple[str, ...]
    # Each channel's published mean and standard deviation (for images, of pixels in [0, 1]).
    # Without them, they are learned from the sites' training splits.
    mean: tuple[float, ...] | None = None
    std: tuple[float, ...] | None = None
    # True for the rows of the publisher's own test and validation splits, if there are any.
    test: np.ndarray | None = None
    validation: np.ndarray | None = None
    # One row an example: the columns that `dataset.groups`, `patient` and `site` may name.
    details: "pd.DataFrame | None" = None
    # The columns of `details` that serve when `dataset.patient` or `dataset.site` is not given.
    patient: str | None = None
    site: str | None = None
    # The reader's choices (an image size, a sampling rate) that new inputs must be read with. Plain JSON.
    preprocessing: dict[str, Any] = field(default_factory=dict)
    # What the user should know: rows left out and why, or a label file's name and hash.
    notes: tuple[str, ...] = ()
    # False for float images with values outside 0 to 1, which a simulated sensor would clip.
    has_pixel_range: bool = True

    @property
    def kind(self) -> Kind:
        if not isinstance(self.inputs, np.ndarray):
            return "table"
        return "image" if self.inputs.ndim == 4 else "signal"
