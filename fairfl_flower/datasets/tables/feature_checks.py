"""Columns that would pass for features, but hold ids, dates, or numbers in a form that is not read."""

import json
import re

import pandas as pd

from fairfl_flower.datasets.names import NUMBER, fold, some
from fairfl_flower.datasets.tables.columns import is_nested, is_numeric
from fairfl_flower.datasets.tables.numerals import BOUND, CODE, THOUSANDS_OR_FRACTION, thousands_or_fraction
from fairfl_flower.errors import UserError

_MONTH = r"([0-9]{1,2}|[^\W\d]{3,9}\.?)"
DATE = rf"([0-9]{{1,4}}\.?[-/. ]{_MONTH}[-/. ]|{_MONTH} [0-9]{{1,2}},? )[0-9]{{2,4}}([ T][0-9].*)?"
ID_NAME = r"(.*[ _.-])?(id|mrn|uid|uuid)|(patient|subject|record|case|stay|row)id|index|column 1|unnamed: 0"
# Fewer rows than this can all differ by chance.
MIN_ROWS_TO_JUDGE = 20
# Also 1,234 and 12% and $5.
_NUMBER_LIKE = f"{NUMBER}|[<>=≤≥~$€£(−+-]* ?[0-9][0-9.,'’ \u00a0\u202f]*[%$€£)-]?"  # noqa: RUF001
_NO_VALUE = "[-.*_/\u2013\u2014]+|n[./]?[admr][.]?|not (done|measured|available|recorded)|missing"
_AMOUNT = "[<>]? ?[+-]?[0-9]+([.,][0-9]+)?"
_UNIT = "[a-zµμ°/][a-zµμ°/%²³^*.0-9]{0,12}"
_TIME = "([0-9]+ days?,? )?[0-9]{1,3}:[0-9]{2}(:[0-9]{2}([.][0-9]+)?)?( ?[ap]m)?"
_OR_CODES = "If the values are codes, list the column in dataset.categorical."


def is_id(cells: pd.Series) -> bool:
    if len(cells) < MIN_ROWS_TO_JUDGE:
        return False
    named = re.fullmatch(ID_NAME, fold(str(cells.name))) is not None
    if is_numeric(cells):
        return bool((cells.diff().iloc[1:] == 1).all() or (named and (cells % 1 == 0).all()))
    return cells.nunique() > (0.2 if named else 0.9) * len(cells)


def refuse_ids(cells: pd.Series) -> None:
    if is_id(cells):
        raise UserError(
            f"'{cells.name}' looks like an id or free text, which a model cannot learn from. Name it in "
            "dataset.patient, or list it in dataset.drop (or, if it is a code, in dataset.categorical)."
        )


def has_bounds(cells: pd.Series) -> bool:
    """Whether it holds numbers, some of them such as <5. Bands alone, such as <5 and >=5, are categories."""
    bounded = cells.str.match(BOUND)
    return bool(
        bounded.any()
        and (not bounded.all() or cells.nunique() == 1)
        and cells.str.fullmatch(f"({BOUND})?({NUMBER})").all()
    )


def refuse_false_categories(cells: pd.Series) -> None:
    """`cells` are the filled ones of a column of text."""
    if cells.empty:
        return
    if cells.str.fullmatch(DATE).mean() > 0.5:
        raise UserError(
            f"'{cells.name}' holds dates, such as {cells.iloc[0]}. Turn them into a number (an age, days "
            "since admission), or list the column in dataset.drop."
        )
    if cells.str.fullmatch(NUMBER).all():
        codes = cells[cells.str.fullmatch(CODE)]
        raise UserError(
            f"'{cells.name}' holds ids or codes, such as {next(iter(codes), cells.iloc[0])}. Name it in "
            "dataset.patient, drop or categorical; if these are amounts, remove the leading zeros."
        )
    _refuse_other_forms(cells[~cells.str.lower().str.fullmatch(_NO_VALUE)])
    _refuse_strays(cells)


def placeholders_in(column: pd.Series) -> list[str]:
    """Marks such as . and ND, if the column has nothing else but numbers."""
    if is_numeric(column) or is_nested(column):
        return []
    marks = _marks_among_numbers(column.dropna().astype("string"))
    return marks if all(re.fullmatch(_NO_VALUE, mark.lower()) for mark in marks) else []


def _marks_among_numbers(cells: pd.Series) -> list[str]:
    """The words in a column of numbers, the commonest first. None in a column of categories."""
    numeral = cells.str.fullmatch(_NUMBER_LIKE)
    numbers, words = cells[numeral].drop_duplicates(), cells[~numeral].value_counts().index
    are_measured = len(numbers) > 2 * len(words) and (
        len(numbers) >= 10 or numbers.str.contains("[.,]").any()
    )
    if len(numbers) and (
        numeral.mean() > 0.5 or are_measured or words.str.lower().str.fullmatch(_NO_VALUE).all()
    ):
        return list(words)
    return []


def _refuse_other_forms(cells: pd.Series) -> None:
    lower, kinds = cells.str.lower(), cells.nunique()
    # 1st, 2A and 30s are categories, unless there are many.
    like_a_code = lower.str.fullmatch("[0-9.]+(st|nd|rd|th|[a-z][0-9]?)") & (kinds < 20)
    forms = {
        "times, such as {}. Turn them into hours or minutes, or list the column in dataset.drop": (
            lower.str.fullmatch(_TIME)
        ),
        "two numbers in a cell, such as {}. Give each a column of its own": (
            lower.str.fullmatch(f"{_AMOUNT} ?/ ?{_AMOUNT}") & (kinds > 3)
        ),
        "numbers with a unit, such as {}. Remove the unit from the cells": (
            lower.str.fullmatch(f"{_AMOUNT} ?{_UNIT}")
            & ~lower.str.fullmatch(NUMBER)
            & ~like_a_code
            & (kinds > 2)
        ),
    }
    for what, found in forms.items():
        if found.sum() > len(cells) / 2:
            raise UserError(f"'{cells.name}' holds {what.format(cells[found].iloc[0])}. {_OR_CODES}")


def _refuse_strays(cells: pd.Series) -> None:
    if marks := _marks_among_numbers(cells):
        found, share = cells[cells.isin(marks)], "mostly" if cells.isin(marks).mean() < 0.5 else "partly"
        name = (
            cells.name
            if re.fullmatch(r"\w+", str(cells.name))
            else json.dumps(cells.name, ensure_ascii=False)
        )
        listed = json.dumps([mark[:40] for mark in marks[:5]], ensure_ascii=False)
        remedy = (
            f"If such a cell has no value, add missing: {{{name}: {listed}}}; otherwise write its number."
        )
    elif cells.str.fullmatch(_NUMBER_LIKE).all() and not cells.str.match(BOUND).all():
        found, share = cells[~cells.str.fullmatch(f"({BOUND})?({NUMBER})")], "mostly"
        if len(found) and found.str.fullmatch(THOUSANDS_OR_FRACTION).all():
            raise UserError(thousands_or_fraction(found))
        found, remedy = found if len(found) else cells, "Write a plain number or leave the cell empty."
    else:
        return
    raise UserError(
        f"'{cells.name}' is {share} numbers, but has '{found.iloc[0][:40]}' in row {some(found.index)}. "
        f"{remedy} {_OR_CODES}"
    )
