"""The two open extracts of MIMIC-II, chosen by `dataset.task`. Both predict death."""

from dataclasses import replace
from pathlib import Path

import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.readers import icu_stays, table
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.tables.files import as_text, find_column, read_table
from fairfl_flower.errors import UserError, suggestion

TASKS = ("catheter", "challenge-2012")
CLASSES = ("survived", "died")
# Known only once the stay has ended.
LEAKING = (
    "hosp_exp_flg",
    "icu_exp_flg",
    "mort_day_censored",
    "censor_flg",
    "icu_los_day",
    "hospital_los_day",
)


def read(settings: DatasetSettings) -> Source:
    """Two open extracts of MIMIC-II, chosen by `task`.

    `task: challenge-2012` is set A of the PhysioNet/CinC Challenge 2012 (Silva et al. 2012), and predicts
    death in hospital. `path` holds `set-a/` and `Outcomes-a.txt`. A stay becomes one row: age, sex, height,
    ventilation, and the lowest, highest, mean and last value of 36 measurements. Impossible values count as
    missing.

    `task: catheter` is the arterial catheter table (Raffa 2016), `full_cohort_data.csv`, and predicts death
    within 28 days. Other outcomes and lengths of stay are left out, but some remaining columns, such as the
    count of blood gas tests, are not known on admission.
    """
    task = _task(settings)
    if settings.path is None:
        raise UserError(f"dataset.path is not set. Name the folder with the {task} files.")
    notes: tuple[str, ...] = ()
    if task == "catheter":
        path = settings.path / "full_cohort_data.csv" if settings.path.is_dir() else settings.path
        frame = _catheter(read_table(path, expect=["day_28_flg"]))
        label = find_column(frame, "day_28_flg", str(path))
        frame[label] = _deaths(frame[label], path)
    else:
        frame, notes = _challenge(settings.path)
        label = "died"
    source = table.source_of(frame, settings.model_copy(update={"label": label}), settings.path)
    return replace(source, labels=frame[label].to_numpy(), classes=CLASSES, notes=(*notes, *source.notes))


def read_new(settings: DatasetSettings, schema: Schema, path: Path) -> tuple[list[str], pd.DataFrame]:
    """Rows in the catheter table's layout, or one stay's file, or a folder of them."""
    if _task(settings) == "catheter":
        frame = _catheter(read_table(path, key="INPUT", text=["id"], expect=["gender_num"]))
    else:
        frame, _ = icu_stays.read_stays(icu_stays.stay_files(path) if path.is_dir() else [path])
    return table.new_rows(frame, schema, path, ids=["id"])


def _task(settings: DatasetSettings) -> str:
    if (task := fold(settings.task or "")) not in TASKS:
        problem = f"'{settings.task}' is unknown" if task else "mimic needs one"
        raise UserError(f"dataset.task: {problem}. {suggestion(task, TASKS)}")
    return task


def _catheter(frame: pd.DataFrame) -> pd.DataFrame:
    """The arterial catheter table (Raffa 2016), with `sex` for gender_num."""
    frame = frame.rename(columns=fold).drop(columns=list(LEAKING), errors="ignore")
    if "gender_num" in frame:
        codes = as_text(frame.pop("gender_num"))
        frame["sex"] = codes.map(lambda code: {"0": "F", "1": "M"}.get(code, code))
    return frame


def _challenge(folder: Path) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """Every set that is there, such as set-a/ with Outcomes-a.txt, as one table."""
    if not (sets := [path for path in sorted(folder.glob("set-[abc]")) if path.is_dir()]):
        raise UserError(f"dataset.path: {folder} should hold the unpacked folder set-a, and Outcomes-a.txt.")
    died: dict[str, int] = {}
    for each in sets:
        path = folder / f"Outcomes-{each.name[-1]}.txt"
        outcomes = read_table(path, text=["RecordID"])
        ids, deaths = (
            outcomes[find_column(outcomes, name, str(path))] for name in ("RecordID", "In-hospital_death")
        )
        if (twice := ids.duplicated() | ids.isin(died)).any():
            raise UserError(f"{path}: the RecordID in row {some(ids.index[twice])} is listed twice.")
        died |= zip(ids, _deaths(deaths, path), strict=True)
    frame, notes = icu_stays.read_stays([file for each in sets for file in icu_stays.stay_files(each)])
    if unlabelled := [stay for stay in frame.index if stay not in died]:
        raise UserError(f"{folder}: the Outcomes files have no row for stay {some(unlabelled)}.")
    if absent := len(died) - len(frame):
        notes += (f"{absent:,} stays in the Outcomes files have no file, and are left out.",)
    return frame.assign(died=frame.index.map(died)), notes


def _deaths(column: pd.Series, path: Path) -> pd.Series:
    flags = as_text(column)
    if (wrong := ~flags.isin(("0", "1"))).any():
        raise UserError(f"{path}: '{column.name}' should be 0 or 1 in row {some(column.index[wrong])}.")
    return flags.astype(int)
