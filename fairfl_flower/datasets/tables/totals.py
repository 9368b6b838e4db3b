"""A spreadsheet's closing row of totals, which is nobody's record."""

import re
from collections.abc import Iterable
from itertools import chain

import pandas as pd

from fairfl_flower.datasets.names import fold

TOTALS = "((grand )?totals?|sum|summe|gesamt|average|mean):?"


def ends_in_totals(frame: pd.DataFrame, categories: Iterable[str] = ()) -> bool:
    """By its first cell, unless that word is a category, as in a total hip replacement."""
    first = frame.iloc[:, 0]
    if len(first) < 2 or not re.fullmatch(TOTALS, word := fold(str(first.iloc[-1]))):
        return False
    return word not in map(fold, chain(categories, map(str, first.iloc[:-1])))
