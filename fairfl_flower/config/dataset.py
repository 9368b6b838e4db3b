"""`dataset`: what is learned."""

from pathlib import Path

from pydantic import Field

from fairfl_flower.config.section import Name, Section, Share


class DatasetSettings(Section):
    name: Name = "toy-digits"
    path: Path | None = None
    # Of each site's training data.
    validation_share: float = Field(default=0.1, gt=0, lt=1)
    # Used when the source has no test split of its own.
    test_share: float = Field(default=0.2, gt=0, lt=1)
    # Class -> the share of its training examples that is kept. Validation and test stay whole.
    rare_classes: dict[str, Share] = Field(default_factory=dict)
