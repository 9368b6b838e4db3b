"""What a table's column holds: numbers, categories or labels."""

from collections.abc import Collection

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from fairfl_flower.datasets.names import NUMBER, fold, in_order, places, some
from fairfl_flower.errors import UserError, suggestion

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
_COMMA_NUMBER = r"[+-]?[0-9]*,[0-9]+([eE][+-]?[0-9]+)?"
_THOUSANDS = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
# Digits that a number would lose: a leading zero, or more than a float holds.
CODE = r"0[0-9]+|[0-9]{16,}"
# What a spreadsheet shows for a failed formula: #DIV/0!, #NAME?, Err:502.
_FORMULA_ERROR = r"#[A-Z][A-Z0-9/]+[!?]|Err:[0-9]{3}"


def find_column(frame: pd.DataFrame, name: str, key: str) -> str:
    """The frame's own spelling of the column that setting `key` names."""
    for column in frame.columns:
        if fold(str(column)) == fold(name):
            return column
    raise UserError(f"{key}: there is no column '{name}'. {suggestion(name, map(str, frame.columns))}")


def is_numeric(column: pd.Series) -> bool:
    return is_numeric_dtype(column) and not is_bool_dtype(column)


def is_nested(column: pd.Series) -> bool:
    first = next(iter(column.dropna()), None) if column.dtype == object else None
    return isinstance(first, dict | list | bytes | np.ndarray)


def as_text(column: pd.Series) -> pd.Series:
    """Text without padding, NaN where missing. 1.0 becomes '1', as programs differ in writing codes."""
    text = _cells(column).str.replace(r"^(-?[0-9]+)\.0$", r"\1", regex=True)
    return text.astype(object).where(text.notna(), np.nan)


def levels_of(column: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Indexes (-1 where missing) into the sorted values, each in its commonest spelling."""
    codes, values = pd.factorize(column)
    spellings = as_text(pd.Series(values))
    failed = np.flatnonzero(spellings.astype("string").str.fullmatch(_FORMULA_ERROR, na=False))
    if len(failed):
        raise UserError(
            f"'{column.name}' has the spreadsheet error {spellings[failed[0]]} in row "
            f"{some(column.index[np.isin(codes, failed)])}. Write the value that belongs there."
        )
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
    columns, numerals = {}, {}
    pattern = f"{NUMBER}|{_COMMA_NUMBER}" if decimal_commas else NUMBER
    for name, column in frame.items():
        if is_nested(column) or isinstance(column.dtype, pd.CategoricalDtype):
            columns[name] = column
        elif fold(name) in text:
            columns[name] = as_text(column)
        elif is_numeric(column):
            columns[name] = column if isinstance(column.dtype, np.dtype) else column.astype(float)
        else:
            cells = _cells(column)
            present = cells.dropna()
            if present.str.fullmatch(pattern).all() and not present.str.fullmatch(CODE).any():
                numerals[name] = cells
            else:
                columns[name] = as_text(cells)
    if decimal_commas:
        _refuse_thousands(numerals, origin)
    columns |= {name: _numbers(cells) for name, cells in numerals.items()}
    return pd.DataFrame({name: columns[name] for name in frame.columns})


def _cells(column: pd.Series) -> pd.Series:
    text = column.astype("string").str.strip()
    return text.mask(text.isin(MISSING))


def _numbers(cells: pd.Series) -> pd.Series:
    numbers = cells.str.replace(",", ".").fillna("nan").astype(float)
    whole = cells.str.fullmatch(r"[+-]?[0-9]{1,15}", na=False).all()
    return numbers.astype(np.int64) if whole else numbers


def _refuse_thousands(numerals: dict[str, pd.Series], origin: str) -> None:
    """Where either mark may be the decimal one, 1,234 and 1.234 are read only if other cells settle it."""
    marked = {
        (name, mark): found
        for name, cells in numerals.items()
        for mark in ",."
        if len(found := cells[cells.str.contains(mark, regex=False, na=False)])
    }
    unclear = {key: found for key, found in marked.items() if found.str.fullmatch(_THOUSANDS).all()}
    decimal = {mark for name, mark in marked if (name, mark) not in unclear}
    for (name, mark), found in unclear.items():
        if (name, "." if mark == "," else ",") in marked or (decimal or {"."}) != {mark}:
            raise UserError(
                f"{origin}: {found.iloc[0]} in '{name}', row {found.index[0]}, may be thousands or a "
                "fraction. Save the numbers without thousands separators, or save the table as xlsx."
            )
