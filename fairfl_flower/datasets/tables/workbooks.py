"""One sheet of an xlsx workbook, as the text that a CSV copy of it would hold."""

from bisect import bisect_left, bisect_right
from collections.abc import Collection, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple
from xml.etree.ElementTree import iterparse

from fairfl_flower.datasets.names import column_key, places, some
from fairfl_flower.datasets.tables.delimited import HEAD, NeedsKey, Rows, require_small
from fairfl_flower.datasets.tables.headers import wide_rows
from fairfl_flower.errors import UserError, suggestion


class Merged(NamedTuple):
    """A range of merged cells, counted from 1. Only its first cell holds the value."""

    left: int
    top: int
    right: int
    bottom: int


@dataclass(frozen=True)
class Sheet:
    title: str
    rows: Rows
    merged: list[Merged]

    def fill_merged(self, header: int) -> int:
        """Copies each value over its range. Returns the header's last row, as merged names may take two."""
        numbers, last = list(self.rows), header
        for left, top, right, bottom in self.merged:
            if top < header or not any(value := self.rows.get(top, [])[left - 1 : left]):
                continue
            covered = numbers[bisect_left(numbers, top) : bisect_right(numbers, bottom)]
            if top == header:
                last, right = max(last, covered[-1]), left
            for row in map(self.rows.__getitem__, covered):
                row[left - 1 : right] = value * len(row[left - 1 : right])
        for place, name in enumerate(self.rows.get(header, [])):
            self.rows[last][place] = self.rows[last][place] or name
        return last


def read_sheet(path: Path, title: str | None, expected: Collection[str]) -> Sheet:
    """The named sheet, or else the one with data, or else the one whose header has most expected names."""
    require_small(path, path.stat().st_size)
    with _opened(path, formulas=False) as book:
        sheet = _named(book, title, path) if title else _with_data(book, expected, path)
        valueless: set[str] = set()
        rows = dict(_filled_rows(sheet, valueless))
        merged = list(_merged_ranges(sheet))
    if valueless:
        _refuse_formulas(path, sheet.title, valueless)
    width = max(map(len, rows.values()), default=0)
    return Sheet(sheet.title, {n: row + [""] * (width - len(row)) for n, row in rows.items()}, merged)


def _named(book: Any, title: str, path: Path) -> Any:
    titles = [sheet.title for sheet in book.worksheets]
    if (place := places([title], titles)[0]) < 0:
        raise UserError(f"{path} has no sheet '{title}'. {suggestion(title, titles)}")
    return book.worksheets[place]


def _with_data(book: Any, expected: Collection[str], path: Path) -> Any:
    heads, keys = _heads(book), set(map(column_key, expected))
    if len(heads) < 2:
        return next(iter(heads), book.worksheets[0])
    found = {
        sheet: len(keys & set(map(column_key, rows[wide_rows(rows)[0]]))) for sheet, rows in heads.items()
    }
    best = [sheet for sheet, count in found.items() if count > max(found.values()) / 2]
    if len(best) != 1:
        titles = [sheet.title for sheet in best or heads]
        raise NeedsKey(
            f"{path} has data on several sheets ({', '.join(titles)}). Name one, as in sheet: {titles[0]}.",
            "sheet",
            titles,
        )
    return best[0]


def _heads(book: Any) -> dict[Any, Rows]:
    """The first rows of each sheet with data. Hidden ones count only if there is no other."""
    heads = {sheet: dict(islice(_filled_rows(sheet, set()), HEAD)) for sheet in book.worksheets}
    heads = {sheet: rows for sheet, rows in heads.items() if rows}
    return {sheet: rows for sheet, rows in heads.items() if sheet.sheet_state == "visible"} or heads


def _filled_rows(sheet: Any, valueless: set[str]) -> Iterator[tuple[int, list[str]]]:
    for number, cells in enumerate(sheet.rows, 1):
        # A formula whose result is empty text has another type.
        valueless |= {
            cell.coordinate
            for cell in cells
            if cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")
        }
        if "".join(row := [_text(cell.value) for cell in cells]).strip():
            yield number, row


def _merged_ranges(sheet: Any) -> Iterator[Merged]:
    """openpyxl lists these only when it holds every cell in memory, at many times the cost."""
    from openpyxl.utils import range_boundaries

    with sheet._get_source() as xml:
        for _, element in iterparse(xml):
            if element.tag.endswith("}mergeCell") and all(edges := range_boundaries(element.get("ref"))):
                yield Merged(*edges)
            element.clear()


def _refuse_formulas(path: Path, title: str, valueless: set[str]) -> None:
    """Programs write formulas without working them out, and such a cell would pass for an empty one."""
    with _opened(path, formulas=True) as book:
        formulas = (cell.coordinate for cells in book[title].rows for cell in cells if cell.data_type == "f")
        if found := [place for place in formulas if place in valueless]:
            raise UserError(
                f"{path}: the formula in {some(found)} has no stored value. Open the file in a spreadsheet "
                "program and save it."
            )


@contextmanager
def _opened(path: Path, formulas: bool) -> Iterator[Any]:
    from openpyxl import load_workbook

    try:
        with closing(load_workbook(path, read_only=True, data_only=not formulas, keep_links=False)) as book:
            for sheet in book.worksheets:
                # Some programs state a wrong size, which would cut the table.
                sheet.reset_dimensions()
            yield book
    except (OSError, UserError):
        raise
    except Exception as error:
        raise UserError(f"{path} is damaged, protected, or not an xlsx workbook ({error}).") from error


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
