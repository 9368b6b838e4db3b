"""What a table's column holds: numbers, categories or labels."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from fairfl_flower.datasets.names import NUMBER, fold, in_order, places, some
from fairfl_flower.errors import UserError, suggestion

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
_COMMA_NUMBER = r"[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?"
# Digits that a number would lose: a leading zero, or more than a float holds.
_CODE = r"0[0-9]+|[0-9]{16,}"


def find_column(frame: pd.DataFrame, name: str, key: str) -> str:
    """The frame's own spelling of the column that setting `key` names."""
    for column in frame.columns:
        if fold(str(column)) == fold(name):
            return column
    raise UserError(f"{key}: there is no column '{name}'. {suggestion(name, map(str, frame.columns))}")


def is_numeric(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def as_text(column: pd.Series) -> pd.Series:
    """Text without padding, NaN where missing. The number 1.0 becomes '1'."""
    text = column.astype("string").str.strip()
    if is_numeric(column):
        text = text.str.removesuffix(".0")
    return text.astype(object).where(text.notna() & ~text.isin(MISSING), np.nan)


def levels_of(column: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Indexes (-1 where missing) into the sorted values, each in its commonest spelling."""
    codes, values = pd.factorize(column)
    spellings = as_text(pd.Series(values))
    counts = pd.Series(np.bincount(codes[codes >= 0], minlength=len(values))).groupby(spellings).sum()
    levels = in_order(counts.sort_values(ascending=False, kind="stable").index)
    return np.array([*places(spellings.fillna(""), levels), -1])[codes], levels


def labels_of(column: pd.Series, origin: object) -> tuple[np.ndarray, tuple[str, ...]]:
    """A label column as indexes into its classes. `origin` is the file, for the message."""
    labels, classes = levels_of(column)
    if (labels < 0).any():
        raise UserError(
            f"{origin}: '{column.name}' has no label in row {some(column.index[labels < 0])}. "
            "Fill in or remove those rows."
        )
    return labels, classes


def typed(frame: pd.DataFrame, text: Collection[str], origin: str, decimal_commas: bool) -> pd.DataFrame:
    """Every column as numbers or as text. `text` holds the folded names of those that must be text."""
    columns = {}
    for name, column in frame.items():
        if column.dtype == object and isinstance(column.iloc[0], dict | list | bytes | np.ndarray):
            columns[name] = column
        elif fold(name) in text:
            columns[name] = as_text(column)
        elif is_numeric(column):
            columns[name] = column if isinstance(column.dtype, np.dtype) else column.astype(float)
        else:
            columns[name] = _numbers_if_all_are(as_text(column), origin, decimal_commas)
    return pd.DataFrame(columns)


def _numbers_if_all_are(column: pd.Series, origin: str, decimal_commas: bool) -> pd.Series:
    cells = column.dropna().astype("string")
    commas = cells.str.fullmatch(_COMMA_NUMBER) & decimal_commas
    if not (commas | cells.str.fullmatch(NUMBER)).all() or cells.str.fullmatch(_CODE).any():
        return column
    if commas.any():
        if (points := cells.str.contains(".", regex=False)).any():
            raise UserError(
                f"{origin}: '{column.name}' has both {cells[commas].iloc[0]} (row {commas.idxmax()}) and "
                f"{cells[points].iloc[0]} (row {points.idxmax()}). Use one decimal mark, and none for "
                "thousands."
            )
        cells = cells.str.replace(",", ".")
    numbers = cells.astype(object).astype(float).reindex(column.index)
    whole = len(cells) == len(column) and cells.str.fullmatch(r"[+-]?[0-9]{1,15}").all()
    return numbers.astype(np.int64) if whole else numbers
