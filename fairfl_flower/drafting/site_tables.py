"""Each site's table, with the keys that it takes to read it, and its label."""

import re
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.layers import validate
from fairfl_flower.datasets.limits import MAX_LEVELS
from fairfl_flower.datasets.names import column_key, columns_named, some
from fairfl_flower.datasets.tables.columns import is_nested
from fairfl_flower.datasets.tables.delimited import NeedsKey
from fairfl_flower.datasets.tables.feature_checks import placeholders_in
from fairfl_flower.datasets.tables.files import Cells, read_cells
from fairfl_flower.datasets.tables.own_table import corrected
from fairfl_flower.drafting.draft import Draft
from fairfl_flower.drafting.holdings import Holding
from fairfl_flower.drafting.questions import MOST_LISTED, Answers
from fairfl_flower.drafting.roles import PATIENT, SEX
from fairfl_flower.errors import UserError, suggestion

# Only these say by their name that they are to be predicted.
LABEL_NAMES = ("label", "target", "class", "outcome")
_QUESTIONS = {
    "encoding": "{} is not UTF-8. What is its encoding? Western Windows saves cp1252; 'Unicode' is utf-16.",
    "header": "{} has no header. What are its columns' names, in order, with commas between them?",
    "sheet": "Which sheet of {} has the data?",
}


def read_tables(holdings: Mapping[str, Holding], answers: Answers, draft: Draft) -> dict[str, pd.DataFrame]:
    frames, labels = {}, list(answers.label)
    ours = _by_role([*answers.groups, answers.patient or ""])
    for site, path in ((site, each.table) for site, each in holdings.items() if each.table):
        cells, keys = _cells(path, labels or list(LABEL_NAMES), answers)
        labels.append(own := _label(cells.frame, labels, path, answers))
        theirs = _by_role(cells.frame.columns.drop(own)) if draft.sites else {}
        names = {own: labels[0]} | {name: ours.setdefault(role, name) for role, name in theirs.items()}
        if rename := {old: new for old, new in names.items() if column_key(old) != column_key(new)}:
            keys["rename"] = rename
        frame = corrected(cells, _settings(keys | {"label": labels[0]}), path).frame
        if marks := {name: found for name, column in frame.items() if (found := placeholders_in(column))}:
            keys["missing"] = marks
            frame = corrected(cells, _settings(keys | {"label": labels[0]}), path).frame
        frames[site] = frame
        if draft.sites:
            draft.sites[site] |= keys
        for key, value in () if draft.sites else keys.items():
            draft.set(key, value, "these stand among numbers" if key == "missing" else "")
    columns = [frame[columns_named(labels[:1], frame.columns)[0]] for frame in frames.values()]
    draft.set("label", columns[0].name, "the column to predict")
    if lacking := sum(column.isna().sum() for column in columns):
        draft.set("unlabelled", "skip", f"leaves out the {lacking:,} rows without a label")
    return frames


def _by_role(names: Collection[str]) -> dict[str, str]:
    """The names that alone tell of a role, so that one site's `gender` can be another's `sex`."""
    found = {
        role: [name for name in names if re.fullmatch(role, column_key(name))] for role in (SEX, PATIENT)
    }
    return {role: each[0] for role, each in found.items() if len(each) == 1}


def _cells(path: Path, labels: list[str], answers: Answers) -> tuple[Cells, dict[str, Any]]:
    keys: dict[str, Any] = {}
    while True:
        try:
            return read_cells(path, "fairfl init", _settings(keys), labels), keys
        except NeedsKey as needed:
            if (key := needed.key) in keys:
                raise
            answer = getattr(answers, key) or answers.ask(key, _QUESTIONS[key].format(path), needed.choices)
            keys[key] = [name.strip() for name in answer.split(",")] if key == "header" else answer


def _settings(keys: dict[str, Any]) -> DatasetSettings:
    return validate(DatasetSettings, keys, layers=[])


def _label(frame: pd.DataFrame, known: list[str], path: Path, answers: Answers) -> str:
    found = columns_named(known or LABEL_NAMES, frame.columns)
    if found and (known or len(found) == 1):
        return found[0]
    if answers.label and known == answers.label:
        raise UserError(f"--label: {path} has no column '{known[0]}'. {suggestion(known[0], frame.columns)}")
    few = [name for name, each in frame.items() if not is_nested(each) and 2 <= each.nunique() <= MAX_LEVELS]
    hint = f"These have few values: {some(sorted(few, key=lambda name: frame[name].nunique()), MOST_LISTED)}."
    question = f"Which column of {path} is " + (f"its '{known[0]}'?" if known else "to be predicted?")
    flag = f"label {known[0]} --label ITS_NAME" if known else "label"
    return answers.ask(flag, question, list(frame.columns), hint if few else "")
