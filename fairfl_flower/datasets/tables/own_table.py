"""A user's table, corrected by the keys `rename`, `missing`, `recode`, `multiply` and `unlabelled`."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.reading import EVERY_COLUMN, Reading
from fairfl_flower.config.targets import LABEL
from fairfl_flower.datasets.names import NUMBER, column_key, columns_named, fold
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.tables.columns import as_text, is_nested, is_numeric, no_column, respelt, typed
from fairfl_flower.datasets.tables.encoding import numbers_in
from fairfl_flower.datasets.tables.files import Cells, read_cells, with_names
from fairfl_flower.datasets.tables.numerals import BOUND, CODE, THOUSANDS_OR_FRACTION
from fairfl_flower.errors import UserError

Value = TypeVar("Value")


class Table(NamedTuple):
    frame: pd.DataFrame
    notes: tuple[str, ...]


def read_own_table(
    path: Path, settings: DatasetSettings, key: str = "dataset.path", text: Iterable[str | None] = ()
) -> Table:
    """The labelled rows, typed as by `read_table`."""
    names = [settings.label, settings.patient, settings.site, settings.file]
    # One of several sites may lack some findings.
    names += [] if settings.sites else settings.findings
    cells = read_cells(path, key, settings, as_in_file(filter(None, names), settings))
    return labelled(cells, settings, path, text)


def labelled(
    cells: Cells, settings: DatasetSettings, origin: object, text: Iterable[str | None] = ()
) -> Table:
    frame, notes = corrected(cells, settings, origin, text)
    absent = [
        each for each in absent_columns(settings, frame.columns) if each[0] not in ("features", "categorical")
    ]
    # One set of keys serves sites whose files differ.
    if absent and not settings.sites:
        raise UserError("\n".join(no_column(f"dataset.{key}", name, frame.columns) for key, name in absent))
    notes += tuple(
        f"There is no column '{name}' for dataset.{key}." for key, name in absent if key != "rename"
    )
    label = columns_named([settings.label or "label"], frame.columns)
    skips = settings.unlabelled == "skip" and settings.predicts == LABEL
    if skips and label and (lacking := as_text(frame[label[0]]).isna()).any():
        if lacking.all():
            raise UserError(f"{origin}: '{label[0]}' is empty in every row. Check dataset.label.")
        frame, notes = frame[~lacking], (*notes, f"Rows without a label are left out: {lacking.sum():,}.")
    return Table(frame, notes)


def corrected(
    cells: Cells, settings: DatasetSettings, origin: object, text: Iterable[str | None] = ()
) -> Table:
    """Keys that name a column which is not there are passed over."""
    ids = list(filter(None, (settings.patient, settings.site, settings.file)))
    kept = [*ids, *settings.categorical, *filter(None, text)]
    frame = respelt(_renamed(cells.frame, settings.rename, origin), [*settings.named_columns, *kept])
    marks, recode = _by_column(settings.marks, frame), _by_column(settings.recode, frame)
    for name in frame.columns:
        general = [] if fold(name) in map(fold, ids) else settings.marks.get(EVERY_COLUMN, [])
        if changes := recode.get(name, {}) | dict.fromkeys([*general, *marks.get(name, [])], ""):
            frame[name] = _replaced(frame[name], changes)
    attributes = settings.group_columns + settings.audit_columns
    levels = [settings.label, *settings.findings, *(name for name, edges in attributes if not edges)]
    plain = {fold(name) for name in levels if name}
    frame = typed(frame, set(map(fold, kept)), str(origin), cells.decimal_commas, plain)
    with Problems() as problems:
        for name, factor in _by_column(settings.multiply, frame).items():
            with problems.noting(f"{origin}: dataset.multiply: "):
                frame[name] = _multiplied(frame[name], factor)
    return Table(frame, cells.notes)


def with_users_keys(published: DatasetSettings, settings: Reading) -> DatasetSettings:
    """A named reader's own keys, with those that the user adds."""
    return published.model_copy(update=dict(settings.over(published)))


def as_in_file(names: Iterable[str], reading: Reading) -> list[str]:
    """The names, and what a file may call them before `rename`."""
    keys = {column_key(name): name for name in names}
    return [*keys.values(), *(theirs for theirs, ours in reading.rename.items() if column_key(ours) in keys)]


def absent_columns(reading: Reading, columns: Collection[str]) -> Iterator[tuple[str, str]]:
    """Each key with a name that it gives in vain. `columns` are those after renaming."""
    for theirs, ours in reading.rename.items():
        if not columns_named([ours], columns):
            yield "rename", theirs
    named = {key: getattr(reading, key, ()) for key in ("recode", "multiply", "features", "categorical")}
    for key, names in ({"missing": [name for name in reading.marks if name != EVERY_COLUMN]} | named).items():
        yield from ((key, name) for name in names if not columns_named([name], columns))


def _by_column(by_name: Mapping[str, Value], frame: pd.DataFrame) -> dict[str, Value]:
    return {column: each for name, each in by_name.items() for column in columns_named([name], frame.columns)}


def _renamed(frame: pd.DataFrame, rename: Mapping[str, str], origin: object) -> pd.DataFrame:
    ours = _by_column(rename, frame)
    names = [ours.get(name, name) for name in frame.columns]
    return with_names(frame, names, f"{origin}, after dataset.rename," if ours else origin)


def _replaced(column: pd.Series, changes: Mapping[str, str]) -> pd.Series:
    """All at once, so that two values may swap."""
    if is_nested(column):
        return column
    codes, values = pd.factorize(column, use_na_sentinel=False)
    texts = pd.Series(values).astype("string").fillna("")
    by_key = dict(zip(_value_keys(pd.Series(list(changes), dtype="string")), changes.values(), strict=True))
    new = _value_keys(texts).map(by_key)
    if new.isna().all():
        return column
    replaced = pd.Series(texts.mask(new.notna(), new).to_numpy()[codes], column.index, name=column.name)
    return as_text(replaced).astype("category") if isinstance(column.dtype, pd.CategoricalDtype) else replaced


def _value_keys(texts: pd.Series) -> pd.Series:
    """Alike for Yes and yes, and for -1, -1.0 and -1,0. 007 and 1,000 are only themselves."""
    texts = texts.str.strip()
    numerals = texts.where(texts.str.fullmatch(THOUSANDS_OR_FRACTION), texts.str.replace(",", "."))
    is_number = numerals.str.fullmatch(NUMBER) & ~texts.str.fullmatch(CODE)
    keys = texts.astype(object)
    keys[is_number] = numerals[is_number].astype(float)
    keys[~is_number] = texts[~is_number].map(fold)
    return keys


def _multiplied(column: pd.Series, factor: float) -> pd.Series:
    values = pd.Series(numbers_in(column) * factor, column.index, name=column.name)
    if is_numeric(column):
        return values
    bounds = column.astype("string").str.extract(f"^({BOUND})", expand=False).fillna("")
    if factor < 0:
        bounds = bounds.str.translate(str.maketrans("<>≤≥", "><≥≤"))
    return (bounds + values.astype("string")).astype(object).where(values.notna(), np.nan)
