"""What a table's columns are for, as far as their names and values tell."""

import re
from collections.abc import Callable, Mapping

import pandas as pd

from fairfl_flower.datasets.limits import MAX_LEVELS
from fairfl_flower.datasets.names import column_key, columns_named, fold
from fairfl_flower.datasets.readers.table import feature_of, restating
from fairfl_flower.datasets.splitting.roles import SPLIT_WORDS
from fairfl_flower.datasets.tables.columns import as_text, find_column, is_nested, levels_of
from fairfl_flower.datasets.tables.encoding import numbers_in
from fairfl_flower.drafting.draft import Draft
from fairfl_flower.drafting.holdings import Holding
from fairfl_flower.drafting.questions import Answers
from fairfl_flower.errors import UserError

Frames = Mapping[str, pd.DataFrame]
# Matched against `column_key`.
PATIENT = "(patient|subject|person|participant|pat)(id|no|nr|number|code)?|mrn|pid"
SEX = "sex|gender"
SITE = "(site|hospital|cent(re|er)|clinic|institution)(id|name|code)?"


def choose_roles(frames: Frames, first: Holding, answers: Answers, draft: Draft) -> None:
    frame = next(iter(frames.values()))

    def shared(test: Callable[[pd.Series], object]) -> list[str]:
        """The columns that every site has, and that pass at each."""
        found = {name: _across(frames, name) for name in frame.columns if name != draft.dataset["label"]}
        return [name for name, each in found.items() if len(each) == len(frames) and all(map(test, each))]

    def given(flag: str, name: str) -> str:
        return [find_column(each, name, f"--{flag}") for each in frames.values()][0]  # noqa: RUF015

    def named(pattern: str, test: Callable[[pd.Series], object] = lambda _: True) -> str | None:
        found = shared(lambda each: re.fullmatch(pattern, column_key(str(each.name))) and test(each))
        return next(iter(found), None)

    if first.reader != "csv":
        draft.set("file", _file_column(frame, first), "names each one's file")
    groups: list[object] = [_group(frames, given("groups", name)) for name in answers.groups]
    if groups := groups or list(filter(None, [named(SEX, lambda each: each.nunique() <= 4)])):
        draft.set("groups", groups, "results are given for each class crossed with these")
    else:
        draft.offer("groups", ["sex", {"age": [65]}], "columns by which results are split, beside the class")
    if patient := given("patient", answers.patient) if answers.patient else named(PATIENT):
        draft.set("patient", patient, "no patient crosses a split or a site")
    else:
        draft.offer("patient", "patient_id", "needed if a person may have several rows")
    if answers.site and draft.sites:
        raise UserError("--site names a column of one table. Here each file or folder is a site.")
    is_site = None if draft.sites else named(SITE, lambda each: 1 < each.nunique() <= len(each) / 10)
    if site := given("site", answers.site) if answers.site else is_site:
        draft.set("site", site, "each of its values is a site")
    if splits := shared(lambda each: set(as_text(each).fillna("").map(fold)) <= SPLIT_WORDS.keys()):
        draft.set("split", splits[0], "says which rows are for training and which for testing")


def choose_features(frames: Frames, draft: Draft) -> None:
    """Drops what `check` would refuse as a feature, and what gives the label away."""
    roles = [draft.dataset.get(key) for key in ("label", "patient", "site", "split")]
    for frame in frames.values():
        label, *others = columns_named(roles, frame.columns)
        frame, features = frame[frame[label].notna()], {}
        for name in frame.columns.difference([label, *others], sort=False):
            try:
                features[name] = feature_of(frame[name])
            except UserError as error:
                draft.dropped.setdefault(name, str(error).removeprefix(f"'{name}' ").partition(". ")[0])
        for name in restating(pd.DataFrame(features), levels_of(frame[label])[0]):
            draft.dropped.setdefault(name, "gives the label away. Also list what is known only afterwards")
    if not draft.dropped:
        draft.offer("drop", [], "all other columns are features: list any that is known only after the label")


def _across(frames: Frames, name: str) -> list[pd.Series]:
    columns = (frame[found] for frame in frames.values() for found in columns_named([name], frame.columns))
    return [column for column in columns if not is_nested(column)]


def _group(frames: Frames, name: str) -> str | dict[str, list[float]]:
    """A measurement is cut at its median."""
    column = pd.concat(_across(frames, name), ignore_index=True)
    if column.nunique() <= MAX_LEVELS // 5 or pd.to_numeric(column, errors="coerce").isna().mean() > 0.5:
        return name
    edge = float(f"{pd.Series(numbers_in(column)).median():.2g}")
    return {name: [int(edge) if edge.is_integer() else edge]}


def _file_column(frame: pd.DataFrame, holding: Holding) -> str:
    """The one with most different names of files that are there."""
    names = {fold(name) for file in holding.files for name in (file.name, file.stem)}
    found = {
        str(name): len(names & {fold(re.split(r"[/\\]", cell)[-1]) for cell in as_text(column).dropna()})
        for name, column in frame.items()
        if not is_nested(column)
    }
    if not any(found.values()):
        raise UserError(f"No column of {holding.table} names a file under {holding.path}. Add one.")
    return max(found, key=found.__getitem__)
