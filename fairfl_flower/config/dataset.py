"""`dataset`: what is learned."""

from pathlib import Path

from pydantic import Field

from fairfl_flower.config.images import ImageOptions
from fairfl_flower.config.section import Name, Share
from fairfl_flower.config.signals import SignalOptions


class DatasetSettings(ImageOptions, SignalOptions):
    name: Name = "toy-digits"
    path: Path | None = None
    # Of each site's training data.
    validation_share: float = Field(default=0.1, gt=0, lt=1)
    # Used when the source has no test split of its own.
    test_share: float = Field(default=0.2, gt=0, lt=1)
    # Class -> the share of its training examples that is kept. Validation and test stay whole.
    rare_classes: dict[str, Share] = Field(default_factory=dict)
    # Which of a named data set's tasks.
    task: str | None = None
    # A table that lists the image files or records, relative to `path`, and its column of file names.
    table: str | None = None
    file: str | None = None
    # Columns of the data, or of that table.
    label: str | None = None
    groups: list[str] = Field(default_factory=list)
    patient: str | None = None
    site: str | None = None
    drop: list[str] = Field(default_factory=list)
