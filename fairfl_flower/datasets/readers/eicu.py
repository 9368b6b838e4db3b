"""The eICU Collaborative Research Database (Pollard et al. 2018), or its demo: death in hospital.

A row is one ICU stay. Only the columns listed here are read, and none is known later than the stay's first
day, so no setting can make a feature of a discharge time, place or status.
"""

import zlib
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.readers import table
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.tables.columns import as_text
from fairfl_flower.datasets.tables.files import Cells
from fairfl_flower.datasets.tables.own_table import corrected, labelled, with_users_keys
from fairfl_flower.errors import UserError

STAY, OUTCOME, CLASSES = "patientunitstayid", "hospitaldischargestatus", ("survived", "died")
ADMISSION = ("admissionheight", "admissionweight", "unittype", "unitadmitsource")
# APACHE's worst values of the first 24 hours.
PHYSIOLOGY = (
    "intubated", "vent", "dialysis", "eyes", "motor", "verbal", "meds", "urine", "wbc", "temperature",
    "respiratoryrate", "sodium", "heartrate", "meanbp", "ph", "hematocrit", "creatinine", "albumin", "pao2",
    "pco2", "bun", "glucose", "bilirubin", "fio2",
)  # fmt: skip
HISTORY = (
    "aids", "hepaticfailure", "lymphoma", "metastaticcancer", "leukemia", "immunosuppression", "cirrhosis",
    "diabetes", "electivesurgery",
)  # fmt: skip
# Unless `dataset.features` is given. The other columns are for groups, sites and comparisons.
FEATURES = ("age", "sex", *ADMISSION, *PHYSIOLOGY, *HISTORY)
# File -> the column that joins it to the stays, and its other columns.
TABLES = {
    "apacheApsVar": (STAY, PHYSIOLOGY),
    "apachePredVar": (STAY, HISTORY),
    "apachePatientResult": (STAY, ("apacheversion", "apachescore", "predictedhospitalmortality")),
    "hospital": ("hospitalid", ("region", "numbedscategory", "teachingstatus")),
}
PATIENT = (STAY, "uniquepid", "hospitalid", "age", "gender", "ethnicity", "apacheadmissiondx", *ADMISSION)
# One to test on, one to validate on, and two to train on.
FEWEST_PATIENTS = 4
PUBLISHED = DatasetSettings(
    rename={
        "gender": "sex",
        "apachescore": "apache_score",
        "predictedhospitalmortality": "apache_prediction",
    },
    missing=["-1"],
    recode={
        "sex": {"Female": "F", "Male": "M", "Other": "", "Unknown": ""},
        "region": {"": "unknown region"},
        OUTCOME: {"Alive": "survived", "Expired": "died"},
    },
    label=OUTCOME,
    unlabelled="skip",
    patient="uniquepid",
)


def read(settings: DatasetSettings) -> Source:
    """The eICU Collaborative Research Database (Pollard et al. 2018): death in hospital, for each ICU stay.

    `path` holds `patient`, `apacheApsVar`, `apachePredVar`, `apachePatientResult` and `hospital`, as `.csv`
    or `.csv.gz`. Only the open demo has been run. `site` is `hospital` (186 in the demo; except under
    `folds`, those with under 4 patients are joined) or `region`. No patient crosses a split or a site.

    The features are age, sex, height, weight, type of unit, source of admission, APACHE's worst values of the
    first day, chronic illnesses and elective surgery. Other keys may also name `ethnicity`,
    `apacheadmissiondx`, `numbedscategory`, `teachingstatus`, `apache_score` and `apache_prediction`. Nothing
    known after the first day is read, except the outcome. -1 counts as missing, an age of `> 89` as 89, and
    stays without an outcome are left out and counted.
    """
    if settings.path is None or not settings.path.is_dir():
        raise UserError("dataset.path: name the folder that holds patient.csv.gz and eICU's other tables.")
    reading = with_users_keys(PUBLISHED, settings)
    frame, notes = labelled(_stays(settings.path, [*PATIENT, OUTCOME]), reading, settings.path)
    if (unknown := ~frame[OUTCOME].isin(CLASSES)).any():
        raise UserError(f"{settings.path}: stay {some(frame[STAY][unknown])} ends neither Alive nor Expired.")
    needs_splits = fold(settings.site or "hospital") == "hospital" and not settings.folds
    if needs_splits and len(small := _too_small(frame)) > 1:
        frame["hospital"] = frame["hospital"].mask(frame["hospital"].isin(small), "small hospitals")
        notes += (f"{len(small):,} hospitals share one site, as each site needs {FEWEST_PATIENTS} patients.",)
    features = settings.features or list(FEATURES)
    roles = settings.model_copy(update={"label": OUTCOME, "features": features})
    source = table.source_of(frame, roles, settings.path)
    return replace(
        source,
        labels=(frame[OUTCOME] == "died").to_numpy(np.int64),
        classes=CLASSES,
        patient="uniquepid",
        site="hospital",
        notes=(*notes, *source.notes),
    )


