"""`csv`: a table with one row an example. Every column without another role is a feature."""

import re
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.columns import (
    CODE,
    as_text,
    find_column,
    is_nested,
    is_numeric,
    labels_of,
    levels_of,
)
from fairfl_flower.datasets.encoding import encode, numbers_in
from fairfl_flower.datasets.limits import MAX_CATEGORIES, MAX_CLASSES
from fairfl_flower.datasets.names import NUMBER, fold, places, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.roles import check_roles
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.tables import read_table
from fairfl_flower.errors import UserError

_MONTH = r"([0-9]{1,2}|[^\W\d]{3,9}\.?)"
DATE = rf"([0-9]{{1,4}}\.?[-/. ]{_MONTH}[-/. ]|{_MONTH} [0-9]{{1,2}},? )[0-9]{{2,4}}([ T][0-9].*)?"
ID_NAME = r"(.*[ _.-])?(id|mrn|uid|uuid)|(patient|subject|record|case|stay|row)id|index|column 1|unnamed: 0"
# Fewer rows than this can all differ by chance.
MIN_ROWS_TO_JUDGE = 20


def read(settings: DatasetSettings) -> Source:
    if settings.path is None:
        raise UserError("dataset.path is not set. Name the table's file.")
    text = [settings.patient, settings.site, *settings.categorical]
    frame = read_table(settings.path, text=text, expect=[settings.label])
    return source_of(frame, settings, settings.path)


def read_new(settings: DatasetSettings, schema: Schema, path: Path) -> tuple[list[str], pd.DataFrame]:
    """Rows to predict. Their ids come from an id or patient column, or are their numbers in the file."""
    categorical = [feature.name for feature in schema.features if feature.categories]
    text, expect = ["id", settings.patient, *categorical], [feature.name for feature in schema.features]
    frame = read_table(path, key="INPUT", text=text, expect=expect)
    return new_rows(frame, schema, path, ids=["id", settings.patient])


def new_rows(
    frame: pd.DataFrame, schema: Schema, origin: object, ids: Iterable[str | None] = ()
) -> tuple[list[str], pd.DataFrame]:
    with Problems() as problems, problems.noting(f"{origin}: "):
        encode(schema.features, frame)
    found = [place for place in places(filter(None, ids), list(frame.columns)) if place >= 0]
    named = as_text(frame.iloc[:, found[0]]).fillna("") if found else frame.index
    return [str(name) for name in named], frame


def source_of(frame: pd.DataFrame, settings: DatasetSettings, origin: object) -> Source:
    """The table as a source, or one error with all that is wrong in it."""
    with Problems() as problems:
        with problems.noting():
            labels, classes = _labels(frame, settings.label, origin)
        with problems.noting():
            check_roles(frame, settings)
        inputs = features_of(frame, settings, origin)
    return Source(inputs, labels, classes, details=frame, notes=_leaks(inputs, labels))


def features_of(frame: pd.DataFrame, settings: DatasetSettings, origin: object) -> pd.DataFrame:
    roles = (settings.label, settings.patient, settings.site, settings.split)
    left_out = {fold(name) for name in (*roles, *settings.drop) if name}
    codes = set(map(fold, settings.categorical))
    features = {}
    with Problems() as problems:
        for key in ("drop", "categorical"):
            for name in getattr(settings, key):
                # One list serves sites whose files differ in their further columns.
                if key != "drop" or not settings.sites:
                    with problems.noting():
                        find_column(frame, name, f"dataset.{key}")
        for name, column in frame.items():
            if fold(name) not in left_out:
                with problems.noting(f"{origin}: "):
                    features[name] = _feature(column, declared=fold(name) in codes)
        if not features and not problems:
            problems.append(f"{origin} has no column left to learn from. Shorten dataset.drop.")
    return pd.DataFrame(features)


