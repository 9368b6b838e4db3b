"""The commands that use a run's model."""

from pathlib import Path
from typing import Annotated, Any

import typer

import fairfl_flower as fairfl
from fairfl_flower.cli.options import Assignments, Files, Out, RunDir, settings_from, site_names
from fairfl_flower.cli.output import print_results, stdout
from fairfl_flower.deploy.logs import log_to_stderr

Site = Annotated[
    str | None, typer.Option(metavar="NAME", help="Use this site's own model or offsets, if the run has any.")
]


def evaluate(
    folder: RunDir,
    files: Files = None,
    assignments: Assignments = None,
    out: Out = None,
    site: Site = None,
    sites: Annotated[
        list[str] | None, typer.Option(metavar="NAME,...", help="Deployed sites that test it on their data.")
    ] = None,
    federation: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Their federation's folder. [default: the run's]")
    ] = None,
) -> None:
    """Test a finished model on other labelled data, with no training.

    Name the data with --set dataset.path=new.csv, or deployed sites with --sites.
    """
    settings = settings_from(assignments)
    if sites or federation:
        log_to_stderr()
    where: dict[str, Any] = {"site": site, "federation": federation, "sites": site_names(sites)}
    print_results(fairfl.evaluate(folder, *files or [], settings=settings, out=out, **where))


def predict(
    folder: RunDir,
    inputs: Annotated[
        Path, typer.Argument(metavar="INPUT", help="New images, records or rows: a file or folder.")
    ],
    out: Annotated[
        Path,
        typer.Option(
            metavar="FILE.csv",
            help="A new file: id, prediction, probabilities, model, flags. For masks, a folder.",
        ),
    ],
    site: Site = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="How a table is read: dataset.encoding=cp1252."),
    ] = None,
) -> None:
    """Classify new data, with the run's own preprocessing. --site also says how to read a table."""
    rows = fairfl.predict(folder, inputs, site=site, out=out, settings=settings_from(assignments))
    stdout.print(f"Predictions for {len(rows):,}: {out}")
    if flagged := sum(bool(row["flags"]) for row in rows):
        stdout.print(
            f"Unlike the training data, so not to be relied on: {flagged:,}. The flags column says why."
        )


def export(
    folder: RunDir,
    format: Annotated[str, typer.Option(metavar="onnx", help="The file's format.")] = "onnx",
    out: Annotated[
        Path | None, typer.Option(metavar="FILE", help="A new file. [default: in RUN_DIR]")
    ] = None,
    site: Site = None,
    raw: Annotated[
        bool, typer.Option("--raw", help="Take a table's own columns, or pictures of any size.")
    ] = False,
) -> None:
    """Write the model for use without PyTorch."""
    if format.lower() != "onnx":
        raise fairfl.UserError(f"--format: '{format}' is unknown. The one format is onnx.")
    stdout.print(f"Model: {fairfl.export(folder, site=site, out=out, raw=raw)}")
    if not raw:
        stdout.print("It takes encoded rows or resized images. With --raw, it takes them as they come.")
