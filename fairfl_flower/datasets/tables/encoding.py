"""A table's columns, summarised for the server and turned into numbers."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from fairfl_flower.datasets.limits import MAX_MAGNITUDE, MIN_ROWS_TOLD
from fairfl_flower.datasets.names import columns_named, places, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.summaries import Column, Feature, Moments
from fairfl_flower.datasets.tables.columns import as_text, is_numeric, levels_of
from fairfl_flower.datasets.tables.cuts import Categories, Numbers
from fairfl_flower.datasets.tables.numerals import BOUND
from fairfl_flower.errors import UserError


def summarise(column: Numbers | Categories, fewest: int = MIN_ROWS_TOLD) -> Column:
    name = column.name
    if not len(column.values) if isinstance(column, Numbers) else column.empty:
        return Column(name=name, holds="nothing", missing=True)
    if isinstance(column, Numbers):
        moments = Moments.of(column.values) if len(column.values) >= fewest else Moments()
        return Column(name=name, holds="numbers", moments=moments, missing=column.missing)
    gaps, *counts = np.bincount(column.codes + 1, minlength=len(column.levels) + 1).tolist()
    common = tuple(level for level, count in zip(column.levels, counts, strict=True) if count >= fewest)
    return Column(name=name, holds="text", categories=common, missing=gaps > 0)


def encode(features: Sequence[Feature], frame: pd.DataFrame) -> np.ndarray:
    """Rows x inputs, before scaling. Columns are found by name, and further ones are ignored."""
    encoded = np.zeros((len(frame), sum(feature.width for feature in features)), np.float32)
    start, names = 0, tuple(frame.columns)
    with Problems() as problems:
        for feature in features:
            with problems.noting():
                found = columns_named([feature.name], names)
                if not (found or feature.flags_missing):
                    raise UserError(f"There is no column '{feature.name}', which the model was trained with.")
                column = frame[found[0]] if found else pd.Series(np.nan, frame.index)
                _fill(encoded[:, start : start + feature.width], feature, column)
            start += feature.width
    return encoded


def numbers_in(column: pd.Series) -> np.ndarray:
    """As floats, NaN where missing. <5 is 5. Raises for other text and for infinities."""
    if is_numeric(column):
        cells, values = column, column.to_numpy(float, na_value=np.nan)
        filled = ~np.isnan(values)
    else:
        cells = as_text(column)
        numerals = cells.astype("string").str.replace(f"^{BOUND}", "", regex=True)
        values = pd.to_numeric(numerals, errors="coerce").to_numpy(float, na_value=np.nan)
        filled = cells.notna().to_numpy()
    if (bad := filled & ~(np.abs(values) <= MAX_MAGNITUDE)).any():
        raise UserError(
            f"'{column.name}' should hold numbers, but has '{str(cells[bad].iloc[0])[:40]}' in row "
            f"{some(column.index[bad])}. Write a plain number, or leave the cell empty."
        )
    return values


def numbers_to_bin(column: pd.Series) -> np.ndarray:
    """<5 lies below an edge at 5, and > 89 at or above an edge at 90."""
    values = numbers_in(column)
    if is_numeric(column):
        return values
    below, above = (
        column.astype("string").str.match(f"{sign}[^=]", na=False).to_numpy(bool) for sign in "<>"
    )
    values = np.where(below, np.nextafter(values, -np.inf), values)
    return np.where(above & (values % 1 == 0), values + 1, values)


def _fill(block: np.ndarray, feature: Feature, column: pd.Series) -> None:
    if feature.categories is None:
        values = numbers_in(column)
        missing = np.isnan(values)
        block[:, 0] = np.where(missing, feature.mean, values)
    else:
        codes, levels = levels_of(column)
        missing = codes < 0
        agreed = np.array([*places(levels, feature.categories), -1])[codes]
        block[agreed >= 0, agreed[agreed >= 0]] = 1
    if feature.flags_missing:
        block[:, -1] = missing
