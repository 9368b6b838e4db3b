"""NIH ChestX-ray14 (Wang et al. 2017): Data_Entry_2017*.csv, and the images in any folders beside it."""

import hashlib
import re
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config import targets as tasks
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.images.files import Listing, list_folder, locate, unlisted_note
from fairfl_flower.datasets.images.sets import ImageSet
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.readers.unpacked import data_folder
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.tables.files import as_text, find_column, read_table
from fairfl_flower.datasets.targets import Targets
from fairfl_flower.errors import UserError, suggestion

FINDINGS = (
    "atelectasis", "cardiomegaly", "consolidation", "edema", "effusion", "emphysema", "fibrosis", "hernia",
    "infiltration", "mass", "nodule", "pleural-thickening", "pneumonia", "pneumothorax",
)  # fmt: skip
THREE_CLASS = "three-class"
# The newer release first.
TABLES = ("Data_Entry_2017_v2020.csv", "Data_Entry_2017.csv")
COLUMNS = {
    "file": "Image Index",
    "findings": "Finding Labels",
    "patient": "Patient ID",
    "age": "Patient Age",
    "sex": "Patient Gender",
    "view": "View Position",
}
DEFAULT_SIZE = 128
OLDEST = 110
_UNITS_A_YEAR = {"": 1, "Y": 1, "M": 12, "W": 52.18, "D": 365.25}


def read(settings: DatasetSettings) -> Source:
    """NIH ChestX-ray14 (NIH Clinical Center; Wang et al. 2017).

    `path` holds `Data_Entry_2017_v2020.csv` or `Data_Entry_2017.csv`, and the images in any folders. Every
    row needs its image, so to use part of the set, name a shorter copy of the table in `table`.
    `test_list.txt` is the test split if it is present; it and the older table have been tested only on
    made-up files.

    `task` is `three-class` (no finding, pneumonia or other finding; the default), one of the 14 findings, or
    `findings` for all at once. `groups` may name `sex`, `age` and `view`. No patient crosses a split or a
    site, and ages over 110 become unknown.
    """
    task = _hyphenated(settings.task or THREE_CLASS)
    if task not in (known := (THREE_CLASS, tasks.FINDINGS, *FINDINGS)):
        raise UserError(f"dataset.task: nih-chest-xray has no '{settings.task}'. {suggestion(task, known)}")
    listing = list_folder(data_folder(settings, f"{TABLES[0]} and the images"))
    path = listing.root / settings.table if settings.table else _find_table(listing)
    rows = _read_rows(path)
    with Problems() as problems:
        with problems.noting():
            targets = _targets(rows.findings, task, path)
        files = locate(rows.file, listing, path)
    ages = _years(rows.age)
    notes = [f"Labels: {path.name}, SHA-256 {hashlib.sha256(path.read_bytes()).hexdigest()}."]
    if unknown := ages.isna().sum():
        notes.append(f"Ages that are missing, unreadable or over {OLDEST} count as unknown: {unknown:,}.")
    test = _published_test(listing, [parts[-1] for parts in files])
    if test is not None:
        notes.append("The test split is the publisher's test_list.txt.")
    source = Source(
        ImageSet.of_files(listing.paths(files)).decoded((1, *[settings.image_size or DEFAULT_SIZE] * 2)),
        targets.labels,
        targets.classes,
        test=test,
        details=rows[["patient", "sex", "view"]].assign(age=ages).reset_index(drop=True),
        patient="patient",
        notes=(*notes, *unlisted_note(listing, files)),
    )
    return source.with_targets(targets)


def _hyphenated(name: str) -> str:
    return re.sub("[ _]", "-", fold(name))


def _find_table(listing: Listing) -> Path:
    if path := next(filter(None, map(listing.named, TABLES)), None):
        return path
    raise UserError(
        f"dataset.path: there is no {' or '.join(TABLES)} under {listing.root}. "
        "Add it, or name your copy in dataset.table."
    )


def _read_rows(path: Path) -> pd.DataFrame:
    table = read_table(path, key="dataset.table", text=[COLUMNS["file"], COLUMNS["findings"]])
    # Later downloads renamed this column.
    table = table.rename(columns=lambda name: COLUMNS["sex"] if fold(name) == "patient sex" else name)
    return pd.DataFrame(
        {ours: as_text(table[find_column(table, theirs, str(path))]) for ours, theirs in COLUMNS.items()}
    )


def _targets(cells: pd.Series, task: str, path: Path) -> Targets:
    """Pneumonia with other findings is pneumonia."""
    codes, texts = pd.factorize(cells.fillna(""))
    findings = [{_hyphenated(name) for name in text.split("|")} - {"no-finding"} for text in texts]
    if (strange := np.array([not found <= set(FINDINGS) for found in findings])[codes]).any():
        raise UserError(
            f"{path}: '{COLUMNS['findings']}' is empty or not a published finding in row "
            f"{some(cells.index[strange])}. Separate findings with '|', or write 'No Finding'."
        )
    if task == tasks.FINDINGS:
        entries = np.array([[name in found for name in FINDINGS] for found in findings])
        return Targets.of_findings(FINDINGS, entries[codes])
    if task == THREE_CLASS:
        labels = [2 if "pneumonia" in found else bool(found) for found in findings]
        return Targets(
            tasks.LABEL, np.array(labels, np.int64)[codes], ("no finding", "other finding", "pneumonia")
        )
    return Targets(
        tasks.LABEL, np.array([task in found for found in findings], np.int64)[codes], (f"no {task}", task)
    )


def _years(cells: pd.Series) -> pd.Series:
    """The first release writes 058Y, 011M or 005D, and has ages of over 400."""
    parts = cells.fillna("").str.upper().str.extract(r"^([0-9]+(?:\.[0-9]+)?) ?([YMWD]?)$")
    years = parts[0].astype(float) / parts[1].map(_UNITS_A_YEAR).astype(float)
    return years.where(years <= OLDEST)


def _published_test(listing: Listing, names: list[str]) -> np.ndarray | None:
    if not (path := listing.named("test_list.txt")):
        return None
    listed = set(path.read_text("utf-8-sig", errors="replace").lower().split())
    test = np.array([name.lower() in listed for name in names])
    if test.all() or not test.any():
        raise UserError(
            f"{path} lists {'all' if test.any() else 'none'} of the table's images. "
            "Move it away to have the data split by patient for you."
        )
    return test
