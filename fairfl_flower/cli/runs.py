"""The commands for one run."""

from typing import Annotated

import typer

import fairfl_flower as fairfl
from fairfl_flower.cli import output
from fairfl_flower.cli.options import Assignments, Engine, Files, Out, RunDir, TensorBoard, settings_from
from fairfl_flower.report import MIN_COUNT


def run(
    files: Files = None,
    assignments: Assignments = None,
    out: Out = None,
    engine: Engine = "local",
    tensorboard: TensorBoard = None,
) -> None:
    """Train, then show how each site's groups are served.

    The method is MWR unless you name another. Where some sites' sensors are poor,
    use --set strategy.name=mwr-plus.
    """
    settings = settings_from(assignments)
    log = output.tensorboard_logger(tensorboard)
    with output.progress_bar("Rounds") as advance:
        summary = fairfl.run(*files or [], settings=settings, out=out, engine=engine, on_round=advance)  # type: ignore[arg-type]
    output.print_results(summary)
    log(summary["folder"])


def resume(folder: RunDir, engine: Engine = "local") -> None:
    """Continue a run from its last finished round."""
    with output.progress_bar("Rounds") as advance:
        summary = fairfl.resume(folder, engine=engine, on_round=advance)  # type: ignore[arg-type]
    output.print_results(summary)


def check(files: Files = None, assignments: Assignments = None) -> None:
    """Load the data; print the site x group counts and any problem."""
    settings = settings_from(assignments)
    output.print_findings(fairfl.check(*files or [], settings=settings))


def report(
    folder: RunDir,
    min_count: Annotated[
        int, typer.Option(metavar="N", help="The fewest test examples in a cell of the shareable copy.")
    ] = MIN_COUNT,
    tensorboard: TensorBoard = None,
) -> None:
    """Write a run's or a comparison's reports again."""
    log = output.tensorboard_logger(tensorboard)
    output.stdout.print(f"Report: {fairfl.write_report(folder, min_count=min_count)}")
    log(folder)
