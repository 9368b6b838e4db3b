"""Users' tables, as programs and spreadsheets save them: CSV, TSV, Parquet and xlsx."""

import csv
from collections import Counter
from collections.abc import Iterable
from itertools import islice
from pathlib import Path

import pandas as pd

from fairfl_flower.datasets.columns import as_text, find_column, labels_of, typed
from fairfl_flower.datasets.names import fold
from fairfl_flower.datasets.workbooks import workbook_rows
from fairfl_flower.errors import UserError

__all__ = ["as_text", "find_column", "labels_of", "read_table"]

MAX_BYTES = 256 << 20
MAX_COLUMNS = 10_000
# The header must be among this many rows.
HEAD = 50
SEPARATORS = ",;\t|"

# Row number in the file -> its cells.
Rows = dict[int, list[str]]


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
    keep = {fold(name) for name in text if name}
    try:
        if path.is_dir():
            raise UserError(f"{key}: {path} is a folder. Name a CSV, TSV, Parquet or xlsx file.")
        if path.suffix.lower() in (".parquet", ".pq"):
            frame, separator = _parquet(path), ","
        else:
            if path.stat().st_size > MAX_BYTES:
                raise UserError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Save it as Parquet.")
            rows, separator = (workbook_rows(path), ",") if _is_workbook(path) else delimited_rows(path)
            frame = _under_header(rows, path, keep | {fold(name) for name in expect if name})
    except OSError as error:
        raise UserError(f"{key}: cannot read {path}: {error.strerror or error}.") from error
    if frame.empty:
        raise UserError(f"{path} has no rows of data under a header.")
    names = [" ".join(str(name).split()) for name in frame.columns]
    _require_few_columns(len(names), path)
    counts = Counter(map(fold, names))
    if twice := [name for name in names if counts[fold(name)] > 1]:
        raise UserError(f"{path} has more than one column named '{twice[0]}'. Rename or remove one.")
    frame.columns = pd.Index(names)
    return typed(frame, keep, str(path), decimal_commas=separator != ",")


def _require_few_columns(count: int, path: Path) -> None:
    if count > MAX_COLUMNS:
        raise UserError(f"{path} has {count:,} columns, and the limit is {MAX_COLUMNS:,}.")


def _is_workbook(path: Path) -> bool:
    if path.suffix.lower() in (".xls", ".ods", ".numbers"):
        raise UserError(f"{path}: this format is not read. Save it as xlsx or CSV.")
    return path.suffix.lower() in (".xlsx", ".xlsm")


def _parquet(path: Path) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(path)
    except ValueError as error:
        raise UserError(f"{path} is damaged, or is not a Parquet file ({error}).") from error
    frame = frame.reset_index(drop=not any(frame.index.names))
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1))


def delimited_rows(path: Path) -> tuple[Rows, str]:
    """The rows of a text file, and the separator between their cells."""
    rows: Rows = {}
    line = 1
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            head = list(islice((text for text in file if text.strip()), HEAD))
            if any("\0" in text for text in head):
                raise UnicodeError
            separator = max(SEPARATORS, key=lambda each: _regularity(head, each))
            file.seek(0)
            reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
            for row in reader:
                rows[line], line = row, reader.line_num + 1
    except UnicodeError:
        raise UserError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8', or as xlsx.") from None
    except csv.Error as error:
        raise UserError(f"{path}, row {line}: {error}. Check its quotation marks.") from error
    return rows, separator


def _regularity(lines: list[str], separator: str) -> tuple[int, int]:
    """How many of the lines a separator cuts into the same number of cells, and that number."""
    widths = Counter(len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))


def _under_header(rows: Rows, path: Path, expected: set[str]) -> pd.DataFrame:
    rows = {number: row for number, row in rows.items() if "".join(row).strip()}
    if not rows:
        return pd.DataFrame()
    filled = {number: [cell for cell in row if cell.strip()] for number, row in islice(rows.items(), HEAD)}
    widest = max(map(len, filled.values()))
    # A title fills few cells. Of the other rows, the header is the first with most of the expected names.
    wide = [number for number, cells in filled.items() if len(cells) > widest / 2]
    start = max(wide, key=lambda number: len(expected & set(map(fold, filled[number]))))
    header = [name.strip() for name in rows[start]]
    while not header[-1]:
        header.pop()
    _require_few_columns(len(header), path)
    body = {number: row for number, row in rows.items() if number > start}
    for number, row in body.items():
        if len(row) < len(header) or "".join(row[len(header) :]).strip():
            raise UserError(
                f"{path}, row {number} has {len(row)} cells, but the header in row {start} names "
                f"{len(header)}. Give every row one cell for each name, and quote a cell that holds the "
                "separator."
            )
    frame = pd.DataFrame([row[: len(header)] for row in body.values()], index=list(body), dtype="str")
    used = [place for place in frame.columns if header[place] or frame[place].str.strip().any()]
    return frame[used].set_axis([header[place] or f"column {place + 1}" for place in used], axis="columns")
