"""UCI Adult (Becker and Kohavi 1996): adult.data and adult.test, as published."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.readers import table
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.tables.columns import as_text, typed
from fairfl_flower.datasets.tables.delimited import delimited_rows
from fairfl_flower.errors import UserError

COLUMNS = (
    "age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation",
    "relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week", "native-country",
    "income",
)  # fmt: skip
CLASSES = ("<=50K", ">50K")


def read(settings: DatasetSettings) -> Source:
    """UCI Adult (Becker and Kohavi 1996): whether income is above 50K.

    `path` holds `adult.data` and `adult.test`, which is the test split.
    """
    if settings.path is None or not settings.path.is_dir():
        raise UserError("dataset.path: name the folder that holds adult.data and adult.test.")
    train, test = (_labelled(settings.path / name) for name in ("adult.data", "adult.test"))
    # fnlwgt is the survey's sampling weight, and says nothing of the person.
    roles = settings.model_copy(update={"label": "income", "drop": [*settings.drop, "fnlwgt"]})
    source = table.source_of(pd.concat([train, test]), roles, settings.path)
    return replace(source, test=np.arange(len(source.labels)) >= len(train))


def read_new(settings: DatasetSettings, schema: Schema, path: Path) -> tuple[list[str], pd.DataFrame]:
    """A .data or .test file in the publisher's layout, with or without incomes, or a table with a header."""
    if path.suffix.lower() in (".data", ".test"):
        return table.new_rows(_published(path), schema, path)
    return table.read_new(settings, schema, path)


def _labelled(path: Path) -> pd.DataFrame:
    frame = _published(path)
    frame["income"] = as_text(frame["income"]).fillna("").str.removesuffix(".")
    if (unknown := ~frame["income"].isin(CLASSES)).any():
        raise UserError(f"{path}, row {some(frame.index[unknown])}: the last cell should be <=50K or >50K.")
    return frame


def _published(path: Path) -> pd.DataFrame:
    try:
        with delimited_rows(path) as (filled, _):
            # A line that starts with a bar is a comment.
            rows = {number: row for number, row in filled if not "".join(row).strip().startswith("|")}
    except OSError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    wrong = [number for number, row in rows.items() if len(row) not in (len(COLUMNS) - 1, len(COLUMNS))]
    if wrong or not rows:
        where = f"row {some(wrong)} does not have {len(COLUMNS)} cells" if wrong else "it is empty"
        raise UserError(f"{path} is not in Adult's layout: {where}. Download it again.")
    cells = [[*row, ""][: len(COLUMNS)] for row in rows.values()]
    return typed(pd.DataFrame(cells, list(rows), COLUMNS), (), str(path), decimal_commas=False)
