"""The files of a run folder, read and checked."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from fairfl_flower.report.formats import HEADINGS
from fairfl_flower.report.summary import reading
from fairfl_flower.spreadsheet import iter_csv
from fairfl_flower.storage import load_state
from fairfl_flower.trees import Tree


class Point(NamedTuple):
    """A value in one round. `site` and `group` are empty where it is not for one of them."""

    quantity: str
    site: str
    group: str
    round: int
    value: float


@dataclass(frozen=True)
class RunFiles:
    folder: Path

    def validation(self) -> Iterator[Point]:
        with reading(path := self.folder / "history.csv"):
            for row in iter_csv(path):
                for quantity in ("loss", *HEADINGS):
                    if row[quantity] and math.isfinite(value := float(row[quantity])):
                        yield Point(quantity, row["site"], "", int(row["round"]), value)

    def traces(self) -> Iterator[Point]:
        with reading(path := self.folder / "traces.csv"):
            for row in iter_csv(path):
                if math.isfinite(value := float(row["value"])):
                    yield Point(row["quantity"], row["site"], row["group"], int(row["round"]), value)

    def settings(self) -> str:
        with reading(path := self.folder / "config.yaml"):
            return path.read_text(encoding="utf-8-sig")

    def sensor_samples(self) -> list[Tree]:
        path = self.folder / "sensors.safetensors"
        return load_state(path, "sensor samples")["samples"] if path.exists() else []
