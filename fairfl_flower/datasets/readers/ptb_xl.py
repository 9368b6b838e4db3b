"""PTB-XL (Wagner et al. 2020): ten-second ECGs, whose statements map to five diagnostic superclasses."""

import ast
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.readers.unpacked import data_folder, file_below
from fairfl_flower.datasets.signals.forms import TWELVE_LEADS
from fairfl_flower.datasets.signals.wfdb_files import Form, read_records
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.tables.columns import as_text, is_numeric
from fairfl_flower.datasets.tables.files import find_column, read_table
from fairfl_flower.datasets.targets import Targets
from fairfl_flower.errors import UserError, suggestion

SUPERCLASSES = ("NORM", "MI", "STTC", "CD", "HYP")
VALIDATION_FOLD, TEST_FOLD = 9, 10
LOW_RATE = 100
# In a site's training folds.
FEWEST_PATIENTS = 10
COLUMNS = ("patient_id", "age", "sex", "scp_codes", "strat_fold", "filename_lr", "filename_hr")


def read(settings: DatasetSettings) -> Source:
    """PTB-XL (Wagner et al. 2020; PhysioNet, CC BY 4.0): ten-second ECGs. It needs the `medical` extra.

    `path` holds `ptbxl_database.csv`, `scp_statements.csv` and `records100/`, or `records500/` for a higher
    `sample_rate`. Fold 10 is the test split and fold 9 is validation. A record has a superclass (NORM, MI,
    STTC, CD or HYP) if any of its statements does, at any likelihood; records with none are left out.

    `task` is `superclass` (the default, for records with exactly one), one superclass against the rest, or
    `findings` for all five at once. `groups` and `site` may name any column, such as `sex`, `age` or
    `device`. Sites with under 10 training patients are joined as `others`, and the age 300 is read as 90.
    """
    task = (settings.task or "superclass").upper()
    if task not in ("SUPERCLASS", "FINDINGS", *SUPERCLASSES):
        choices = suggestion(task, ("superclass", "findings", *SUPERCLASSES))
        raise UserError(f"dataset.task: ptb-xl has no task '{settings.task}'. {choices}")
    path = file_below(data_folder(settings, "ptbxl_database.csv"), "ptbxl_database.csv")
    table = read_table(path)
    table = table.rename(columns={find_column(table, name, str(path)): name for name in COLUMNS})
    found = _superclasses(table["scp_codes"], path)
    count = found.sum(axis=1)
    classes: tuple[str, ...]
    if task in ("SUPERCLASS", "FINDINGS"):
        classes, labels, kept = (
            SUPERCLASSES,
            found.argmax(axis=1),
            count > 0 if task == "FINDINGS" else count == 1,
        )
    else:
        classes, labels, kept = (f"not {task}", task), found[:, SUPERCLASSES.index(task)], count > 0
    left_out = {"no diagnostic statement": count == 0, "several superclasses": ~kept & (count > 1)}
    if site := settings.site and find_column(table, settings.site, "dataset.site"):
        placed = table[site].notna().to_numpy()
        left_out[f"no {site}"], kept = kept & ~placed, kept & placed
    notes = [
        f"{rows.sum():,} of {len(table):,} records have {why} and were left out."
        for why, rows in left_out.items()
        if rows.any()
    ]
    table = table[kept]
    if site:
        table = table.assign(**{site: _site_names(table[site])})
        if len(small := _too_small(table, site)) > 1:
            table[site] = table[site].mask(table[site].isin(small), "others")
            notes.append(f"{some(small)} share the site 'others': a site needs {FEWEST_PATIENTS} patients.")
    names = table["filename_lr" if settings.sample_rate <= LOW_RATE else "filename_hr"]
    if settings.sample_rate > LOW_RATE and not (path.parent / "records500").is_dir():
        raise UserError(f"dataset.sample_rate: above {LOW_RATE} Hz needs {path.parent / 'records500'}.")
    headers = [path.parent / f"{name}.hea" for name in names]
    form = Form.of(settings, headers, TWELVE_LEADS)
    records = read_records(headers, form)
    source = Source(
        records.signals,
        labels[kept].astype(np.int64),
        classes,
        test=(table["strat_fold"] == TEST_FOLD).to_numpy(),
        validation=(table["strat_fold"] == VALIDATION_FOLD).to_numpy(),
        # The publisher writes 300 for every age over 89.
        details=table.assign(
            sex=table["sex"].map({0: "male", 1: "female"}), age=table["age"].replace(300, 90)
        ),
        patient="patient_id",
        preprocessing=form.model_dump(),
        notes=(*notes, *records.notes),
    )
    if task == "FINDINGS":
        return source.with_targets(Targets.of_findings(SUPERCLASSES, found[kept]))
    return source


def _site_names(column: pd.Series) -> pd.Series:
    """The publisher pads the names of devices, and numbers the recording sites."""
    return (f"{column.name}-" if is_numeric(column) else "") + as_text(column).str.split().str.join(" ")


def _too_small(table: pd.DataFrame, site: str) -> pd.Index:
    """The sites with too few training patients of their own and, if too few together, the next smallest."""
    is_own = table.groupby("patient_id")[site].transform("nunique") == 1
    sizes = table[is_own & (table["strat_fold"] < VALIDATION_FOLD)].groupby(site)["patient_id"].nunique()
    sizes = sizes.reindex(table[site].unique(), fill_value=0).sort_values(kind="stable")
    together = (sizes.cumsum() >= FEWEST_PATIENTS).argmax() + 1
    return sizes.index[: max((sizes < FEWEST_PATIENTS).sum(), together)]


def _superclasses(codes: pd.Series, path: Path) -> np.ndarray:
    """Records x SUPERCLASSES: whether any statement, at any likelihood, belongs to it."""
    legend = path.with_name("scp_statements.csv")
    statements = read_table(legend)
    column = statements[find_column(statements, "diagnostic_class", str(legend))]
    superclass = dict(zip(statements.iloc[:, 0], column, strict=True))
    found = []
    for row, text in codes.items():
        try:
            names = {superclass[code] for code in ast.literal_eval(text)}
        except (ValueError, SyntaxError, TypeError, KeyError) as error:
            raise UserError(
                f"{path}, row {row}: scp_codes is damaged, or has a statement that {legend.name} lacks. "
                "Download both again."
            ) from error
        found.append([name in names for name in SUPERCLASSES])
    return np.array(found)
