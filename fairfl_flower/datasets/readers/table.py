"""`csv`: a table with one row an example. Every column without another role is a feature."""

import logging
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.targets import LABEL
from fairfl_flower.datasets.limits import MAX_CATEGORIES, MAX_CLASSES
from fairfl_flower.datasets.names import columns_named, look_alikes, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.roles import check_roles
from fairfl_flower.datasets.tables import feature_checks
from fairfl_flower.datasets.tables.columns import (
    as_text,
    find_column,
    is_nested,
    is_numeric,
    labels_of,
    levels_of,
)
from fairfl_flower.datasets.tables.encoding import encode, numbers_in
from fairfl_flower.datasets.tables.feature_checks import MIN_ROWS_TO_JUDGE
from fairfl_flower.datasets.tables.files import Cells, read_cells
from fairfl_flower.datasets.tables.findings import findings_in
from fairfl_flower.datasets.tables.numerals import BOUND
from fairfl_flower.datasets.tables.own_table import Table, as_in_file, corrected, read_own_table
from fairfl_flower.datasets.tables.totals import ends_in_totals
from fairfl_flower.datasets.targets import Targets
from fairfl_flower.errors import UserError


def read(settings: DatasetSettings) -> Source:
    if settings.path is None:
        raise UserError("dataset.path is not set. Name the table's file.")
    table = read_own_table(settings.path, settings)
    if ends_in_totals(table.frame):
        raise UserError(f"{settings.path}: row {table.frame.index[-1]} is a row of totals. Remove it.")
    return noted_source(table, settings, settings.path)


def read_new(settings: DatasetSettings, schema: Schema, path: Path) -> tuple[list[str], pd.DataFrame]:
    """Rows to predict. Their ids come from an id or patient column, or are their numbers in the file."""
    expected = as_in_file((feature.name for feature in schema.features), settings)
    label = as_in_file(filter(None, [settings.label, *settings.findings]), settings)
    cells = read_cells(path, "INPUT", settings, expected, optional=label)
    return new_cells(_without_totals(cells, schema), settings, schema, path)


def _without_totals(cells: Cells, schema: Schema) -> Cells:
    categories = (name for feature in schema.features for name in feature.categories or ())
    if not ends_in_totals(cells.frame, categories):
        return cells
    note = f"Row {cells.frame.index[-1]} is taken for a row of totals, and left out."
    return cells._replace(frame=cells.frame.iloc[:-1], notes=(*cells.notes, note))


def new_cells(
    cells: Cells, settings: DatasetSettings, schema: Schema, origin: object
) -> tuple[list[str], pd.DataFrame]:
    categorical = [feature.name for feature in schema.features if feature.categories]
    frame, notes = corrected(cells, settings, origin, text=["id", *categorical])
    # A site may lack a column, as in training.
    for feature in schema.features if settings.sites else ():
        if feature.flags_missing and not columns_named([feature.name], frame.columns):
            frame[feature.name] = np.nan
            notes += (f"There is no column '{feature.name}', so it counts as missing in every row.",)
    for note in notes:
        logging.getLogger(__name__).warning("Warning: %s", note)
    return new_rows(frame, schema, origin, ids=["id", settings.patient])


def new_rows(
    frame: pd.DataFrame, schema: Schema, origin: object, ids: Iterable[str | None] = ()
) -> tuple[list[str], pd.DataFrame]:
    with Problems() as problems:
        absent = [each for each in schema.features if not columns_named([each.name], frame.columns)]
        problems += [
            f"{origin}: There is no column '{each.name}', which the model was trained with."
            for each in absent
        ]
        with problems.noting(f"{origin}: "):
            encode([each for each in schema.features if each not in absent], frame)
    found = columns_named(ids, frame.columns)
    named = as_text(frame[found[0]]).fillna("") if found else frame.index
    return [str(name) for name in named], frame


def noted_source(table: Table, settings: DatasetSettings, origin: object) -> Source:
    source = source_of(table.frame, settings, origin)
    return replace(source, notes=(*table.notes, *source.notes))


