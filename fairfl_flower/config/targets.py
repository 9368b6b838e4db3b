"""The `dataset` keys that ask for findings or masks, in place of one class an example."""

import re
from collections.abc import Mapping
from typing import Any, Literal

from pydantic import field_validator

from fairfl_flower.config.reading import if_given
from fairfl_flower.config.section import Section

# The tasks, each named after the key that asks for it.
TaskName = Literal["label", "findings", "masks"]
LABEL: TaskName = "label"
FINDINGS: TaskName = "findings"
MASKS: TaskName = "masks"
MASK_KEYS = ("images", "masks", "mask_pattern", "mask_classes")


class TargetOptions(Section):
    findings: list[str] = if_given([])
    """Predicts several findings for each example: a column for each, or one column of names joined by `|`."""
    images: str = if_given("images")
    """With `masks`, the name of the folders that hold the images."""
    masks: str | None = if_given(None)
    """Predicts a mask for each image. This names the folders that hold the masks, which are paired by file
    stem."""
    mask_pattern: str | None = if_given(None)
    """A mask's stem, with `{}` for its image's, as in `"{}_roi"`. Usual suffixes such as `_mask` need no
    pattern."""
    mask_classes: dict[str, list[str]] = if_given({})
    """The grey values, palette indexes or colours that mark each class, as in `{liver: [1, "#ff0000"],
    background: 255}`. A value that is not listed is an error."""

    @field_validator("findings", mode="before")
    @classmethod
    def _one_finding_is_a_list(cls, given: Any) -> Any:
        return [given] if isinstance(given, str) else given

    @field_validator("mask_pattern")
    @classmethod
    def _holds_the_stem(cls, pattern: str | None) -> str | None:
        if pattern is not None and pattern.count("{}") != 1:
            raise ValueError('should hold {} once, for the name of the image, as in "{}_outline"')
        return pattern

    @field_validator("mask_classes", mode="before")
    @classmethod
    def _values_or_colours(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            raise ValueError("should give each class its value in the masks, as in {liver: 1, tumour: 2}")
        classes = {
            name: [
                str(each).strip().lower() for each in (marks if isinstance(marks, list | tuple) else [marks])
            ]
            for name, marks in given.items()
        }
        for name, marks in classes.items():
            if not marks or not all(re.fullmatch("[0-9]{1,5}|#[0-9a-f]{6}", each) for each in marks):
                raise ValueError(f"'{name}' should be a whole number, or a colour in quotes: \"#ff0000\"")
        return classes
