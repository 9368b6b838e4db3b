"""Tables, as programs and spreadsheets save them: CSV, TSV, Parquet and xlsx."""

from collections import Counter
from collections.abc import Collection, Iterable
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from fairfl_flower.config.reading import Reading
from fairfl_flower.datasets.names import fold
from fairfl_flower.datasets.tables import headers
from fairfl_flower.datasets.tables.columns import as_text, find_column, labels_of, respelt, typed
from fairfl_flower.datasets.tables.delimited import MAX_BYTES, Rows, RowStream, delimited_rows
from fairfl_flower.datasets.tables.workbooks import Sheet, read_sheet
from fairfl_flower.errors import UserError

__all__ = ["MAX_BYTES", "as_text", "find_column", "labels_of", "read_table"]

PARQUET, WORKBOOK = (".parquet", ".pq"), (".xlsx", ".xlsm")


class Cells(NamedTuple):
    """A table whose columns are not yet typed, indexed by each row's number in the file."""

    frame: pd.DataFrame
    # False where commas separate the cells, or where the file has types of its own.
    decimal_commas: bool = False
    notes: tuple[str, ...] = ()


def read_table(
    path: Path,
    *,
    key: str = "dataset.path",
    text: Iterable[str | None] = (),
    expect: Iterable[str | None] = (),
) -> pd.DataFrame:
    """The table, indexed by each row's number in the file, so that a message can name a row.

    A column of numbers is numeric, and any other is text without padding; NaN is missing in both.
    The columns named in `text` (ids, file names) stay text if present. They, and those in `expect`,
    tell the header from a title above it. `key` is the setting to blame.
    """
    kept = list(filter(None, text))
    expected = [*filter(None, expect), *kept]
    frame, decimal_commas, _ = read_cells(path, key, Reading(), expected)
    return typed(respelt(frame, expected), set(map(fold, kept)), str(path), decimal_commas)


def read_cells(
    path: Path, key: str, reading: Reading, expected: Collection[str], optional: Collection[str] = ()
) -> Cells:
    """`expected` names find the sheet and the header. `optional` ones of `reading.header` may be absent."""
    try:
        if path.is_dir():
            raise UserError(f"{key}: {path} is a folder. Name a CSV, TSV, Parquet or xlsx file.")
        if path.suffix.lower() in (".xls", ".ods", ".numbers"):
            raise UserError(f"{path}: this format is not read. Save it as xlsx or CSV.")
        if path.suffix.lower() in (".zip", ".7z", ".rar", ".tar", ".tgz"):
            raise UserError(f"{path} is an archive. Unpack it, and name the table in it.")
        is_parquet = path.suffix.lower() in PARQUET
        cells = Cells(_parquet(path)) if is_parquet else _from_rows(path, reading, expected, optional)
    except OSError as error:
        raise UserError(f"{key}: cannot read {path}: {error.strerror or error}.") from error
    if cells.frame.empty:
        raise UserError(f"{path} has no rows of data under a header.")
    names = [" ".join(str(name).split()) for name in cells.frame.columns]
    headers.require_few_columns(len(names), path)
    return cells._replace(frame=with_names(cells.frame, names, path))


def with_names(frame: pd.DataFrame, names: list[str], origin: object) -> pd.DataFrame:
    counts = Counter(map(fold, names))
    if twice := [name for name in names if counts[fold(name)] > 1]:
        raise UserError(f"{origin} has more than one column named '{twice[0]}'. Rename or remove one.")
    return frame.set_axis(names, axis="columns")


def _from_rows(path: Path, reading: Reading, expected: Collection[str], optional: Collection[str]) -> Cells:
    if path.suffix.lower() in WORKBOOK:
        sheet, separator = read_sheet(path, reading.sheet, expected), ","
        frame = _framed(sheet.rows, iter(()), sheet, path, reading, expected, optional)
    else:
        with delimited_rows(path, reading.encoding, reading.separator) as (rows, separator):
            frame = _framed(dict(islice(rows, headers.TOP)), rows, None, path, reading, expected, optional)
    if len(frame) > 1 and headers.is_row_of_units(frame):
        note = f"Row {frame.index[0]} is taken for the columns' units, and is left out."
        return Cells(frame.iloc[1:], separator != ",", (note,))
    return Cells(frame, separator != ",")


def _framed(
    top: Rows,
    rest: RowStream,
    sheet: Sheet | None,
    path: Path,
    reading: Reading,
    expected: Collection[str],
    optional: Collection[str],
) -> pd.DataFrame:
    if not top:
        return pd.DataFrame()
    if reading.header:
        if sheet:
            sheet.fill_merged(header=0)
        return headers.under_names(top, rest, reading.header, path, optional)
    start = headers.header_row(top, expected)
    headers.require_names(top, start, expected, path)
    return headers.under_header(top, rest, sheet.fill_merged(start) if sheet else start, path)


def _parquet(path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(path)
    except ValueError as error:
        raise UserError(f"{path} is damaged, or is not a Parquet file ({error}).") from error
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))
