"""fastMRI+'s boxes and whole-scan findings, as one class for each slice."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd

from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.tables.files import find_column, read_table
from fairfl_flower.errors import UserError

CLASSES = ("normal", "abnormal")
NORMAL, ABNORMAL, UNKNOWN = 0, 1, -1
# Such as "Normal for age" and "Possible artifact".
NOT_A_FINDING = "^normal|artifact"


@dataclass(frozen=True)
class Annotations:
    path: Path
    # Scans are named by their files' stems. One that was not reviewed is unlabelled, not healthy.
    reviewed: set[str]
    # Scan -> its slices with a box round a finding.
    boxed: dict[str, list[int]]
    # The scans with a finding that is tied to no slice.
    diffuse: set[str]

    @classmethod
    def read(cls, path: Path) -> Self:
        columns = ["file", "slice", "study_level", "label"]
        table = read_table(path, key="dataset.table", text=columns)
        file, number, level, label = (table[find_column(table, name, str(path))] for name in columns)
        whole = level.fillna("").str.casefold() == "yes"
        number = pd.to_numeric(number, errors="coerce")
        if (faulty := file.isna() | label.isna() | ~(whole | ((number >= 0) & (number % 1 == 0)))).any():
            raise UserError(f"{path}: row {some(table.index[faulty])} lacks a file, a slice or a label.")
        finding = ~label.str.contains(NOT_A_FINDING, case=False)
        boxed = number[finding & ~whole].astype(int).groupby(file).agg(list).to_dict()
        return cls(path, _file_list(path) | set(file), boxed, set(file[finding & whole]))

    def labels(self, scan: str, slices: int) -> np.ndarray:
        labels = np.full(slices, UNKNOWN if scan in self.diffuse else NORMAL)
        boxed = self.boxed.get(scan, [])
        if max(boxed, default=0) >= slices:
            raise UserError(f"{self.path} marks slice {max(boxed)} of {scan}, which has 0 to {slices - 1}.")
        labels[boxed] = ABNORMAL
        return labels


def _file_list(table: Path) -> set[str]:
    path = table.with_name(f"{table.stem}_file_list.csv")
    try:
        return set(path.read_text(encoding="utf-8-sig").split())
    except (OSError, UnicodeError) as error:
        raise UserError(
            f"Cannot read {path}, fastMRI+'s list of reviewed scans. Put it beside {table.name}."
        ) from error
