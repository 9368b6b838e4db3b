"""What a reader returns."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np

from fairfl_flower.config.targets import LABEL, TaskName
from fairfl_flower.datasets.targets import Targets

if TYPE_CHECKING:
    import pandas as pd

    from fairfl_flower.datasets.tables.cuts import Columns

Kind = Literal["image", "signal", "table"]


@dataclass(frozen=True)
class Source:
    """A whole data set, one row an example."""

    # image: uint8 or floats, examples x channels x height x width. signal: floats, examples x channels x
    # time. Either may be a memory map. table: a DataFrame of numeric and text columns, with missing values.
    inputs: Any
    # Indexes into `classes`. With `targets`, only a key by which the rows are dealt and split evenly.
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
    task: TaskName = LABEL
    # findings: examples x classes, of 1, 0, and -1 for unknown. masks: examples x height x width, of classes.
    targets: np.ndarray | None = None
    # Whether each example lists its findings by name, so that one which none lists is absent in all.
    names_findings: bool = False

    @property
    def truth(self) -> np.ndarray:
        return self.labels if self.targets is None else self.targets

    @cached_property
    def columns(self) -> "Columns":
        """Of a table."""
        from fairfl_flower.datasets.tables.cuts import Columns

        return Columns(self.inputs)

    @cached_property
    def hashes(self) -> dict[tuple[str, ...], np.ndarray | None]:
        """Of each example's inputs, by the columns that they cover."""
        return {}

    @cached_property
    def encoded(self) -> dict[Any, Any]:
        """A table's rows as a model's inputs, for one list of features."""
        return {}

    @property
    def kind(self) -> Kind:
        if not isinstance(self.inputs, np.ndarray):
            return "table"
        return "image" if self.inputs.ndim == 4 else "signal"

    def with_targets(self, targets: Targets) -> Self:
        return replace(
            self,
            task=targets.task,
            labels=targets.labels,
            classes=targets.classes,
            targets=targets.values,
            notes=(*self.notes, *targets.notes),
            names_findings=targets.names_findings,
        )
