"""What a private site says of its data at the start: its form as it is, and every figure with noise."""

import json
import math
from statistics import NormalDist
from typing import TYPE_CHECKING, Any

import numpy as np

from fairfl_flower.datasets.limits import MAX_MAGNITUDE, MIN_ROWS_TOLD
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.schema import Description
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.datasets.summaries import Column, Moments
from fairfl_flower.privacy.curator import Curator
from fairfl_flower.privacy.plan import CATEGORIES, Planned
from fairfl_flower.privacy.splits import GIVEN_SIZES

if TYPE_CHECKING:
    import pandas as pd

SIZE = Planned("training size", 0.01)
CENTRES, SPREADS = ("value ranges", "value means"), ("deviation ranges", "deviation means")
SCALING = tuple(Planned(what, 0.025) for what in (*CENTRES, *SPREADS))
# All that any site might release as a run opens.
EVERY_OPENING = (SIZE, *SCALING, CATEGORIES, *GIVEN_SIZES)
# Pixels lie in [0, 1], so a fixed scaling serves and costs nothing.
PIXEL_MEAN, PIXEL_STD = 0.5, 0.25
# A range is one of these powers of 4. The chance that noise alone picks any is FALSE_RANGES.
BOUNDS, FALSE_RANGES = 4.0 ** np.arange(-24, 49), 1e-4


def planned_for(source: Source) -> list[Planned]:
    numbers, text = source.kind == "signal" and source.mean is None, False
    if source.kind == "table":
        kinds = {_holds(column) for _, column in source.inputs.items()}
        numbers, text = "numbers" in kinds, "text" in kinds
    return [SIZE, *SCALING * numbers, *[CATEGORIES] * text]


def describe_privately(data: SiteData, curator: Curator, min_count: int) -> Description:
    """The reader's notes hold counts, so they stay at the site."""
    source, rows = data.source, data.rows["train"]
    examples = max(round(curator.noised(SIZE.what, np.array([len(rows)]), 1)[0].item()), 1)
    form: dict[str, Any]
    if source.kind == "table":
        form = {"columns": _columns(source.inputs, rows, curator, max(min_count, MIN_ROWS_TOLD))}
        untold = [each.name for each in form["columns"] if not (each.categories or each.moments.count)]
        if untold and not data.only_tests:
            form["notes"] = [
                f"Too few training rows stand out from the privacy noise to scale or encode {some(untold)}. "
                "A column is left out if that is so at every site."
            ]
    else:
        form = {"shape": source.inputs.shape[1:], "channels": _channels(source, rows, examples, curator)}
    return Description(
        examples=examples,
        shares_test_set=data.shares_test_set,
        kind=source.kind,
        task=source.task,
        classes=source.classes,
        attributes=tuple(attribute for attribute, _ in data.layout.attributes),
        preprocessing=json.loads(json.dumps(source.preprocessing, allow_nan=False)),
        **form,
    )


def private_moments(means: np.ndarray, variances: np.ndarray | float, curator: Curator) -> list[Moments]:
    """For each column of records x columns, given each record's own mean (or NaN) and variance."""
    centre, count, bound, _ = _bounded_means(means, curator, *CENTRES)
    variance, _, spread_bound, error = _bounded_means((means - centre) ** 2 + variances, curator, *SPREADS)
    # Too small a divisor would blow the inputs up, so it is never under its own error.
    std = np.where(spread_bound > 0, np.sqrt(np.maximum(variance, error)), bound / 2)
    return [
        Moments(count=round(count[k]), mean=centre[k], std=std[k]) if bound[k] else Moments()
        for k in range(means.shape[1])
    ]


