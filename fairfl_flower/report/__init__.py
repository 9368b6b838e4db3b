"""report.html, made from the folder of a run or comparison and nothing else."""

from pathlib import Path

from fairfl_flower.errors import UserError
from fairfl_flower.spreadsheet import write_csv
from fairfl_flower.storage import write_atomically


def write_report(folder: str | Path) -> Path:
    """Writes report.html and returns its path. For a comparison, it writes comparison.csv too."""
    # Only now, so that `fairfl check` and a site do not wait for the templates.
    from fairfl_flower.report.comparison import read_comparison
    from fairfl_flower.report.comparison_page import comparison_page
    from fairfl_flower.report.manifest import is_comparison
    from fairfl_flower.report.run_page import run_page

    folder = Path(folder)
    try:
        if is_comparison(folder):
            comparison = read_comparison(folder)
            write_csv(folder / "comparison.csv", comparison.columns, comparison.records())
            write_atomically(folder / "report.html", comparison_page(comparison, folder))
        else:
            write_atomically(folder / "report.html", run_page(folder))
    except OSError as error:
        raise UserError(f"Cannot write {error.filename}: {error.strerror}.") from error
    return folder / "report.html"
