"""Numbers as spreadsheets format them: decimal commas, thousands separators and currency signs."""

from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from fairfl_flower.datasets.names import NUMBER
from fairfl_flower.errors import UserError

# Digits that a number would lose: a leading zero, or more than a float holds.
CODE = r"0[0-9]+|[0-9]{16,}"
# Before a value that is known only to lie beyond it: `<5`, `> 89`.
BOUND = "(?:[<>]=?|[≤≥]) ?"
THOUSANDS_OR_FRACTION = r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}"
_CURRENCY = "[$€£¥₹₽₩₺]"
_SPACING = "[ '\u2019\u00a0\u202f\u2009]"
_OTHER = {".": ",", ",": "."}
# By decimal mark.
_UNGROUPED = {".": NUMBER, ",": r"[+-]?([0-9]+|[0-9]*,[0-9]+)([eE][+-]?[0-9]+)?"}
_GROUPED = {
    mark: rf"[+-]?[1-9][0-9]{{0,2}}(([{other}][0-9]{{3}})+|({_SPACING}[0-9]{{3}})+)([{mark}][0-9]+)?"
    for mark, other in _OTHER.items()
}


@dataclass(frozen=True)
class Numerals:
    """A column's filled cells, without their bounds and currency sign."""

    cells: pd.Series
    bounds: pd.Series | None = None
    # Whether the cells had more than digits and a decimal mark: a sign of an amount, not a list or a code.
    is_formatted: bool = False

    def with_mark(self, mark: str) -> pd.Series:
        return self.cells[self.cells.str.contains(mark, regex=False)]

    def values(self, decimal: str | None) -> pd.Series:
        """With no one decimal mark, either is. A column with bounds stays text."""
        cells = self.cells
        if decimal and (self.is_formatted or len(self.with_mark(_OTHER[decimal]))):
            cells = cells.str.replace(f"[{_OTHER[decimal]}]|{_SPACING}", "", regex=True)
        cells = cells.str.replace(",", ".")
        if self.bounds is not None:
            return (self.bounds + cells).astype(object)
        is_whole = len(cells) and cells.str.fullmatch(r"[+-]?[0-9]{1,15}").all()
        return cells.astype(float).astype(np.int64 if is_whole else float)


def numerals_in(cells: pd.Series, decimal_commas: bool, plain: bool = False) -> Numerals | None:
    """None unless every cell may be a number. With `plain`, no formatting is taken off."""
    either = "|".join(_UNGROUPED.values())
    if cells.str.fullmatch(CODE).any():
        return None
    if cells.str.fullmatch(either if decimal_commas else NUMBER).all():
        return Numerals(cells)
    if plain or not cells.str.contains("[0-9]").all():
        return None
    bounds = None
    if cells.str.match(BOUND).any():
        bounds = cells.str.extract(f"^({BOUND})", expand=False).fillna("")
        cells = cells.str.replace(f"^{BOUND}", "", regex=True)
    cells = cells.str.replace("\u2212", "-")
    signs = cells.str.extract(f"({_CURRENCY})", expand=False)
    if is_money := signs.notna().all() and signs.nunique() == 1:
        cells = cells.str.replace(f"^([+-]?){_CURRENCY}{_SPACING}?", r"\1", regex=True)
        cells = cells.str.replace(f"{_SPACING}?{_CURRENCY}$", "", regex=True)
    if cells.str.fullmatch(either).all():
        return Numerals(cells, bounds, is_formatted=bool(is_money))
    fits = (cells.str.fullmatch(f"{_UNGROUPED[mark]}|{_GROUPED[mark]}").all() for mark in ".,")
    return Numerals(cells, bounds, is_formatted=True) if any(fits) else None


def values_of(columns: Mapping[str, Numerals], origin: str, decimal_commas: bool) -> dict[str, pd.Series]:
    """1,234 and 1.234 are read only if other cells settle them.

    `decimal_commas` is false where commas separate the cells. A column whose own commas are unclear is then
    left out of the result, and so stays text.
    """
    shown = {name: _decimal_marks(column) for name, column in columns.items()}
    if not decimal_commas and not _commas_are_decimal(columns, shown):
        shown = {
            name: marks - {","} if not columns[name].is_formatted else marks for name, marks in shown.items()
        }
    in_table = set().union(*shown.values())
    values = {}
    for name, column in columns.items():
        marked = {mark: found for mark in ",." if len(found := column.with_mark(mark))}
        unclear = [mark for mark in marked if mark not in shown[name]]
        if not unclear:
            values[name] = column.values(next(iter(shown[name])) if len(shown[name]) == 1 else None)
        elif not column.cells.str.fullmatch("|".join(_UNGROUPED.values())).all():
            values[name] = column.values(_OTHER[unclear[0]])
        elif not marked[unclear[0]].str.fullmatch(THOUSANDS_OR_FRACTION).all():
            continue
        elif len(marked) == 1 and (in_table or ({"."} if not column.is_formatted else set())) == {*unclear}:
            values[name] = column.values(unclear[0])
        elif unclear == [","] and not decimal_commas and in_table == {"."}:
            values[name] = column.values(".")
        elif decimal_commas or unclear == ["."]:
            raise UserError(f"{origin}: {thousands_or_fraction(marked[unclear[0]])}")
    return values


def thousands_or_fraction(cells: pd.Series) -> str:
    return (
        f"{cells.iloc[0]} in '{cells.name}', row {cells.index[0]}, may be thousands or a fraction. Save the "
        "numbers without thousands separators, or save the table as xlsx."
    )


def _decimal_marks(column: Numerals) -> set[str]:
    """Those that some cell shows to be decimal."""
    marks = set()
    for mark in ",.":
        found = column.with_mark(mark)
        clear = found[~found.str.fullmatch(THOUSANDS_OR_FRACTION)]
        if len(clear) and clear.str.fullmatch(f"{_UNGROUPED[mark]}|{_GROUPED[mark]}").all():
            marks.add(mark)
    return marks


def _commas_are_decimal(columns: Mapping[str, Numerals], shown: Mapping[str, set[str]]) -> bool:
    """In a comma-separated file, "1,2" may list two codes. But a list rises, and has no leading zeros."""
    if any("." in marks for marks in shown.values()):
        return False
    for name, column in columns.items():
        if "," in shown[name]:
            parts = column.with_mark(",").str.extract("([0-9]+),([0-9]+)").dropna()
            is_falling = parts[0].astype(float) >= parts[1].astype(float)
            if column.is_formatted or (is_falling | (parts[0] == "0") | parts[1].str.startswith("0")).any():
                return True
    return False
