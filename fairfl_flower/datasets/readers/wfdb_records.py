"""A user's own WFDB records, listed in a table with their labels."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.cache import decode_each
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.readers.unpacked import data_folder, files_below
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.signals.wfdb_files import Form, decode_record, read_records
from fairfl_flower.datasets.signals.wfdb_format import parts_of
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.roles import check_roles
from fairfl_flower.datasets.tables.files import find_column
from fairfl_flower.datasets.tables.findings import targets_in
from fairfl_flower.datasets.tables.own_table import read_own_table
from fairfl_flower.errors import UserError


def read(settings: DatasetSettings) -> Source:
    folder = data_folder(settings, "the records")
    if not (settings.table and settings.file and (settings.label or settings.findings)):
        raise UserError(
            "wfdb needs dataset.table (a table that lists the records), dataset.file (its column of record "
            "names) and dataset.label (its column of classes) or dataset.findings."
        )
    path = folder / settings.table
    table, table_notes = read_own_table(path, settings, "dataset.table", text=[settings.label])
    with Problems() as problems:
        with problems.noting():
            targets = targets_in(table, settings, path)
        with problems.noting():
            check_roles(table, settings)
        headers = _listed_headers(table[find_column(table, settings.file, "dataset.file")], folder, path)
        form = Form.of(settings, headers)
        signals, notes = read_records(headers, form)
    notes = (*table_notes, *notes)
    source = Source(signals, targets.labels, (), details=table, preprocessing=form.model_dump(), notes=notes)
    return source.with_targets(targets)


def read_new(settings: DatasetSettings, schema: Schema, path: Path) -> tuple[list[str], np.ndarray]:
    """One record, or all below a folder, in the form that the run trained on."""
    folder = path if path.is_dir() else path.parent
    headers = files_below(path, "*.hea", "INPUT") if path.is_dir() else [header_of(folder, path.name)]
    segments = {part for header in headers for part in parts_of(header) if part != header}
    headers = [header for header in headers if header not in segments] or headers
    form = Form.model_validate(schema.preprocessing)
    signals: list[np.ndarray] = []
    decode_each(
        [str(header) for header in headers],
        lambda index: decode_record(headers[index], form)["signal"],
        signals.append,
    )
    return [header.relative_to(folder).with_suffix("").as_posix() for header in headers], np.stack(signals)


def header_of(folder: Path, record: str) -> Path:
    """A record may be written with or without the ending of one of its files, and with either slash."""
    stem = re.sub(r"\.(hea|dat|mat)$", "", record.replace("\\", "/"), flags=re.IGNORECASE)
    return folder / f"{stem}.hea"


def _listed_headers(names: pd.Series, folder: Path, table: Path) -> list[Path]:
    if names.isna().any():
        raise UserError(
            f"{table}: '{names.name}' names no record in row {some(names.index[names.isna()])}. "
            "Fill in or remove those rows."
        )
    headers = names.map(lambda name: header_of(folder, name))
    if (again := headers.duplicated(keep=False)).any():
        rows = some(f"{name} in row {row}" for row, name in names[again].items())
        raise UserError(f"{table} lists a record more than once: {rows}. Keep one row for each.")
    return list(headers)
