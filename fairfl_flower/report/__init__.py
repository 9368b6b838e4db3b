"""report.html, made from a run folder and nothing else."""

from pathlib import Path

from fairfl_flower.errors import UserError
from fairfl_flower.storage import write_atomically


def write_report(folder: str | Path) -> Path:
    """Writes the report.html of a run, and returns its path."""
    from fairfl_flower.report.run_page import run_page

    folder = Path(folder)
    page = run_page(folder)
    try:
        write_atomically(folder / "report.html", page)
    except PermissionError as error:
        raise UserError(f"Cannot write in {folder}: {error.strerror}. Use a copy of the folder.") from error
    return folder / "report.html"
