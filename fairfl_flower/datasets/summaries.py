"""What a site tells of its columns and channels, and how the server joins it."""

import math
import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field

from fairfl_flower.datasets.limits import MAX_CATEGORIES, MAX_FEATURES, MAX_MAGNITUDE, MIN_ROWS_TOLD
from fairfl_flower.datasets.names import NUMBER, column_key, fold, in_order, some, united
from fairfl_flower.datasets.problems import Problems


class Frozen(BaseModel):
    model_config = ConfigDict(frozen=True, allow_inf_nan=False)


class Moments(Frozen):
    count: int = Field(default=0, ge=0, le=1 << 62)
    mean: float = Field(default=0, ge=-2 * MAX_MAGNITUDE, le=2 * MAX_MAGNITUDE)
    std: float = Field(default=0, ge=0, le=4 * MAX_MAGNITUDE)

    @classmethod
    def of(cls, values: np.ndarray) -> Self:
        return cls(count=values.size, mean=values.mean(dtype=np.float64), std=values.std(dtype=np.float64))

    @property
    def scale(self) -> float:
        """The divisor. A constant's spread is only rounding, which must not be magnified."""
        return self.std if self.std > max(1e-7 * abs(self.mean), 1 / MAX_MAGNITUDE) else 1.0


def pooled(parts: Sequence[Moments]) -> Moments:
    """The moments of all the parts' values together."""
    parts = [part for part in parts if part.count]
    if not (count := sum(part.count for part in parts)):
        return Moments()
    if len({(part.mean, part.std) for part in parts}) == 1:
        return parts[0].model_copy(update={"count": count})
    mean = math.fsum(part.count * part.mean for part in parts) / count
    squares = math.fsum(part.count * (part.std**2 + (part.mean - mean) ** 2) for part in parts)
    return Moments.model_construct(count=count, mean=mean, std=math.sqrt(squares / count))


class Attribute(Frozen):
    """A column of `dataset.groups`."""

    name: str
    levels: tuple[str, ...]
    # Whether any row lacks a value. Those rows are a last level.
    missing: bool

    @property
    def titles(self) -> tuple[str, ...]:
        """The levels as groups are named: 'F' speaks for itself, but '1' and 'yes' do not."""
        unclear = re.compile(f"{NUMBER}|yes|no|y|n|true|false")
        titles = [
            f"{self.name}={level}" if unclear.fullmatch(fold(level)) else level for level in self.levels
        ]
        return (*titles, *[f"{self.name} missing"] * self.missing)


def agreed_attribute(views: Sequence[Attribute]) -> Attribute:
    levels = united([view.levels for view in views])
    return Attribute(name=views[0].name, levels=levels, missing=any(view.missing for view in views))


class Column(Frozen):
    """A table's feature in one site's training rows."""

    name: str
    holds: Literal["numbers", "text", "nothing"]
    moments: Moments = Moments()
    categories: tuple[str, ...] = ()
    missing: bool


class Feature(Frozen):
    """How a column becomes model inputs: a number, or a 0 or 1 for each category, then any missing flag."""

    name: str
    # None for a number. A category that is not listed gives only zeros.
    categories: tuple[str, ...] | None = None
    # The mean also stands in for a missing number.
    mean: float = 0
    std: float = 1
    flags_missing: bool

    @property
    def width(self) -> int:
        return (1 if self.categories is None else len(self.categories)) + self.flags_missing


def column_keys(columns: Iterable[Sequence[Column]]) -> dict[str, str]:
    """Name -> what it shares with the same column's name at any site: Heart Rate is heart_rate.

    Spellings that one site uses for two columns stay apart.
    """
    names = [[column.name for column in own] for own in columns]
    twice = {key for own in names for key, count in Counter(map(column_key, own)).items() if count > 1}
    return {
        name: fold(name) if column_key(name) in twice else column_key(name) for own in names for name in own
    }


def agreed_features(columns: Mapping[str, Sequence[Column]]) -> tuple[Feature, ...]:
    """From each site's columns. One of which no site has told anything is left out.

    A column that a site lacks is missing in all its rows.
    """
    keys = column_keys(columns.values())
    views: dict[str, dict[str, Column]] = {}
    for site, own in columns.items():
        for column in own:
            views.setdefault(keys[column.name], {})[site] = column
    features = []
    with Problems() as problems:
        for by_site in views.values():
            name = next(iter(by_site.values())).name
            numbers, text = (
                [site for site, column in by_site.items() if column.holds == holds]
                for holds in ("numbers", "text")
            )
            if numbers and text:
                problems.append(
                    f"'{name}' holds numbers at {some(numbers)}, but text at {some(text)}. Write it alike, "
                    "or list it in dataset.categorical."
                )
            elif feature := _feature(name, list(by_site.values()), lacking=len(by_site) < len(columns)):
                features.append(feature)
                if len(feature.categories or ()) > MAX_CATEGORIES:
                    problems.append(
                        f"'{name}' has over {MAX_CATEGORIES} categories, the limit. List it in dataset.drop."
                    )
        if (width := sum(feature.width for feature in features)) > MAX_FEATURES:
            problems.append(
                f"The table gives {width:,} model inputs, and the limit is {MAX_FEATURES:,}. "
                "List some columns in dataset.drop."
            )
        if not features and not problems:
            problems.append(
                f"No column can be a feature: at some site, {MIN_ROWS_TOLD} training rows must hold a number "
                "in it, or the same category. Add rows, or use fewer sites. privacy.min_count raises that "
                "number, and privacy.epsilon raises it to tens or hundreds."
            )
    return tuple(features)


def _feature(name: str, views: Sequence[Column], lacking: bool) -> Feature | None:
    missing = lacking or any(view.missing for view in views)
    if categories := in_order(category for view in views for category in view.categories):
        return Feature(name=name, categories=categories, flags_missing=missing)
    moments = pooled([view.moments for view in views])
    if not moments.count:
        return None
    return Feature(name=name, mean=moments.mean, std=moments.scale, flags_missing=missing)
