"""inputs.json: the training inputs of all the sites together, as far as their descriptions tell."""

import math
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field

from fairfl_flower.datasets.limits import MIN_ROWS_TOLD
from fairfl_flower.datasets.names import columns_named, fold, places
from fairfl_flower.datasets.schema import Description, Schema
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.spreads import FEWEST_FOR_TAILS, Spread, Tails
from fairfl_flower.datasets.summaries import Column, Feature, Frozen, Moments, pooled
from fairfl_flower.datasets.traits import AMPLITUDE, BRIGHTNESS
from fairfl_flower.storage import read_json, write_atomically

USUAL, USUAL_VERSION = "inputs.json", 1
# A value is out of range beyond so many standard deviations: this times the root of the kurtosis, which by
# Markov's inequality under 1 / (256 kurtosis) of the training values pass; and never fewer than the least.
REACH, LEAST_REACH = 4, 6
# Where the kurtosis is not known: for a quantity whose spread is under a third of its mean, and any other.
STEADY_REACH, SKEWED_REACH = 10, 20
# The rows with a category that the model has no input for, where the sites have not told.
UNTOLD_RARE, NOISED_RARE = 0.1, 0.5


class Numbers(Frozen):
    """A numeric column, or a trait of the images or signals."""

    moments: Moments
    # The lowest and the highest mean of a site.
    means: tuple[float, float]
    kurtosis: float | None = None
    has_negatives: bool | None = None
    # Those that piled up in training, such as -1.
    marks: tuple[int, ...] = ()

    @classmethod
    def of(cls, parts: Sequence[tuple[Moments, Tails | None]], marks: Collection[int] = ()) -> Self:
        whole = pooled([moments for moments, _ in parts])
        means = [whole.mean, *(each.mean for each, _ in parts if each.count >= FEWEST_FOR_TAILS)]
        found = cls(moments=whole, means=(min(means), max(means)), marks=tuple(sorted(marks)))
        if len(told := [(moments, tails) for moments, tails in parts if tails]) < len(parts):
            return found
        fourth = sum(_fourth_power(moments, tails, whole) for moments, tails in told) / whole.count
        negative = any(tails.has_negatives for _, tails in told)
        return found.model_copy(update={"kurtosis": max(fourth, 1), "has_negatives": negative})

    @property
    def limits(self) -> tuple[float, float]:
        mean, std = self.moments.mean, self.moments.scale
        if self.kurtosis is not None:
            reach = max(REACH * math.sqrt(self.kurtosis), LEAST_REACH)
        else:
            reach = STEADY_REACH if 3 * std < abs(mean) else SKEWED_REACH
        low, high = min(mean - reach * std, self.means[0]), max(mean + reach * std, self.means[1])
        # It may be a yes-or-no column whose rarer answer training hardly saw.
        if 0 <= mean <= 1 and std**2 <= 1.001 * mean * (1 - mean) <= 4 * std**2:
            low, high = min(low, 0), max(high, 1)
        return max(low, 0) if self.has_negatives is False else low, high


class Gaps(Frozen):
    """The share of a column's cells that were empty."""

    overall: float = 0
    at_worst_site: float = 0


class Categories(Frozen):
    # At most this share of the rows held one that was too rare to become an input.
    rare: float
    # At least this share did. The sites can tell that only once they have the schema.
    unknown: float = 0
    # Of the rows at the sites that told their counts.
    shares: dict[str, float] = Field(default_factory=dict)


class Usual(Frozen):
    format_version: int = USUAL_VERSION
    # Whether the figures carry privacy noise.
    noised: bool = False
    numbers: dict[str, Numbers] = Field(default_factory=dict)
    categories: dict[str, Categories] = Field(default_factory=dict)
    # A column is absent here if that is not known.
    gaps: dict[str, Gaps] = Field(default_factory=dict)
    # The filled cells, or varying channels, that nearly every example had.
    filled: int | None = None

    def covers(self, schema: Schema) -> bool:
        return all(
            each.name in (self.categories if each.categories else self.numbers) for each in schema.features
        )

    def with_unknown(self, told: Collection[Mapping[str, int]], rows: int) -> Self:
        """From each site's `unknown_rows`."""
        categories = {
            name: each.model_copy(update={"unknown": min(sum(own.get(name, 0) for own in told) / rows, 1)})
            for name, each in self.categories.items()
        }
        return self.model_copy(update={"categories": categories})

    def save(self, folder: Path) -> None:
        write_atomically(folder / USUAL, self.model_dump_json(indent=1))

    @classmethod
    def read(cls, folder: Path) -> Self | None:
        return read_json(folder / USUAL, cls, USUAL_VERSION)

    @classmethod
    def of(cls, schema: Schema, descriptions: Collection[Description], *, noised: bool) -> Self:
        """Where they lack a figure, as older runs and private sites do, the schema's scaling stands in."""
        views = [view for view in descriptions if view.examples]
        spreads = [spread for view in views if (spread := _spread(view))]
        told = [each.filled for each in spreads if each.filled is not None]
        filled = min(told) if told and len(spreads) == len(views) else None
        if schema.kind != "table":
            numbers = dict(_traits(spreads)) or dict(_by_scaling(schema, noised))
            return cls(noised=noised, numbers=numbers, filled=filled)
        numbers, categories, gaps = {}, {}, {}
        held = [{column.name: column for column in view.columns} for view in views]
        for feature in schema.features:
            own = [
                (view, next((columns[name] for name in columns_named([feature.name], columns)), None))
                for view, columns in zip(views, held, strict=True)
            ]
            present = [(view, column) for view, column in own if column]
            if feature.categories is None:
                numbers[feature.name] = _numbers(feature, present)
            else:
                categories[feature.name] = _categories(present, noised)
            if found := _gaps(feature, own, noised):
                gaps[feature.name] = found
        return cls(noised=noised, numbers=numbers, categories=categories, gaps=gaps, filled=filled)


