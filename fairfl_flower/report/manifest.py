"""comparison.json, which lists the runs of a comparison."""

from pathlib import Path
from typing import Any, Self

from pydantic import BaseModel, Field

from fairfl_flower.report.summary import read_versioned
from fairfl_flower.storage import write_atomically

MANIFEST, COMPARISON_VERSION = "comparison.json", 1


class Entry(BaseModel):
    """One method under one combination of the varied values."""

    strategy: str
    # Key -> value, as text.
    varied: dict[str, str]
    # Relative to the comparison's. It holds a run folder for each seed.
    folder: str
    is_baseline: bool
    # By dotted key, those of its settings that not all entries share.
    settings: dict[str, Any]

    def run(self, seed: int) -> str:
        return f"{self.folder}/seed-{seed}"


class Manifest(BaseModel):
    format_version: int = COMPARISON_VERSION
    seeds: list[int] = Field(min_length=1)
    entries: list[Entry] = Field(min_length=1)
    shared_settings: dict[str, Any]
    # Run -> why it failed. A run whose process died has no summary to say so.
    errors: dict[str, str] = {}

    @property
    def runs(self) -> list[str]:
        return [entry.run(seed) for entry in self.entries for seed in self.seeds]

    @classmethod
    def read(cls, folder: Path) -> Self:
        return read_versioned(folder / MANIFEST, cls, COMPARISON_VERSION)

    def write(self, folder: Path) -> None:
        write_atomically(folder / MANIFEST, self.model_dump_json(indent=1))


def is_comparison(folder: Path) -> bool:
    return (folder / MANIFEST).is_file()
