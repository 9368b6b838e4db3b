"""An xlsx workbook's one sheet, as the text that a CSV copy of it would hold."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

from fairfl_flower.datasets.names import some
from fairfl_flower.errors import UserError


def workbook_rows(path: Path) -> dict[int, list[str]]:
    """Row number -> its cells."""
    sheets: dict[str, dict[int, list[str]]] = {}
    valueless = set()
    for sheet, number, cells in _rows(path, formulas=False):
        # A formula whose result is empty text has another type.
        valueless |= {
            (sheet, cell.coordinate)
            for cell in cells
            if cell.value is None and cell.data_type == "n" and hasattr(cell, "coordinate")
        }
        if any(row := [_text(cell.value) for cell in cells]):
            sheets.setdefault(sheet, {})[number] = row
    if len(sheets) > 1:
        raise UserError(f"{path} has data on several sheets ({', '.join(sheets)}). Save the one alone.")
    if valueless:
        _refuse_formulas(path, valueless)
    rows = next(iter(sheets.values()), {})
    width = max(map(len, rows.values()), default=0)
    return {number: row + [""] * (width - len(row)) for number, row in rows.items()}


def _refuse_formulas(path: Path, valueless: set[tuple[str, str]]) -> None:
    """Programs write formulas without working them out, and such a cell would pass for an empty one."""
    if found := [
        cell.coordinate
        for sheet, _, cells in _rows(path, formulas=True)
        for cell in cells
        if cell.data_type == "f" and (sheet, cell.coordinate) in valueless
    ]:
        raise UserError(
            f"{path}: the formula in {some(found)} has no stored value. Open the file in a spreadsheet "
            "program and save it."
        )


def _rows(path: Path, formulas: bool) -> Iterator[tuple[str, int, tuple[Any, ...]]]:
    from openpyxl import load_workbook

    try:
        with closing(load_workbook(path, read_only=True, data_only=not formulas, keep_links=False)) as book:
            for sheet in book.worksheets:
                # Some programs state a wrong size, which would cut the table.
                sheet.reset_dimensions()
                for number, cells in enumerate(sheet.rows, 1):
                    yield sheet.title, number, cells
    except OSError:
        raise
    except Exception as error:
        raise UserError(f"{path} is damaged, protected, or not an xlsx workbook ({error}).") from error


def _text(value: object) -> str:
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return "" if value is None else str(value)
