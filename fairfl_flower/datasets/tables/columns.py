"""What a table's column holds: numbers, categories or labels."""

import re
from collections import Counter
from collections.abc import Collection, Iterable

import numpy as np
import pandas as pd
from pandas.api.types import is_bool_dtype, is_numeric_dtype

from fairfl_flower.datasets.names import columns_named, fold, in_order, places, some
from fairfl_flower.datasets.tables.numerals import numerals_in, values_of
from fairfl_flower.errors import UserError, suggestion

MISSING = ("", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null")
# What a spreadsheet shows for a failed formula: #DIV/0!, #NAME?, Err:502.
_FORMULA_ERROR = r"#[A-Z][A-Z0-9/]+[!?]|Err:[0-9]{3}"
_WHOLE_NUMBER = r"^(-?[0-9]+)\.0$"


def find_column(frame: pd.DataFrame, name: str, key: str) -> str:
    """The frame's own spelling of the column that setting `key` names."""
    if not (found := columns_named([name], frame.columns)):
        raise UserError(no_column(key, name, frame.columns))
    return found[0]


def no_column(key: str, name: str, columns: Iterable[str]) -> str:
    return f"{key}: there is no column '{name}'. {suggestion(name, map(str, columns))}"


def respelt(frame: pd.DataFrame, names: Iterable[str]) -> pd.DataFrame:
    """With patient_id for Patient Id, if that is among the names. Letter case stays as in the file."""
    found = [(column, name) for name in names for column in columns_named([name], frame.columns)]
    exact = {column for column, name in found if fold(column) == fold(name)}
    return frame.rename(columns={column: name for column, name in reversed(found) if column not in exact})


def is_numeric(column: pd.Series) -> bool:
    return is_numeric_dtype(column.dtype) and not is_bool_dtype(column.dtype)


def is_nested(column: pd.Series) -> bool:
    first = next(iter(column.dropna()), None) if column.dtype == object else None
    return isinstance(first, dict | list | bytes | np.ndarray)


def as_text(column: pd.Series) -> pd.Series:
    """Text without padding, NaN where missing. 1.0 becomes '1', as programs differ in writing codes."""
    text = _cells(column).str.replace(_WHOLE_NUMBER, r"\1", regex=True)
    return text.astype(object).where(text.notna(), np.nan)


def levels_of(column: pd.Series) -> tuple[np.ndarray, tuple[str, ...]]:
    """Indexes (-1 where missing) into the sorted values, each in its commonest spelling."""
    codes, values = pd.factorize(column)
    # As `as_text` does, but without pandas, which takes milliseconds for each column at each site.
    cells = (cell.strip() for cell in pd.Series(values).astype("string"))
    spellings = ["" if cell in MISSING else re.sub(_WHOLE_NUMBER, r"\1", cell) for cell in cells]
    if failed := [k for k, spelling in enumerate(spellings) if re.fullmatch(_FORMULA_ERROR, spelling)]:
        raise UserError(
            f"'{column.name}' has the spreadsheet error {spellings[failed[0]]} in row "
            f"{some(column.index[np.isin(codes, failed)])}. Write the value that belongs there."
        )
    counts: Counter[str] = Counter()
    for spelling, count in zip(spellings, np.bincount(codes[codes >= 0]).tolist(), strict=True):
        counts[spelling] += count
    levels = in_order(sorted(filter(None, counts), key=lambda spelling: (-counts[spelling], spelling)))
    return np.array([*places(spellings, levels), -1])[codes], levels


def labels_of(
    column: pd.Series, origin: object, can_skip: bool = False
) -> tuple[np.ndarray, tuple[str, ...]]:
    """A label column as indexes into its classes. `origin` is the file, for the message."""
    labels, classes = levels_of(column)
    if (labels < 0).any():
        remedy = (
            "Fill in those rows, or set dataset.unlabelled: skip"
            if can_skip
            else "Fill in or remove those rows"
        )
        raise UserError(
            f"{origin}: '{column.name}' has no label in row {some(column.index[labels < 0])}. {remedy}."
        )
    return labels, classes


def typed(
    frame: pd.DataFrame, text: Collection[str], origin: str, decimal_commas: bool, plain: Collection[str] = ()
) -> pd.DataFrame:
    """Every column as numbers or as text.

    `text` holds the folded names of those that must be text, and `plain` of those whose values name classes
    or groups, where $5 stays $5.
    """
    columns, texts, numerals = {}, {}, {}
    for name, column in frame.items():
        if is_nested(column) or isinstance(column.dtype, pd.CategoricalDtype):
            columns[name] = column
        elif fold(name) in text:
            columns[name] = as_text(column)
        elif is_numeric(column):
            columns[name] = column if isinstance(column.dtype, np.dtype) else column.astype(float)
        else:
            cells, codes = _distinct(column)
            texts[name] = cells, codes
            if found := numerals_in(cells.dropna(), decimal_commas, plain=fold(name) in plain):
                numerals[name] = found
    values = values_of(numerals, origin, decimal_commas)
    for name, (cells, codes) in texts.items():
        distinct = values[name].reindex(cells.index) if name in values else as_text(cells)
        columns[name] = distinct.take(codes).set_axis(frame.index)
    return pd.DataFrame({name: columns[name] for name in frame.columns})


def _distinct(column: pd.Series) -> tuple[pd.Series, np.ndarray]:
    """Each spelling once, under the first row that has it, and every row's place among them.

    Measurements repeat, so this spares most of the pattern matching.
    """
    codes, spellings = pd.factorize(column.astype("string").fillna(""))
    first_rows = np.flatnonzero(np.diff(np.maximum.accumulate(codes), prepend=-1))
    cells = _cells(pd.Series(spellings, column.index[first_rows], name=column.name))
    return cells, codes.astype(np.min_scalar_type(len(spellings)))


def _cells(column: pd.Series) -> pd.Series:
    text = column.astype("string").str.strip()
    return text.mask(text.isin(MISSING))
