"""Which of a file's rows names the columns, and which hold data."""

import re
from collections.abc import Collection, Sequence
from itertools import chain, islice
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from fairfl_flower.datasets.names import column_key
from fairfl_flower.datasets.tables.columns import MISSING
from fairfl_flower.datasets.tables.delimited import HEAD, NeedsKey, Rows, RowStream
from fairfl_flower.errors import UserError

MAX_COLUMNS = 10_000
# The functions here look at no more rows than this, and take the rest as a stream.
TOP = 10 * HEAD
_ROWS_A_BLOCK = 2048
_NUMERAL = re.compile(r"[<>$€£+-]* ?[.,]?[0-9][0-9., ]*[€£]?([eE][+-]?[0-9]+)?")
# What a row of units has under a column of words.
_NO_VALUE = re.compile(r"[-\u2013\u2014]*|[(\[].*[)\]]|\w+(/\w+)+|text|string|date|units?", re.IGNORECASE)


def wide_rows(rows: Rows) -> list[int]:
    """Those that may be the header. A title fills few cells."""
    filled = {number: sum(bool(cell.strip()) for cell in row) for number, row in islice(rows.items(), HEAD)}
    return [number for number, count in filled.items() if count > max(filled.values()) / 2]


def header_row(rows: Rows, expected: Collection[str]) -> int:
    """The first wide row with most of the expected names."""
    keys = set(map(column_key, expected))
    return max(wide_rows(rows), key=lambda number: len(keys & set(map(column_key, rows[number]))))


def under_header(rows: Rows, rest: RowStream, start: int, path: Path) -> pd.DataFrame:
    header = [name.strip() for name in rows[start]]
    while not header[-1]:
        header.pop()
    return _framed(_from_row(start + 1, rows, rest), header, path, f"the header in row {start}")


def under_names(
    rows: Rows, rest: RowStream, names: Sequence[str], path: Path, optional: Collection[str]
) -> pd.DataFrame:
    """For a file without a header. It may lack all the `optional` columns, as rows to predict do."""
    first = wide_rows(rows)[0]
    fewer = [name for name in names if column_key(name) not in map(column_key, optional)]
    if len(rows[first]) == len(fewer):
        names = fewer
    # Names that are there after all are no example.
    first += list(map(column_key, rows[first][: len(names)])) == list(map(column_key, names))
    return _framed(_from_row(first, rows, rest), names, path, "`header`")


def require_names(rows: Rows, start: int, expected: Collection[str], path: Path) -> None:
    """Refuses a header that has none of the expected names, and is like the rows below it."""
    cells = [cell.strip() for cell in rows[start]]
    if not expected or set(map(column_key, expected)) & set(map(column_key, cells)):
        return
    below = [row for number, row in islice(rows.items(), TOP) if number > start]
    seen = {(place, cell.strip()) for row in below for place, cell in enumerate(row)}
    alike = [_NUMERAL.fullmatch(cell) or (place, cell) in seen for place, cell in enumerate(cells) if cell]
    if sum(map(bool, alike)) > len(alike) / 2:
        raise NeedsKey(
            f"{path} seems to have no header: row {start} holds values. Name its {len(cells):,} columns in "
            f"order, as in header: [..., {next(iter(expected))}].",
            "header",
        )


def is_row_of_units(frame: pd.DataFrame) -> bool:
    """Whether the first row has no number, but words such as `kg` above numbers, and no category."""
    has_unit = False
    for _, column in frame.head(HEAD).items():
        first, *others = column.str.strip()
        others = [cell for cell in others if cell not in MISSING]
        if _NUMERAL.fullmatch(first) or first in others:
            return False
        if sum(bool(_NUMERAL.fullmatch(cell)) for cell in others) > len(others) / 2:
            has_unit |= first not in MISSING
        elif not (first in MISSING or _NO_VALUE.fullmatch(first)):
            return False
    return has_unit


def require_few_columns(count: int, path: object) -> None:
    if count > MAX_COLUMNS:
        raise UserError(f"{path} has {count:,} columns, and the limit is {MAX_COLUMNS:,}.")


def _from_row(first: int, rows: Rows, rest: RowStream) -> RowStream:
    return chain(((number, row) for number, row in rows.items() if number >= first), rest)


def _framed(body: RowStream, header: Sequence[str], path: Path, named_by: str) -> pd.DataFrame:
    require_few_columns(width := len(header), path)
    numbers, blocks = [], []
    while True:
        cells: list[str] = []
        for number, row in islice(body, _ROWS_A_BLOCK):
            if len(row) < width or "".join(row[width:]).strip():
                raise UserError(
                    f"{path}, row {number} has {len(row)} cells, but {named_by} names {width}. Give every "
                    "row one cell for each name, and quote a cell that holds the separator."
                )
            numbers.append(number)
            cells += row[:width]
        blocks.append(_in_columns(cells, width))
        if not cells:
            break
    frame = pa.concat_tables(blocks).to_pandas().set_axis(numbers)
    names = {
        place: name or f"column {place + 1}"
        for place, name in enumerate(header)
        if name or frame.iloc[:, place].str.strip().any()
    }
    return frame.iloc[:, list(names)].set_axis(list(names.values()), axis="columns")


def _in_columns(cells: list[str], width: int) -> pa.Table:
    """From cells that go row by row."""
    flat = pa.array(cells, pa.large_string())
    return pa.table({str(place): flat.take(np.arange(place, len(cells), width)) for place in range(width)})
