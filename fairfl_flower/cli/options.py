"""Arguments that several commands share."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Annotated, Any

import typer

Files = Annotated[
    list[Path] | None,
    typer.Argument(metavar="[FILE.yaml ...]", help="Experiment files, merged left to right."),
]
Assignments = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=VALUE", help="Overrides a setting: training.rounds=20."),
]
Out = Annotated[
    Path | None, typer.Option(metavar="DIR", help="The run folder. [default: a new one in runs/]")
]
RunDir = Annotated[Path, typer.Argument(metavar="RUN_DIR", help="A run folder.")]
Engine = Annotated[str, typer.Option(metavar="local|ray", help="In-process, or Flower's Ray simulation.")]
TensorBoard = Annotated[Path | None, typer.Option(metavar="DIR", help="Also write TensorBoard logs there.")]


def repeat_flags(arguments: Sequence[str]) -> Iterator[str]:
    """`--set a=1 b=2` as `--set a=1 --set b=2`, and `--vary` alike. The parser would take b=2 for a file."""
    flag, is_value = None, False
    for argument in arguments:
        is_option = argument.startswith("--")
        if is_option and (name := argument.partition("=")[0]) in ("--set", "--vary"):
            flag = name
        if flag and "=" in argument and not (is_option or is_value or os.path.exists(argument)):  # noqa: PTH110
            yield flag
        yield argument
        is_value = is_option and "=" not in argument


def settings_from(assignments: list[str] | None) -> dict[str, Any]:
    from fairfl_flower.config.layers import parse_assignments

    return parse_assignments(assignments or [])


def site_names(lists: list[str] | None) -> list[str]:
    return [name.strip() for names in lists or [] for name in names.split(",") if name.strip()]