def source_of(frame: pd.DataFrame, settings: DatasetSettings, origin: object) -> Source:
    """The table as a source, or one error with all that is wrong in it."""
    with Problems() as problems:
        with problems.noting():
            targets = (
                findings_in(frame, settings, origin)
                if settings.findings
                else Targets(LABEL, *_labels(frame, settings.label, origin))
            )
        with problems.noting():
            check_roles(frame, settings)
        inputs = features_of(frame, settings, origin)
    leak = "'{}' gives the label away. Unless it is known beforehand, list it in dataset.drop."
    outcomes = targets.values.T + 1 if settings.findings else [targets.labels]
    leaking = dict.fromkeys(name for each in outcomes for name in restating(inputs, each.astype(np.int64)))
    notes = (*_remarks(frame, inputs), *map(leak.format, leaking))
    return Source(inputs, targets.labels, targets.classes, details=frame, notes=notes).with_targets(targets)


def features_of(frame: pd.DataFrame, settings: DatasetSettings, origin: object) -> pd.DataFrame:
    roles = columns_named((settings.label, settings.patient, settings.site, settings.split), frame.columns)
    left_out = {
        *roles,
        *columns_named([*settings.drop, *settings.findings, settings.comparator], frame.columns),
    }
    chosen = set(columns_named(settings.features, frame.columns) if settings.features else frame.columns)
    codes = columns_named(settings.categorical, frame.columns)
    features = {}
    with Problems() as problems:
        # One list serves sites whose files differ in their columns.
        for key in () if settings.sites else ("drop", "categorical", "features"):
            for name in getattr(settings, key):
                with problems.noting():
                    find_column(frame, name, f"dataset.{key}")
        for name, column in frame.items():
            if name in chosen and name not in left_out:
                with problems.noting(f"{origin}: "):
                    features[name] = feature_of(column, declared=name in codes)
        if not features and not problems:
            remedy = "Check dataset.features" if settings.features else "Shorten dataset.drop"
            problems.append(f"{origin} has no column left to learn from. {remedy}.")
    return pd.DataFrame(features)


def feature_of(column: pd.Series, declared: bool = False) -> pd.Series:
    """As numbers or as categories. `declared` ones are categories, whatever they hold."""
    name, cells = column.name, column.dropna()
    if is_nested(column):
        raise UserError(f"'{name}' holds neither numbers nor text. List it in dataset.drop.")
    if not declared and not isinstance(column.dtype, pd.CategoricalDtype):
        if is_numeric(column):
            feature_checks.refuse_ids(cells)
            numbers_in(column)
            return column
        if feature_checks.has_bounds(cells.astype("string")):
            return pd.Series(numbers_in(column), column.index)
        feature_checks.refuse_false_categories(cells.astype("string"))
        feature_checks.refuse_ids(cells)
    if (count := len(levels_of(column)[1])) > MAX_CATEGORIES:
        raise UserError(
            f"'{name}' has {count:,} categories, and the limit is {MAX_CATEGORIES}. Merge some, or list it "
            "in dataset.drop."
        )
    return as_text(column)


def _labels(frame: pd.DataFrame, name: str | None, origin: object) -> tuple[np.ndarray, tuple[str, ...]]:
    if not name:
        raise UserError(f"dataset.label is not set. Name the column to predict: {some(frame.columns, 30)}.")
    labels, classes = labels_of(frame[find_column(frame, name, "dataset.label")], origin, can_skip=True)
    if len(classes) > min(MAX_CLASSES, max(len(labels) / 2, MIN_ROWS_TO_JUDGE)):
        raise UserError(
            f"dataset.label: '{name}' has {len(classes):,} values in {len(labels):,} rows. Name a column of "
            f"classes (at most {MAX_CLASSES:,}), not a measurement or an id."
        )
    return labels, classes


def _remarks(frame: pd.DataFrame, inputs: pd.DataFrame) -> Iterator[str]:
    for name, column in inputs.items():
        if not is_numeric(column):
            if look_alikes(levels_of(column)[1]):
                yield f"'{name}' has categories that differ only in punctuation. Join them with recode."
        elif not is_numeric(frame[name]):
            count = frame[name].astype("string").str.match(BOUND).sum()
            yield f"Cells of '{name}' that give a bound (< or >) are read as that number: {count:,}."


def restating(inputs: pd.DataFrame, labels: np.ndarray) -> tuple[str, ...]:
    """The columns that only restate the label."""
    classes = len(np.unique(labels))
    if classes < 2 or len(labels) < MIN_ROWS_TO_JUDGE:
        return ()
    return tuple(
        name
        for name, column in inputs.items()
        if column.nunique(dropna=False) == classes
        and len(np.unique(pd.factorize(column)[0] * (labels.max() + 1) + labels)) == classes
    )
