"""Which of a file's rows names the columns, and which hold data."""

import re
from collections.abc import Collection, Sequence
from itertools import islice
from pathlib import Path

import pandas as pd

from fairfl_flower.datasets.names import column_key
from fairfl_flower.datasets.tables.columns import MISSING
from fairfl_flower.datasets.tables.delimited import HEAD, NeedsKey, Rows
from fairfl_flower.errors import UserError

MAX_COLUMNS = 10_000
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


def under_header(rows: Rows, start: int, path: Path) -> pd.DataFrame:
    header = [name.strip() for name in rows[start]]
    while not header[-1]:
        header.pop()
    body = {number: row for number, row in rows.items() if number > start}
    return _framed(body, header, path, f"the header in row {start}")


def under_names(rows: Rows, names: Sequence[str], path: Path, optional: Collection[str]) -> pd.DataFrame:
    """For a file without a header. It may lack all the `optional` columns, as rows to predict do."""
    first = wide_rows(rows)[0]
    fewer = [name for name in names if column_key(name) not in map(column_key, optional)]
    if len(rows[first]) == len(fewer):
        names = fewer
    # Names that are there after all are no example.
    first += list(map(column_key, rows[first][: len(names)])) == list(map(column_key, names))
    return _framed({number: row for number, row in rows.items() if number >= first}, names, path, "`header`")


def require_names(rows: Rows, start: int, expected: Collection[str], path: Path) -> None:
    """Refuses a header that has none of the expected names, and is like the rows below it."""
    cells = [cell.strip() for cell in rows[start]]
    if not expected or set(map(column_key, expected)) & set(map(column_key, cells)):
        return
    below = [row for number, row in islice(rows.items(), 10 * HEAD) if number > start]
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


def _framed(body: Rows, header: Sequence[str], path: Path, named_by: str) -> pd.DataFrame:
    require_few_columns(len(header), path)
    for number, row in body.items():
        if len(row) < len(header) or "".join(row[len(header) :]).strip():
            raise UserError(
                f"{path}, row {number} has {len(row)} cells, but {named_by} names {len(header)}. Give every "
                "row one cell for each name, and quote a cell that holds the separator."
            )
    frame = pd.DataFrame([row[: len(header)] for row in body.values()], index=list(body), dtype="str")
    used = [place for place in frame.columns if header[place] or frame[place].str.strip().any()]
    return frame[used].set_axis([header[place] or f"column {place + 1}" for place in used], axis="columns")