def _labels(frame: pd.DataFrame, name: str | None, origin: object) -> tuple[np.ndarray, tuple[str, ...]]:
    if not name:
        raise UserError(f"dataset.label is not set. Name the column to predict: {some(frame.columns, 30)}.")
    labels, classes = labels_of(frame[find_column(frame, name, "dataset.label")], origin)
    if len(classes) > min(MAX_CLASSES, max(len(labels) / 2, MIN_ROWS_TO_JUDGE)):
        raise UserError(
            f"dataset.label: '{name}' has {len(classes):,} values in {len(labels):,} rows. Name a column of "
            f"classes (at most {MAX_CLASSES:,}), not a measurement or an id."
        )
    return labels, classes


def _feature(column: pd.Series, declared: bool) -> pd.Series:
    name, cells = column.name, column.dropna()
    if is_nested(column):
        raise UserError(f"'{name}' holds neither numbers nor text. List it in dataset.drop.")
    if not declared and not isinstance(column.dtype, pd.CategoricalDtype):
        if is_numeric(column):
            _refuse_ids(cells)
            numbers_in(column)
            return column
        _refuse_dates_and_strays(cells.astype("string"))
        _refuse_ids(cells)
    if (count := len(levels_of(column)[1])) > MAX_CATEGORIES:
        raise UserError(
            f"'{name}' has {count:,} categories, and the limit is {MAX_CATEGORIES}. Merge some, or list it "
            "in dataset.drop."
        )
    return as_text(column)


def _refuse_ids(cells: pd.Series) -> None:
    if len(cells) < MIN_ROWS_TO_JUDGE:
        return
    named = re.fullmatch(ID_NAME, fold(str(cells.name))) is not None
    if is_numeric(cells):
        counts_rows = bool((cells.diff().iloc[1:] == 1).all())
        id_like = counts_rows or (named and (cells % 1 == 0).all())
    else:
        id_like = cells.nunique() > (0.2 if named else 0.9) * len(cells)
    if id_like:
        raise UserError(
            f"'{cells.name}' looks like an id or free text, which a model cannot learn from. Name it in "
            "dataset.patient, or list it in dataset.drop (or, if it is a code, in dataset.categorical)."
        )


def _refuse_dates_and_strays(cells: pd.Series) -> None:
    if cells.empty:
        return
    if cells.str.fullmatch(DATE).mean() > 0.5:
        raise UserError(
            f"'{cells.name}' holds dates, such as {cells.iloc[0]}. Turn them into a number (an age, days "
            "since admission), or list the column in dataset.drop."
        )
    plain = cells.str.fullmatch(NUMBER)
    if plain.all():
        codes = cells[cells.str.fullmatch(CODE)]
        raise UserError(
            f"'{cells.name}' holds ids or codes, such as {next(iter(codes), cells.iloc[0])}. Name it in "
            "dataset.patient, drop or categorical; if these are amounts, remove the leading zeros."
        )
    # Also 1,234 and 12% and $5, which would otherwise pass for categories.
    number_like = cells.str.fullmatch("[<>~$€£(−+-]* ?[0-9][0-9.,'’ \u00a0\u202f]*[%$€£)-]?")  # noqa: RUF001
    if (plain | number_like).mean() > 0.5:
        raise UserError(
            f"'{cells.name}' is mostly numbers, but has '{cells[~plain].iloc[0][:40]}' in row "
            f"{some(cells.index[~plain])}. Write a plain number or leave the cell empty; if the values are "
            "codes, list the column in dataset.categorical."
        )


def _leaks(inputs: pd.DataFrame, labels: np.ndarray) -> tuple[str, ...]:
    """A note for each column that only restates the label."""
    classes = len(np.unique(labels))
    if classes < 2 or len(labels) < MIN_ROWS_TO_JUDGE:
        return ()
    return tuple(
        f"'{name}' gives the label away. Unless it is known beforehand, list it in dataset.drop."
        for name, column in inputs.items()
        if column.nunique(dropna=False) == classes
        and len(np.unique(pd.factorize(column)[0] * (labels.max() + 1) + labels)) == classes
    )
