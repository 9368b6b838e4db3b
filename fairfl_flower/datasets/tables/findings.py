"""`dataset.findings`: a column for each finding, or one column of names joined by |."""

import re
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.targets import LABEL
from fairfl_flower.datasets.limits import MAX_FINDINGS
from fairfl_flower.datasets.names import NUMBER, columns_named, fold, in_order, places, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.tables.columns import find_column, labels_of, levels_of, no_column
from fairfl_flower.datasets.targets import Targets
from fairfl_flower.errors import UserError
from fairfl_flower.tasks.finding_names import SEPARATOR, UNKNOWN, means_healthy

ENTRIES = {
    **dict.fromkeys(("1", "yes", "y", "true", "present", "positive"), 1),
    **dict.fromkeys(("0", "no", "n", "false", "absent", "negative"), 0),
    **dict.fromkeys(("-1", "\N{MINUS SIGN}1", "uncertain", "unknown"), UNKNOWN),
}


class _Read(NamedTuple):
    names: tuple[str, ...]
    entries: np.ndarray


def targets_in(frame: pd.DataFrame, settings: DatasetSettings, origin: object) -> Targets:
    """Of a table that lists images or records: its findings, or else its label."""
    if settings.findings:
        return findings_in(frame, settings, origin)
    label = frame[find_column(frame, settings.label or "label", "dataset.label")]
    return Targets(LABEL, *labels_of(label, origin, can_skip=True))


def findings_in(frame: pd.DataFrame, settings: DatasetSettings, origin: object) -> Targets:
    """With `dataset.sites`, a site may lack some of the columns."""
    columns = list(dict.fromkeys(columns_named(settings.findings, frame.columns)))
    absent = [name for name in settings.findings if not columns_named([name], frame.columns)]
    if absent and not (settings.sites and columns):
        raise UserError("\n".join(no_column("dataset.findings", name, frame.columns) for name in absent))
    if are_named := len(settings.findings) == 1 and _holds_names(frame[columns[0]]):
        names, entries = _from_names(frame[columns[0]], settings, origin)
    else:
        names, entries = _from_columns(frame[columns], origin)
    if len(names) > MAX_FINDINGS:
        raise UserError(
            f"{origin}: dataset.findings gives {len(names):,} findings, and the limit is {MAX_FINDINGS}. "
            f"Name columns of 1 and 0, or one of names joined by {SEPARATOR}, and not one of free text."
        )
    notes = [f"There is no column '{name}', so that finding is not labelled here." for name in absent]
    return Targets.of_findings(names, entries, (*notes, *_remarks(entries)), are_named=are_named)


def _holds_names(column: pd.Series) -> bool:
    levels = [fold(level) for level in levels_of(column)[1]]
    is_entry = [level in ENTRIES or bool(re.fullmatch(NUMBER, level)) for level in levels]
    return any(SEPARATOR in level for level in levels) or sum(is_entry) < len(levels) / 2


def _from_columns(frame: pd.DataFrame, origin: object) -> _Read:
    entries = []
    with Problems() as problems:
        for name, column in frame.items():
            codes, levels = levels_of(column)
            if strange := [k for k, level in enumerate(levels) if fold(level) not in ENTRIES]:
                problems.append(
                    f"{origin}: '{name}' has {some(levels[k] for k in strange)} in row "
                    f"{some(column.index[np.isin(codes, strange)])}. A finding is 1, 0, or blank or -1 if it "
                    "is not known. Translate other values with dataset.recode."
                )
            entries.append(np.array([*(ENTRIES.get(fold(level), 0) for level in levels), UNKNOWN])[codes])
    return _Read(tuple(map(str, frame.columns)), np.column_stack(entries))


def _from_names(column: pd.Series, settings: DatasetSettings, origin: object) -> _Read:
    """A row that lists any name, or 'No Finding', is free of the others. A blank row is not known."""
    codes, cells = levels_of(column)
    recode = {
        fold(theirs): ours
        for name, changes in settings.recode.items()
        if columns_named([name], [str(column.name)])
        for theirs, ours in changes.items()
    }

    def listed(cell: str) -> list[str]:
        parts = [part.strip() for part in cell.split(SEPARATOR)]
        # A cell of one name has been recoded with all the table's other cells.
        if len(parts) > 1:
            if answers := [p for p in parts if ENTRIES.get(fold(p), 1) != 1 and fold(p) not in recode]:
                raise UserError(
                    f"{origin}: '{column.name}' has '{cell}', but '{answers[0]}' by itself means absent or "
                    "not known. If it is a finding, name it with dataset.recode. Otherwise give each finding "
                    "a column."
                )
            parts = [recode.get(fold(part), part) for part in parts]
        return [part for part in parts if part and ENTRIES.get(fold(part)) != 0 and not means_healthy(part)]

    unknown = [ENTRIES.get(fold(cell)) == UNKNOWN for cell in cells]
    lists = [[] if is_unknown else listed(cell) for cell, is_unknown in zip(cells, unknown, strict=True)]
    names = in_order(name for each in lists for name in each)
    if not names:
        raise UserError(f"{origin}: '{column.name}' names no finding in any row. Check dataset.findings.")
    for name in names:
        if _is_list(name, names):
            raise UserError(f"{origin}: '{column.name}' has '{name}'. Join findings with {SEPARATOR}.")
    if len(names) > MAX_FINDINGS:
        return _Read(names, np.empty(0))
    table = np.zeros((len(cells) + 1, len(names)), np.int8)
    for row, each in zip(table, lists, strict=False):
        row[places(each, names)] = 1
    table[[*unknown, True]] = UNKNOWN
    return _Read(names, table[codes])


def _is_list(name: str, names: tuple[str, ...]) -> bool:
    """Written as in Python or JSON, or joined by another mark. A comma or a slash may be part of a name."""
    parts = re.split("[,/+]", name)
    return name.startswith("[") or ";" in name or (len(parts) > 1 and -1 not in places(parts, names))


def _remarks(entries: np.ndarray) -> Iterator[str]:
    if unknown := (entries == UNKNOWN).sum():
        yield (
            f"{unknown:,} of {entries.size:,} entries for findings are blank or uncertain, and enter no loss "
            "or count. If they mean absent or present, say so with dataset.recode."
        )
