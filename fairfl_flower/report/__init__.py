"""The reports, made from the folder of a run or comparison and nothing else."""

from pathlib import Path

from fairfl_flower.errors import UserError

# A common least count for published health statistics.
MIN_COUNT = 11
REPORT, SHAREABLE, MODEL_CARD = "report.html", "report-shareable.html", "model-card.md"


def write_report(folder: str | Path, *, min_count: int = MIN_COUNT) -> Path:
    """Writes report.html and returns its path.

    Beside it go a copy for sharing, without cells of under `min_count` test examples, and a run's model card
    or a comparison's CSV files.
    """
    # Only now, so that `fairfl --help` and a site do not wait for the templates.
    from fairfl_flower.report.manifest import is_comparison
    from fairfl_flower.storage import write_atomically

    if min_count < 2:
        raise UserError("--min-count should be 2 or more.")
    folder = Path(folder)
    try:
        for name, content in (_of_comparison if is_comparison(folder) else _of_run)(
            folder, min_count
        ).items():
            write_atomically(folder / name, content)
    except OSError as error:
        raise UserError(f"Cannot write {error.filename}: {error.strerror}.") from error
    return folder / REPORT


def _of_run(folder: Path, min_count: int) -> dict[str, str]:
    """The report comes last, since `resume` takes it to mean that the others are there."""
    from fairfl_flower.report.breakdown import Breakdown
    from fairfl_flower.report.model_card import model_card
    from fairfl_flower.report.run_page import run_page, shareable_page
    from fairfl_flower.report.suppression import suppressed

    results, files = Breakdown.read(folder), {}
    if results.summary.status == "completed":
        safe = suppressed(results, min_count)
        files[SHAREABLE] = shareable_page(folder, safe, min_count)
        if not results.summary.evaluation:
            files[MODEL_CARD] = model_card(folder, safe, min_count)
    return files | {REPORT: run_page(folder, results, min_count)}


def _of_comparison(folder: Path, min_count: int) -> dict[str, str]:
    from fairfl_flower.report import joining
    from fairfl_flower.report.comparison import read_comparison
    from fairfl_flower.report.comparison_page import comparison_page, shareable_comparison
    from fairfl_flower.spreadsheet import write_csv

    comparison = read_comparison(folder)
    write_csv(folder / "comparison.csv", comparison.columns, comparison.records())
    if any(comparison.joinings.values()):
        columns = [*comparison.manifest.entries[0].varied, *joining.COLUMNS]
        write_csv(folder / "joining.csv", columns, comparison.joining_records())
    else:
        (folder / "joining.csv").unlink(missing_ok=True)
    return {
        SHAREABLE: shareable_comparison(comparison, min_count),
        REPORT: comparison_page(comparison, folder, min_count),
    }
