"""A table's `missing`, `recode`, `multiply` and encoding in ONNX: from columns to unscaled inputs."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self, TypeVar

import numpy as np
import pandas as pd
from onnx import TensorProto

from fairfl_flower.config.reading import EVERY_COLUMN, Reading
from fairfl_flower.datasets.names import NUMBER, columns_named, fold
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.summaries import Feature
from fairfl_flower.datasets.tables.columns import MISSING
from fairfl_flower.datasets.tables.numerals import CODE
from fairfl_flower.errors import UserError
from fairfl_flower.inference.onnx.graph import PREDICTION, PROBABILITIES, Steps

Value = TypeVar("Value")
# RE2's \s leaves out the no-break space and its like.
SPACE = r"[\s\pZ]"


@dataclass(frozen=True)
class RawColumn:
    """A feature as it stands in the file."""

    name: str
    feature: Feature
    # A cell -> what it stands for, or "" for a missing value.
    changes: dict[str, str]
    factor: float

    @classmethod
    def of(cls, feature: Feature, reading: Reading) -> Self:
        def own(by_column: Mapping[str, Value], default: Value) -> Value:
            return next((by_column[name] for name in columns_named([feature.name], by_column)), default)

        marks = [*reading.marks.get(EVERY_COLUMN, []), *own(reading.marks, [])]
        name = own({ours: theirs for theirs, ours in reading.rename.items()}, feature.name)
        return cls(
            name, feature, own(reading.recode, {}) | dict.fromkeys(marks, ""), own(reading.multiply, 1)
        )

    @property
    def is_text(self) -> bool:
        """Also a number for which the file has words."""
        worded = (cell for cell, meaning in self.changes.items() if meaning and not _is_number(cell))
        return self.feature.categories is not None or any(worded)


def raw_columns(schema: Schema, reading: Reading) -> list[RawColumn]:
    columns = [RawColumn.of(feature, reading) for feature in schema.features]
    for column in columns:
        if column.name in (PREDICTION, PROBABILITIES):
            raise UserError(f"--raw: the column '{column.name}' has an output's name. Export without --raw.")
    return columns


def read_rows(steps: Steps, columns: Iterable[RawColumn]) -> str:
    encoded = []
    for column in columns:
        kind = TensorProto.STRING if column.is_text else TensorProto.DOUBLE
        cells = steps("Unsqueeze", steps.input(column.name, kind, ["batch"]), [1])
        parts, missing = (_categories if column.feature.categories else _numbers)(steps, cells, column)
        parts += [missing] * column.feature.flags_missing
        encoded += [steps("Cast", part, to=TensorProto.FLOAT) for part in parts]
    return steps("Concat", *encoded, axis=1)


def _categories(steps: Steps, cells: str, column: RawColumn) -> tuple[list[str], str]:
    cells = _recoded(steps, cells, column)
    found = [_matches(steps, cells, _spelling(each)) for each in column.feature.categories or ()]
    return found, _is_empty(steps, cells)


def _numbers(steps: Steps, cells: str, column: RawColumn) -> tuple[list[str], str]:
    if column.is_text:
        cells = _recoded(steps, cells, column)
        # A cast would take 1,5 for 1. It refuses this text.
        sound = steps("Where", _matches(steps, cells, NUMBER), cells, ["not a number"])
        values = steps("Cast", steps("Where", _is_empty(steps, cells), ["NaN"], sound), to=TensorProto.DOUBLE)
    else:
        values = cells
        for cell, meaning in column.changes.items():
            if _is_number(cell):
                number = float(meaning) if _is_number(meaning) else np.nan
                values = steps("Where", steps("Equal", cells, float(cell)), number, values)
    missing = steps("IsNaN", values)
    return [steps("Where", missing, column.feature.mean, steps("Mul", values, float(column.factor)))], missing


def _recoded(steps: Steps, cells: str, column: RawColumn) -> str:
    """All at once, so that two values may swap."""
    recoded = cells
    for cell, meaning in column.changes.items():
        recoded = steps("Where", _matches(steps, cells, _spelling(cell)), [meaning], recoded)
    return recoded


def _is_empty(steps: Steps, cells: str) -> str:
    return _matches(steps, cells, "|".join(map(_literal, MISSING)))


def _matches(steps: Steps, cells: str, pattern: str) -> str:
    return steps("RegexFullMatch", cells, pattern=f"{SPACE}*(?:{pattern}){SPACE}*")


def _spelling(value: str) -> str:
    """A pattern for the value in any letter case, spacing or Unicode form, and for 1 as 1.0."""
    forms = {unicodedata.normalize(form, text) for form in ("NFC", "NFD") for text in (value, fold(value))}
    options = "|".join(f"{SPACE}+".join(map(_literal, form.split())) for form in sorted(forms))
    return f"(?i:{options})" + r"(?:\.0)?" * bool(re.fullmatch("-?[0-9]+", value))


def _literal(text: str) -> str:
    return "".join(letter if letter.isalnum() else rf"\x{{{ord(letter):x}}}" for letter in text)


def _is_number(text: str) -> bool:
    return bool(re.fullmatch(NUMBER, text.strip())) and not re.fullmatch(CODE, text.strip())


def sample_rows(columns: Iterable[RawColumn], count: int = 64) -> pd.DataFrame:
    """Ordinary values, those that are recoded, and gaps."""
    rng, frame = np.random.default_rng(0), {}
    for column in columns:
        feature = column.feature
        numbers = np.round(rng.normal(feature.mean, feature.std, count) / column.factor, 6).tolist()
        cells: list[Any] = [*(feature.categories or numbers), *column.changes, ""]
        if not column.is_text:
            cells = [float(cell) if _is_number(str(cell)) else np.nan for cell in cells]
        frame[column.name] = rng.choice(np.array(list(map(str, cells)) if column.is_text else cells), count)
    return pd.DataFrame(frame)
