"""Columns for `dataset.patient`, `site` and `groups` that come from the images' DICOM headers."""

import math
import re
from contextlib import suppress
from datetime import date
from typing import Any

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.cache import decode_once
from fairfl_flower.datasets.images import dicom
from fairfl_flower.datasets.images.decoding import ImageFile, stream_of
from fairfl_flower.datasets.images.sets import ImageSet
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.errors import UserError

# DICOM's keyword -> other names for it. Not every keyword: the names of groups and sites reach the server.
FIELDS = {
    "PatientID": ("patient",),
    "PatientSex": ("sex",),
    "PatientAge": ("age",),
    "Manufacturer": (),
    "ManufacturerModelName": ("model", "modelname"),
    "InstitutionName": ("institution",),
}
_KEYWORDS = {name: keyword for keyword, others in FIELDS.items() for name in (keyword.lower(), *others)}
_IN_A_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12, "Y": 1, "": 1}
# The standard's limit for each of these fields.
_LONGEST = 64


def named_fields(settings: DatasetSettings, table: pd.DataFrame | None) -> dict[str, str]:
    """The settings' names for header fields, each with its keyword. A table's column comes first."""
    columns = set() if table is None else {fold(str(column)) for column in table.columns}
    roles = [("patient", settings.patient), ("site", settings.site)]
    roles += [("groups", name) for name, _ in settings.group_columns]
    roles += [("audit", name) for name, _ in settings.audit_columns]
    named = {}
    for key, name in roles:
        if name and fold(name) not in columns and (keyword := _KEYWORDS.get(re.sub("[ _-]", "", fold(name)))):
            if keyword == "PatientID" and key != "patient":
                raise UserError(
                    f"dataset.{key}: '{name}' would tell the server each patient's id. Remove it."
                )
            named[name] = keyword
    return named


def with_header_columns(
    table: pd.DataFrame | None, images: ImageSet, settings: DatasetSettings
) -> pd.DataFrame | None:
    """The table, which has a row for each image, with a column for each field that the settings name."""
    if not (named := named_fields(settings, table)):
        return table
    values = decode_once(
        images.names,
        lambda index: _values(images.fetch(index), list(named.values())),
        files=images.files,
        settings={"header": list(named.values())},
    )
    if not values["is_dicom"].any():
        return table
    columns = {}
    for (name, keyword), texts in zip(named.items(), values["texts"].T, strict=True):
        if (empty := texts == "").any() and name in (settings.patient, settings.site):
            raise UserError(
                f"dataset.{'patient' if name == settings.patient else 'site'}: there is no {keyword} in the "
                f"header of {some(np.array(images.names)[empty])}. Remove those images, or give '{name}' as "
                "a column of dataset.table."
            )
        column = pd.Series(texts, None if table is None else table.index, object).mask(empty)
        columns[name] = column.astype(float) if keyword == "PatientAge" else column
    return pd.DataFrame(columns) if table is None else table.assign(**columns)


def _values(file: ImageFile, keywords: list[str]) -> np.ndarray:
    with stream_of(file) as stream:
        header = dicom.read_elements(stream) if (is_dicom := dicom.is_dicom(file, stream)) else {}
    texts = [_age(header) if key == "PatientAge" else str(header.get(key) or "").strip() for key in keywords]
    return np.array((is_dicom, texts), [("is_dicom", "?"), ("texts", f"U{_LONGEST}", (len(texts),))])


def _age(header: Any) -> str:
    """In whole years, as stated, or else on the day of the study."""
    stated = str(header.get("PatientAge") or "").strip().upper()
    parts = re.fullmatch("([0-9]{1,3}) ?([DWMY]?)", stated)
    # Anonymisers write 000Y, whereas an infant's age is given in days, weeks or months.
    if parts and (int(parts[1]) or parts[2] not in ("Y", "")):
        return str(math.floor(int(parts[1]) / _IN_A_YEAR[parts[2]]))
    with suppress(ValueError):
        born, seen = (date.fromisoformat(str(header.get(key))) for key in ("PatientBirthDate", "StudyDate"))
        if born <= seen:
            return str(seen.year - born.year - ((seen.month, seen.day) < (born.month, born.day)))
    return ""
