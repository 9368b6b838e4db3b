"""provenance.json: when a run was made, with which software, from which data and from which model."""

import hashlib
from datetime import datetime
from pathlib import Path

from pydantic import BaseModel

from fairfl_flower.storage import read_json

PROVENANCE, PROVENANCE_VERSION = "provenance.json", 1
SHOWN_DIGITS = 12


class Origin(BaseModel):
    """Another run."""

    folder: str
    model: str
    # Runs from before this file have none.
    date: datetime | None = None

    def __str__(self) -> str:
        day = f", of {self.date:%Y-%m-%d}" if self.date else ""
        return f"{Path(self.folder).name} (model {self.model}{day})"


class Lineage(BaseModel):
    """Who can tell which patients a model has trained on, in this run or in one that it continues."""

    # By site, the id of the last of those runs that it took part in. The latest come first.
    last_runs: dict[str, str] = {}
    # The sites that had no list of an earlier run's patients.
    unlisted: list[str] = []

    @property
    def runs(self) -> tuple[str, ...]:
        return tuple(dict.fromkeys(filter(None, self.last_runs.values())))


class Provenance(BaseModel):
    format_version: int = PROVENANCE_VERSION
    date: datetime
    model: str
    # The server's.
    software: dict[str, str]
    # Each site's digest, unless privacy withholds it.
    data: dict[str, str | None]
    continues: Origin | None = None
    evaluates: Origin | None = None
    lineage: Lineage = Lineage()

    @property
    def facts(self) -> list[tuple[str, str]]:
        others = {"Continues": self.continues, "Tests": self.evaluates}
        return [
            ("Date", f"{self.date:%Y-%m-%d %H:%M} UTC"),
            ("Model", self.model),
            *((title, str(origin)) for title, origin in others.items() if origin),
            ("Software", ", ".join(f"{name} {version}" for name, version in self.software.items())),
        ]

    @property
    def digests(self) -> list[tuple[str, str]]:
        return [(f"Data of {site}", digest or "no digest, for privacy") for site, digest in self.data.items()]


def read_provenance(folder: Path) -> Provenance | None:
    return read_json(folder / PROVENANCE, Provenance, PROVENANCE_VERSION)


def origin_of(folder: Path, weights: Path | None = None) -> Origin:
    found = read_provenance(folder)
    model = model_name(weights or folder / "model.safetensors")
    return Origin(folder=str(folder.resolve()), model=model, date=found.date if found else None)


def model_name(weights: Path) -> str:
    """The start of what `sha256sum` prints for the file."""
    with weights.open("rb") as file:
        return f"sha256:{hashlib.file_digest(file, 'sha256').hexdigest()[:SHOWN_DIGITS]}"