def unknown_rows(schema: Schema, source: Source, rows: np.ndarray, min_count: int) -> dict[str, int]:
    """By column, those with a category that the model has no input for. 1 stands for any few."""
    if not (known := {each.name: each.categories for each in schema.features if each.categories}):
        return {}
    from fairfl_flower.datasets.tables import cuts

    found, step = {}, max(min_count, MIN_ROWS_TOLD)
    for column in (each for each in source.columns.cut(rows) if isinstance(each, cuts.Categories)):
        for name in columns_named([column.name], known):
            is_new = np.array([*places(column.levels, known[name]), 0]) < 0
            if count := int(is_new[column.codes].sum()):
                found[name] = max(count - count % step, 1)
    return found


def _spread(view: Description) -> Spread | None:
    return view.profile.spread if view.profile else None


def _fourth_power(part: Moments, tails: Tails, whole: Moments) -> float:
    """Of a site's values, in standard deviations of the whole. A kurtosis is under the number of values."""
    skew, kurtosis = tails.skew or 0, tails.kurtosis or min(part.count, FEWEST_FOR_TAILS) / 2
    s, d = part.std / whole.scale, (part.mean - whole.mean) / whole.scale
    return part.count * (kurtosis * s**4 + 4 * skew * s**3 * d + 6 * s**2 * d**2 + d**4)


def _traits(spreads: Sequence[Spread]) -> Iterator[tuple[str, Numbers]]:
    for name in dict.fromkeys(name for spread in spreads for name in spread.traits):
        parts = [(each.traits[name], each.tails.get(name)) for each in spreads if name in each.traits]
        if any(moments.count for moments, _ in parts):
            # A trait's sign means nothing.
            yield name, Numbers.of(parts).model_copy(update={"has_negatives": None})


def _by_scaling(schema: Schema, noised: bool) -> Iterator[tuple[str, Numbers]]:
    """An image's mean varies no more than its pixels do. A private run scales images by fixed numbers."""
    whole = pooled([Moments(count=1, mean=m, std=s) for m, s in zip(schema.mean, schema.std, strict=True)])
    if schema.kind == "signal":
        yield AMPLITUDE, _guessed(math.log10(whole.scale), 0.3).model_copy(update={"kurtosis": 1})
    elif not noised:
        yield BRIGHTNESS, _guessed(whole.mean, whole.std)


def _guessed(mean: float, std: float) -> Numbers:
    return Numbers(moments=Moments(mean=mean, std=std), means=(mean, mean))


def _numbers(feature: Feature, present: Sequence[tuple[Description, Column]]) -> Numbers:
    parts, marks = [], set()
    for view, column in present:
        if column.moments.count:
            parts.append(
                (column.moments, spread.tails.get(column.name) if (spread := _spread(view)) else None)
            )
        if view.profile and column.name in view.profile.piles:
            marks.update(view.profile.piles[column.name].marks)
    return Numbers.of(parts, marks) if parts else _guessed(feature.mean, feature.std)


def _categories(present: Sequence[tuple[Description, Column]], noised: bool) -> Categories:
    told = [
        (view.examples, spread.levels[column.name])
        for view, column in present
        if (spread := _spread(view)) and column.name in spread.levels
    ]
    if not told:
        return Categories(rare=NOISED_RARE if noised else UNTOLD_RARE)
    counts, spellings = Counter[str](), dict[str, str]()
    for _, levels in told:
        counts.update({spellings.setdefault(fold(name), name): n for name, n in levels.counts.items()})
    counted = sum(rows for rows, levels in told if levels.counts)
    return Categories(
        rare=min(sum(levels.rare for _, levels in told) / sum(rows for rows, _ in told), 1),
        shares={name: count / counted for name, count in counts.items()},
    )


def _gaps(feature: Feature, own: Sequence[tuple[Description, Column | None]], noised: bool) -> Gaps | None:
    if not feature.flags_missing:
        return Gaps()
    if noised or not own:
        return None
    shares = []
    for view, column in own:
        if column is None or column.holds == "nothing":
            share = 1.0
        elif not column.missing:
            share = 0.0
        elif column.holds == "numbers":
            share = 1 - column.moments.count / view.examples
        elif (spread := _spread(view)) and column.name in spread.levels:
            share = spread.levels[column.name].gaps / view.examples
        else:
            return None
        shares.append((view.examples, min(max(share, 0), 1)))
    overall = sum(rows * share for rows, share in shares) / sum(rows for rows, _ in shares)
    worst = max([overall, *(share for rows, share in shares if rows >= FEWEST_FOR_TAILS)])
    return Gaps(overall=overall, at_worst_site=worst)
