"""UCI Heart Disease (Janosi, Steinbrunn, Pfisterer and Detrano 1988): four hospitals' processed.*.data."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.readers import table
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.tables.files import Cells, read_cells
from fairfl_flower.datasets.tables.own_table import labelled, with_users_keys
from fairfl_flower.errors import UserError

HOSPITALS = ("cleveland", "hungarian", "switzerland", "va")
CLASSES = ("well", "ill")
# All that an experiment file would need to read these files as `csv`.
PUBLISHED = DatasetSettings(
    header=[
        "age", "sex", "cp", "trestbps", "chol", "fbs", "restecg", "thalach", "exang", "oldpeak",
        "slope", "ca", "thal", "num",
    ],
    missing={"chol": ["0"], "trestbps": ["0"]},
    recode={"sex": {"0": "F", "1": "M"}, "num": {"0": "well"} | dict.fromkeys("1234", "ill")},
    label="num",
    categorical=["cp", "restecg", "slope", "thal"],
)  # fmt: skip
# Mostly missing outside Cleveland, so FLamby drops them.
SPARSE = ["slope", "ca", "thal"]


def read(settings: DatasetSettings) -> Source:
    """UCI Heart Disease (Janosi, Steinbrunn, Pfisterer and Detrano 1988): 920 patients of four hospitals.

    It predicts whether a coronary artery is narrowed. `path` holds the four `processed.*.data` files, or at a
    deployed site is one of them. The 13 features have the publisher's names. A cholesterol or resting
    pressure of 0 counts as missing, which is every cholesterol value from Switzerland.

    `task: flamby` gives the 740 rows, ten features and test split of FLamby's Fed-Heart-Disease (Ogier du
    Terrail et al. 2022), with this package's encoding and scaling.
    """
    if (is_flamby := bool(settings.task)) and fold(settings.task or "") != "flamby":
        raise UserError(f"dataset.task: '{settings.task}' is unknown. Write flamby, or remove it.")
    reading = with_users_keys(PUBLISHED, settings)
    frame = pd.concat(_hospital(file, reading, is_flamby) for file in _files(settings.path))
    drop = [*settings.drop, "hospital", *(["split", *SPARSE] if is_flamby else [])]
    roles = {"label": "num", "categorical": PUBLISHED.categorical, "drop": drop}
    return replace(
        table.source_of(frame, settings.model_copy(update=roles), settings.path),
        labels=(frame["num"] == "ill").to_numpy(np.int64),
        classes=CLASSES,
        site="hospital",
        test=(frame["split"] == "test").to_numpy() if is_flamby else None,
    )


def read_new(settings: DatasetSettings, schema: Schema, path: Path) -> tuple[list[str], pd.DataFrame]:
    """A .data file in the publisher's layout, with or without diagnoses, or a table with a header."""
    header = PUBLISHED.header if path.suffix.lower() == ".data" else []
    published = PUBLISHED.model_copy(update={"header": header})
    return table.read_new(with_users_keys(published, settings), schema, path)


def _files(path: Path | None) -> list[Path]:
    """All four in a folder, or one hospital's own."""
    if path is None or not path.exists():
        raise UserError("dataset.path: name the folder that holds processed.cleveland.data and the others.")
    return [path / f"processed.{hospital}.data" for hospital in HOSPITALS] if path.is_dir() else [path]


def _hospital(file: Path, reading: DatasetSettings, is_flamby: bool) -> pd.DataFrame:
    cells = read_cells(file, "dataset.path", reading, expected=())
    frame = labelled(cells, reading, file).frame.assign(hospital=file.stem.removeprefix("processed."))
    if (unknown := ~frame["num"].isin(CLASSES)).any():
        raise UserError(f"{file}, row {some(frame.index[unknown])}: the last cell should be 0 to 4.")
    return _as_flamby(frame, cells) if is_flamby else frame


def _as_flamby(frame: pd.DataFrame, cells: Cells) -> pd.DataFrame:
    """The rows and the test split of FLamby's Fed-Heart-Disease (Ogier du Terrail et al. 2022)."""
    from sklearn.model_selection import train_test_split

    frame = frame[~(cells.frame.drop(columns=SPARSE) == "?").any(axis="columns")]
    is_ill = (frame["num"] == "ill").to_numpy()
    strata = is_ill if np.bincount(is_ill, minlength=2).min() > 2 else None
    _, test = train_test_split(frame.index, train_size=0.66, random_state=43, stratify=strata)
    return frame.assign(split=np.where(frame.index.isin(test), "test", "train"))
