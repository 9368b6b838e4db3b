"""The PTB Diagnostic ECG Database (Bousseljot et al. 1995): a folder of records for each patient."""

from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.names import fold
from fairfl_flower.datasets.readers.unpacked import data_folder, files_below
from fairfl_flower.datasets.signals.forms import TWELVE_LEADS
from fairfl_flower.datasets.signals.wfdb_files import Form, read_records
from fairfl_flower.datasets.signals.wfdb_format import header_lines
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.tables.files import as_text
from fairfl_flower.errors import UserError, suggestion

INFARCTION, HEALTHY, OTHER = "Myocardial infarction", "Healthy control", "Other"
TASKS = {
    "diagnosis": (
        HEALTHY, INFARCTION, "Cardiomyopathy", "Heart failure", "Bundle branch block", "Dysrhythmia",
        "Hypertrophy", "Valvular heart disease", "Myocarditis", OTHER,
    ),
    "infarction": (HEALTHY, INFARCTION),
}  # fmt: skip


def read(settings: DatasetSettings) -> Source:
    """The PTB Diagnostic ECG Database (Bousseljot et al. 1995; PhysioNet, ODC-By 1.0).

    `path` holds `patient001/` and so on. The class is the header's reason for admission: one of ten with
    `task: diagnosis`, the default, or infarction against healthy with `task: infarction`. `groups` may name
    `sex`, `age` and `smoker`. It needs the `medical` extra. Only four real records have been read.
    """
    task = fold(settings.task or "diagnosis")
    if task not in TASKS:
        raise UserError(f"dataset.task: ptb has no task '{settings.task}'. {suggestion(task, TASKS)}")
    folder = data_folder(settings, "patient001, patient002, ...")
    headers = files_below(folder, "patient*/*.hea")
    details = pd.DataFrame([_details(header) for header in headers]).apply(as_text)
    details["age"] = pd.to_numeric(details["age"], errors="coerce")
    diagnoses = details["reason"].dropna().map(_diagnosis)
    kept = diagnoses[diagnoses.isin(TASKS[task])]
    if kept.empty:
        raise UserError(f"No header below {folder} has a 'Reason for admission' that the task {task} uses.")
    left_out = {
        "give no reason for admission": len(headers) - len(diagnoses),
        "have a diagnosis outside this task": len(diagnoses) - len(kept),
    }
    notes = [
        f"{n:,} of {len(headers):,} records {why} and were left out." for why, n in left_out.items() if n
    ]
    headers = [headers[row] for row in kept.index]
    form = Form.of(settings, headers, TWELVE_LEADS)
    records = read_records(headers, form)
    return Source(
        records.signals,
        np.array([TASKS[task].index(name) for name in kept]),
        TASKS[task],
        details=details.loc[kept.index].reset_index(drop=True),
        patient="patient",
        preprocessing=form.model_dump(),
        notes=(*notes, *records.notes),
    )


def _details(header: Path) -> dict[str, str | None]:
    try:
        fields, comments = header_lines(header)
    except OSError as error:
        raise UserError(f"Cannot read {header}: {error.strerror}.") from error
    given = {fold(key): value for key, _, value in (comment.partition(":") for comment in comments)}
    if not fields:
        raise UserError(f"{header} is empty. Download it again.")
    return {
        "patient": header.parent.name,
        "reason": given.get("reason for admission"),
        **{key: given.get(key) for key in ("age", "sex", "smoker")},
    }


def _diagnosis(reason: str) -> str:
    """By its start, since heart failure is followed by a grade."""
    return next((name for name in TASKS["diagnosis"] if fold(reason).startswith(fold(name))), OTHER)