def _bounded_means(values: np.ndarray, curator: Curator, ranges: str, means: str) -> tuple[np.ndarray, ...]:
    """Each column's mean, count, range and error. No range is given, so a first release finds one.

    It is the highest power of 4 under which enough values lie to stand out, or 0 if there is none.
    """
    present, columns = np.isfinite(values), values.shape[1]
    values = np.where(present, values, 0).clip(-MAX_MAGNITUDE, MAX_MAGNITUDE)
    histograms = np.array(
        [
            np.bincount(np.searchsorted(BOUNDS[:-1], np.abs(column[column != 0])), minlength=len(BOUNDS))
            for column in values.T
        ]
    )
    noised, std = curator.noised(ranges, histograms, math.sqrt(columns))
    bound = (BOUNDS * (noised > -std * NormalDist().inv_cdf(FALSE_RANGES / histograms.size))).max(axis=1)
    shares = values.clip(-bound, bound) / np.where(bound > 0, bound, 1)
    (count, total), std = curator.noised(
        means, np.array([present.sum(0), shares.sum(0)]), math.sqrt(2 * columns)
    )
    count = np.maximum(count, 1)
    return bound * (total / count).clip(-1, 1), count, bound, bound * np.minimum(std / count, 1)


def _channels(source: Source, rows: np.ndarray, examples: int, curator: Curator) -> list[Moments]:
    if source.mean is not None and source.std is not None:
        published = zip(source.mean, source.std, strict=True)
        return [Moments(count=examples, mean=mean, std=std) for mean, std in published]
    channels = source.inputs.shape[1]
    if source.kind == "image":
        return [Moments(count=examples, mean=PIXEL_MEAN, std=PIXEL_STD)] * channels
    means, variances = np.zeros((2, len(rows), channels))
    for k, row in enumerate(rows):
        signal = source.inputs[row].astype(np.float64)
        means[k], variances[k] = signal.mean(axis=1), signal.var(axis=1)
    return private_moments(means, variances, curator)


def _holds(column: "pd.Series") -> Any:
    from fairfl_flower.datasets.tables.columns import is_numeric

    return "nothing" if column.isna().all() else "numbers" if is_numeric(column) else "text"


def _columns(frame: "pd.DataFrame", rows: np.ndarray, curator: Curator, fewest: int) -> list[Column]:
    holds = {name: _holds(column) for name, column in frame.items()}
    numbers, text = ([name for name in holds if holds[name] == kind] for kind in ("numbers", "text"))
    told: dict[str, dict[str, Any]] = {name: {} for name in holds}
    if numbers:
        values = frame[numbers].iloc[rows].to_numpy(float, na_value=np.nan)
        for name, moments in zip(numbers, private_moments(values, 0, curator), strict=True):
            told[name] = {"moments": moments if moments.count >= fewest else Moments()}
    if text:
        for name, common in zip(text, _categories(frame[text].iloc[rows], curator, fewest), strict=True):
            told[name] = {"categories": common}
    # Whether a column has a gap could rest on one record, so every column is said to have.
    return [Column(name=str(name), holds=holds[name], missing=True, **told[name]) for name in holds]


def _categories(frame: "pd.DataFrame", curator: Curator, fewest: int) -> list[list[str]]:
    """Those whose noised count passes a threshold that a lone record's pass only with the charge's delta.

    In lower case, since the commonest spelling could rest on one record.
    """
    from fairfl_flower.datasets.tables.columns import levels_of

    coded = [levels_of(column) for _, column in frame.items()]
    counts = [np.bincount(codes[codes >= 0], minlength=len(levels)) for codes, levels in coded]
    noised, std = curator.noised(CATEGORIES.what, np.concatenate(counts), math.sqrt(len(coded)))
    threshold = max(
        1 - std * NormalDist().inv_cdf(curator.planned(CATEGORIES.what).delta / len(coded)), fewest
    )
    parts = np.split(noised, np.cumsum([len(each) for each in counts])[:-1])
    return [
        sorted(fold(levels[k]) for k in np.flatnonzero((part > threshold) & (true > 0)))
        for (_, levels), part, true in zip(coded, parts, counts, strict=True)
    ]
