"""A site's rows of a table, column by column. pandas would take longer over each than a small site trains."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairfl_flower.datasets.tables.columns import is_numeric, levels_of


class Numbers(NamedTuple):
    name: str
    # Without the missing ones.
    values: np.ndarray
    missing: bool


class Categories(NamedTuple):
    name: str
    # As `levels_of` gives them for these rows alone.
    codes: np.ndarray
    levels: tuple[str, ...]
    empty: bool


class Columns:
    """Prepared once, for all the sites that share the table."""

    def __init__(self, frame: pd.DataFrame) -> None:
        self._columns = [
            (str(name), column.to_numpy(float, na_value=np.nan) if is_numeric(column) else _Text(column))
            for name, column in frame.items()
        ]

    def cut(self, rows: np.ndarray) -> Iterator[Numbers | Categories]:
        for name, column in self._columns:
            if isinstance(column, _Text):
                yield Categories(name, *column.cut(rows))
            else:
                values = column[rows]
                values = values[~np.isnan(values)]
                yield Numbers(name, values, len(values) < len(rows))

    def filled(self, rows: np.ndarray) -> np.ndarray:
        """How many cells each of the rows has filled."""
        cells = (
            column.filled(rows) if isinstance(column, _Text) else ~np.isnan(column[rows])
            for _, column in self._columns
        )
        return sum(cells, np.zeros(len(rows), np.int64))


class _Text:
    def __init__(self, column: pd.Series) -> None:
        codes, self._levels = levels_of(column)
        self._column, self._codes = column, codes.astype(np.int32)
        self._spelt_alike = column.nunique() == len(self._levels)

    def filled(self, rows: np.ndarray) -> np.ndarray:
        return self._codes[rows] >= 0

    def cut(self, rows: np.ndarray) -> tuple[np.ndarray, tuple[str, ...], bool]:
        if not self._spelt_alike:
            # A level is named by its commonest spelling in the rows at hand.
            part = self._column.iloc[rows]
            return *levels_of(part), bool(part.isna().all())
        codes = self._codes[rows]
        held = np.bincount(codes + 1, minlength=1)[1:].nonzero()[0]
        places = np.where(codes < 0, -1, held.searchsorted(codes))
        return places, tuple(self._levels[k] for k in held.tolist()), not len(held)