def read_new(settings: DatasetSettings, schema: Schema, path: Path) -> tuple[list[str], pd.DataFrame]:
    """A folder of the publisher's tables, with or without outcomes, or one table with the features."""
    reading = with_users_keys(PUBLISHED, settings)
    if not path.is_dir():
        return table.read_new(reading, schema, path)
    frame, _ = corrected(_stays(path, list(PATIENT)), reading, path)
    return table.new_rows(frame, schema, path, ids=[STAY])


def _too_small(frame: pd.DataFrame) -> pd.Index:
    """The hospitals with too few patients of their own and, if too few together, the next smallest."""
    own = frame[frame.groupby("uniquepid")["hospital"].transform("nunique") == 1]
    sizes = own.groupby("hospital")["uniquepid"].nunique().reindex(frame["hospital"].unique(), fill_value=0)
    sizes = sizes.sort_values(kind="stable")
    is_small = sizes < FEWEST_PATIENTS
    return sizes.index[is_small | (is_small.any() & (sizes.cumsum() - sizes < FEWEST_PATIENTS))]


def _stays(folder: Path, columns: list[str]) -> Cells:
    stays = _published(folder, "patient", columns)
    rows = stays.index
    for name, (key, more) in TABLES.items():
        joined = _published(folder, name, [key, *more])
        if "apacheversion" in joined:
            joined = joined[joined.pop("apacheversion").str.casefold() == "iva"]
        if (twice := joined[key].duplicated()).any():
            raise UserError(f"{folder}: {name} lists {key} {some(joined[key][twice])} twice.")
        stays = stays.merge(joined, on=key, how="left")
    return Cells(stays.assign(hospital="hospital-" + stays.pop("hospitalid")).set_axis(rows))


def _published(folder: Path, name: str, columns: list[str]) -> pd.DataFrame:
    """By pandas, which can skip the other columns of the full release."""
    files = sorted(
        file for file in folder.iterdir() if fold(file.name).removesuffix(".gz") == fold(f"{name}.csv")
    )
    if not files:
        raise UserError(f"dataset.path: {folder} holds no {name}.csv.gz or {name}.csv.")
    try:
        frame = pd.read_csv(
            files[0],
            usecols=lambda each: fold(each) in columns,
            dtype=str,
            keep_default_na=False,
            index_col=False,
        )
    except (OSError, ValueError, EOFError, zlib.error) as error:
        raise UserError(f"{files[0]} is damaged or cannot be read ({error}). Download it again.") from error
    frame = frame.rename(columns=fold).set_axis(frame.index + 2)
    if absent := [each for each in columns if each not in frame]:
        raise UserError(
            f"{files[0]} has no column {some(absent)}. It must be as published: the names in its first row, "
            "and commas between the cells."
        )
    frame = frame[(frame != "").any(axis="columns")]
    for key in {STAY, "hospitalid"} & {*columns}:
        frame[key] = as_text(frame[key])
        if (bad := ~frame[key].astype("string").str.fullmatch("[0-9]+", na=False)).any():
            raise UserError(f"{files[0]}, row {some(frame.index[bad])}: {key} should be plain digits.")
    return frame[columns]
