"""report.html, made from a run folder and nothing else."""

from pathlib import Path


def write_report(folder: str | Path) -> Path:
    return Path(folder) / "report.html"
