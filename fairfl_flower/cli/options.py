"""Arguments that several commands share."""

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
RunDir = Annotated[Path, typer.Argument(metavar="RUN_DIR", help="A run folder.")]
Engine = Annotated[str, typer.Option(metavar="local|ray", help="In-process, or Flower's Ray simulation.")]
TensorBoard = Annotated[Path | None, typer.Option(metavar="DIR", help="Also write TensorBoard logs there.")]


def files_and_settings(
    files: list[Path] | None, assignments: list[str] | None
) -> tuple[list[Path], dict[str, Any]]:
    """`--set a=1 b=2` means two settings, although the parser takes the second for a file."""
    from fairfl_flower.config.layers import parse_assignments

    stray = [file for file in files or [] if assignments and "=" in str(file) and not file.exists()]
    settings = parse_assignments([*(assignments or []), *map(str, stray)])
    return [file for file in files or [] if file not in stray], settings
