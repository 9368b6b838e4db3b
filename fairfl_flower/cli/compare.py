"""The command that compares methods."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from fairfl_flower import comparison
from fairfl_flower.cli import output
from fairfl_flower.cli.options import Assignments, Files, TensorBoard, settings_from
from fairfl_flower.errors import RunFailed, UserError

if TYPE_CHECKING:
    from fairfl_flower.metrics.paired import Estimate
    from fairfl_flower.report.comparison import Row

MAX_FAILURES = 10


def compare(
    out: Annotated[Path, typer.Option(metavar="DIR", help="The folder. Its finished runs are kept.")],
    files: Files = None,
    assignments: Assignments = None,
    strategies: Annotated[
        list[str] | None,
        typer.Option(metavar="A,B,...", help="Names, my.module:Class or preset files. [default: fedavg,mwr]"),
    ] = None,
    seeds: Annotated[
        int, typer.Option(metavar="N", help="How many seeds, counting up from the experiment's.")
    ] = 5,
    vary: Annotated[
        list[str] | None,
        typer.Option(metavar="KEY=A,B,...", help="Repeats the comparison for each value of a key."),
    ] = None,
    tensorboard: TensorBoard = None,
) -> None:
    """Run several methods on the same seeds, and say which differences are more than noise."""
    settings = settings_from(assignments)
    entries = [entry.strip() for given in strategies or ["fedavg,mwr"] for entry in given.split(",")]
    axes, log = _parse_axes(vary or []), output.tensorboard_logger(tensorboard)
    output.stderr.print("Checking each run's settings and data.")
    with output.progress_bar("Rounds of all runs") as advance:
        result = comparison.compare(
            *files or [],
            strategies=list(filter(None, entries)),
            seeds=seeds,
            settings=settings,
            vary=axes,
            out=out,
            on_round=advance if output.stderr.is_terminal else _now_and_then(advance),
        )
    _print_comparison(result["folder"])
    log(out)
    if failed := result["failed"]:
        details = "".join(f"\n{run}: {error}" for run, error in list(failed.items())[:MAX_FAILURES])
        raise RunFailed(
            f"{len(failed)} of the runs failed, and the figures leave them out. "
            f"The same command tries them again.{details}"
        )


def _parse_axes(axes: Sequence[str]) -> dict[str, list[Any]]:
    from fairfl_flower.config.layers import parse_assignments

    parsed: dict[str, list[Any]] = {}
    for axis in axes:
        key, _, values = (part.strip() for part in axis.partition("="))
        if key in parsed:
            raise UserError(f"--vary {key} is given twice. Put all its values in one, with commas between.")
        try:
            parsed |= parse_assignments([f"{key}=[{values}]"])
        except UserError:
            raise UserError(f"--vary {axis}: write KEY=A,B,..., as in --vary training.lr=0.01,0.1.") from None
    return parsed


def _now_and_then(advance: Callable[[int, int], None]) -> Callable[[int, int], None]:
    """For a log file: a line for each twentieth."""
    told = set()

    def tell(finished: int, planned: int) -> None:
        if (part := 20 * finished // planned) not in told:
            told.add(part)
            advance(finished, planned)

    return tell


def _print_comparison(folder: Path) -> None:
    from fairfl_flower.report.comparison import read_comparison
    from fairfl_flower.report.comparison_page import cost_cells

    read = read_comparison(folder)
    for title, rows in read.tables.items():
        _print_rates(f"{title}: test" if title else "Test", rows, read.rates)
        output.print_table(
            "Cost of a run",
            ["Method", "Seeds", "Seconds", "To sites", "From sites", "Sealing: bytes", "time"],
            (
                [row.entry.strategy, str(len(row.completed)), *cost_cells(row)]
                for row in rows
                if row.completed
            ),
        )
    output.stdout.print(
        "\nWTPR, BTPR: the worst and best group's true-positive rate. TPRD: their gap. TPRSD: the spread."
    )
    for title, methods in read.joinings.items():
        for each in methods:
            output.stdout.print(f"\nFrom alone to {each.strategy}{f', {title}' * bool(title)}:")
            output.print_statements(each.statements())
    for sentence in [*read.caveats, *read.notes]:
        output.stdout.print(sentence)
    output.stdout.print(f"Report: {folder / 'report.html'}")


def _print_rates(title: str, rows: Sequence["Row"], rates: Mapping[str, str]) -> None:
    from fairfl_flower.report.formats import percent, signed

    baseline = next((row.baseline.entry.strategy for row in rows if row.baseline), None)
    headings = ["Metric, method", "Mean", *([f"Against {baseline}", "Verdict"] if baseline else [])]
    lines = []
    for metric, heading in rates.items():
        lines.append([heading])
        for row in rows:
            result = row.result(metric)
            lines.append([f"  {row.entry.strategy}", _with_interval(result.value, percent)])
            if row.baseline:
                lines[-1] += [_with_interval(result.difference, signed), result.verdict or "no verdict"]
    output.print_table(f"{title} split, in %, over seeds (95% interval)", headings, lines)


def _with_interval(figure: "Estimate | None", show: Callable[[float], str]) -> str:
    if figure is None:
        return "n/a"
    return show(figure.mean) + (f" ({' to '.join(map(show, figure.interval))})" if figure.interval else "")
