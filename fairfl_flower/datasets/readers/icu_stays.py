"""The stays of the PhysioNet/CinC Challenge 2012 (Silva et al. 2012), each summarised to one row."""

import csv
import math
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.errors import UserError

MEASUREMENTS = (
    "Albumin", "ALP", "ALT", "AST", "Bilirubin", "BUN", "Cholesterol", "Creatinine", "DiasABP", "FiO2", "GCS",
    "Glucose", "HCO3", "HCT", "HR", "K", "Lactate", "MAP", "Mg", "Na", "NIDiasABP", "NIMAP", "NISysABP",
    "PaCO2", "PaO2", "pH", "Platelets", "RespRate", "SaO2", "SysABP", "Temp", "TroponinI", "TroponinT",
    "Urine", "WBC", "Weight",
)  # fmt: skip
DESCRIPTORS = ("RecordID", "Age", "Gender", "Height", "ICUType", "MechVent")
SEXES = {0.0: "F", 1.0: "M"}
ICU_TYPES = {1.0: "coronary", 2.0: "cardiac-surgery", 3.0: "medical", 4.0: "surgical"}
# The files hold slips such as a pH of 735. Any other parameter only has to be 0 or more.
PLAUSIBLE = {"pH": (6, 8.5), "Temp": (20, 45), "Height": (100, 250), "Weight": (20, 400)}
UNRECORDED = -1

_NAMES = {fold(name): name for name in (*MEASUREMENTS, *DESCRIPTORS)}


def stay_files(folder: Path) -> list[Path]:
    if not (files := sorted(folder.glob("[!.]*.txt"))):
        raise UserError(f"{folder} holds no stays. Each is a file such as 132539.txt.")
    return files


def read_stays(files: Sequence[Path]) -> tuple[pd.DataFrame, tuple[str, ...]]:
    """One row a stay, indexed by RecordID, and a note of the values left out."""
    rows, ids, implausible = [], [], 0
    with Problems() as problems:
        for file in files:
            with problems.noting():
                series, left_out = _read(file)
                rows.append(_summary(series))
                ids.append(f"{series['RecordID'][0]:.0f}" if series["RecordID"] else file.stem)
                implausible += left_out
    frame = pd.DataFrame(rows, index=ids)
    if frame.index.has_duplicates:
        twice = (file.name for file, again in zip(files, frame.index.duplicated(False), strict=True) if again)
        raise UserError(f"These files in {files[0].parent} share a RecordID: {some(twice)}. Keep one.")
    return frame, (f"{implausible:,} implausible measurements count as missing.",) if implausible else ()


def _read(file: Path) -> tuple[dict[str, list[float]], int]:
    """Each parameter's values in the file's order, which is that of time, and how many were left out."""
    series: dict[str, list[float]] = defaultdict(list)
    left_out = 0
    try:
        with file.open(encoding="utf-8-sig", newline="") as text:
            reader = csv.reader(text)
            rows = (row for row in reader if "".join(row).strip())
            if list(map(fold, next(rows, []))) != ["time", "parameter", "value"]:
                raise UserError(f"{file} is not a stay: its first line should be Time,Parameter,Value.")
            for _, parameter, cell in rows:
                value, name = float(cell), _NAMES.get(parameter.strip().lower())
                if name is None and parameter.strip():
                    raise UserError(f"{file}, row {reader.line_num}: '{parameter}' is no known parameter.")
                low, high = PLAUSIBLE.get(name or "", (0, 1e15))
                if name and low <= value <= high:
                    series[name].append(value)
                else:
                    left_out += value != UNRECORDED
    except OSError as error:
        raise UserError(f"Cannot read {file}: {error.strerror}.") from error
    except UnicodeError:
        raise UserError(f"{file} is not UTF-8 text.") from None
    except (ValueError, csv.Error):
        raise UserError(f"{file}, row {reader.line_num}: write a time, a parameter and a number.") from None
    return series, left_out


def _summary(series: dict[str, list[float]]) -> dict[str, object]:
    first = {name: next(iter(series[name]), math.nan) for name in DESCRIPTORS}
    row: dict[str, object] = {
        "age": first["Age"],
        "sex": SEXES.get(first["Gender"]),
        "icu_type": ICU_TYPES.get(first["ICUType"]),
        "height": first["Height"],
        "ventilated": float(any(series["MechVent"])),
    }
    for name in MEASUREMENTS:
        values = series[name] or [math.nan]
        row[f"{name}_min"], row[f"{name}_max"] = min(values), max(values)
        row[f"{name}_mean"], row[f"{name}_last"] = sum(values) / len(values), values[-1]
    return row
