"""Each example's group, by name, so that sites need not agree on a numbering."""

import math
from collections.abc import Sized
from typing import Any

MISSING = "missing"


def group_names(labels: Any, groups: Any = None) -> list[str]:
    """The class, crossed with any attributes: `1`, `1/F`, `1/F/north`."""
    classes = class_names(labels, "the labels")
    if groups is None:
        return classes
    # A dict or a DataFrame has a column for each attribute. A Series has keys too, but one axis.
    several = hasattr(groups, "keys") and getattr(groups, "ndim", 2) == 2
    columns = [groups[key] for key in groups] if several else [groups]
    attributes = [[MISSING if each is None else each for each in _names(one, "groups")] for one in columns]
    for values in attributes:
        require_one_each(values, classes, "groups")
    return ["/".join(parts) for parts in zip(classes, *attributes, strict=True)]


def class_names(labels: Any, what: str) -> list[str]:
    names = [name for name in _names(labels, what) if name is not None]
    if len(names) < len(labels):
        raise ValueError(f"{what}: a value is missing")
    return names


def require_one_each(values: Sized, labels: Sized, what: str) -> None:
    if len(values) != len(labels):
        raise ValueError(f"{what}: there are {len(values):,} values for {len(labels):,} labels")


def _names(column: Any, what: str) -> list[str | None]:
    """True, 1.0 and 1 are one name, whichever array holds them."""
    if isinstance(column, str) or not hasattr(column, "__len__") or getattr(column, "ndim", 1) != 1:
        raise ValueError(f"{what}: give one value for each example, on one axis")
    if hasattr(column, "isna"):
        column = column.astype(object).where(column.notna(), None)
    names: list[str | None] = []
    for value in column.tolist() if hasattr(column, "tolist") else column:
        if getattr(value, "ndim", None) == 0:
            value = value.item()
        if value is None or (isinstance(value, float) and math.isnan(value)):
            names.append(None)
        elif isinstance(value, str):
            names.append(str(value))
        elif isinstance(value, int) or (isinstance(value, float) and value.is_integer()):
            names.append(str(int(value)))
        else:
            raise ValueError(
                f"{what}: give names or whole numbers, not scores, measurements or lists. "
                "Take the argmax of scores, and put measurements into bins"
            )
    return names
