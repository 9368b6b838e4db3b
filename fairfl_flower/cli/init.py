"""`fairfl init`."""

import shlex
import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from fairfl_flower.cli.output import stdout
from fairfl_flower.errors import UserError


def _flag(metavar: str, help: str) -> Any:
    return typer.Option(metavar=metavar, help=help)


def init(
    paths: Annotated[
        list[Path],
        typer.Argument(
            metavar="FILE_OR_FOLDER...", help="Tables, images or WFDB records: one for each site."
        ),
    ],
    out: Annotated[Path, _flag("FILE.yaml", "The experiment file to write.")] = Path("experiment.yaml"),
    label: Annotated[
        list[str] | None, _flag("COLUMN", "The column to predict. Repeat it if sites name it differently.")
    ] = None,
    groups: Annotated[
        str, _flag("COLUMN,...", "The columns by which results are split. [default: sex or gender]")
    ] = "",
    patient: Annotated[
        str | None, _flag("COLUMN", "The column of patient ids. [default: guessed by name]")
    ] = None,
    site: Annotated[
        str | None, _flag("COLUMN", "The column that names the site. [default: guessed by name]")
    ] = None,
    encoding: Annotated[str | None, _flag("NAME", "The encoding of any file that is not UTF-8.")] = None,
    sheet: Annotated[str | None, _flag("NAME", "The sheet to read, where a workbook has several.")] = None,
    header: Annotated[
        str | None, _flag("NAME,...", "The column names for any file without a header.")
    ] = None,
    table: Annotated[str | None, _flag("NAME", "Which of a folder's tables has the labels.")] = None,
    folders: Annotated[
        str | None,
        _flag("sites|classes", "Whether the top folders of nested image folders are sites or classes."),
    ] = None,
) -> None:
    """Write a commented experiment file from your data.

    It asks what the data cannot tell. The options give the answers beforehand.
    """
    from fairfl_flower.drafting import draft_experiment
    from fairfl_flower.drafting.questions import Answers
    from fairfl_flower.storage import write_atomically

    if out.exists():
        raise UserError(f"{out} already exists, and is never overwritten. Choose another --out.")
    names = [name.strip() for name in groups.split(",") if name.strip()]
    prompt = (lambda text: typer.prompt(text, prompt_suffix="\n> ")) if sys.stdin.isatty() else None
    answers = Answers(label or [], names, patient, site, encoding, sheet, header, table, folders, prompt)
    text = draft_experiment(paths, out, answers)
    write_atomically(out, text)
    stdout.print(f"{text}\nSaved as {out}. Next: fairfl check {shlex.quote(str(out))}")
