"""The `fairfl` command: parse arguments, call the library, print."""

import atexit
import gc
import os
import signal
import sys
from pathlib import Path
from typing import Any

import typer
from typer.core import TyperCommand

from fairfl_flower.cli import compare, deploy, init, models, runs, site
from fairfl_flower.cli.options import repeat_flags
from fairfl_flower.cli.output import stderr
from fairfl_flower.errors import RunFailed, UserError, explain


class PlainCommand(TyperCommand):
    def get_help(self, ctx: Any) -> str:
        # Typer escapes "[default: ...]" for Rich even where Rich does not print the help.
        return super().get_help(ctx).replace("\\[", "[")


app = typer.Typer(
    help="Federated learning that serves every group at every site.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (
    init.init,
    runs.run,
    runs.resume,
    compare.compare,
    runs.check,
    runs.report,
    models.evaluate,
    models.predict,
    models.export,
    deploy.provision,
    site.enrol,
    deploy.admit,
    deploy.server,
    deploy.client,
    deploy.submit,
    deploy.compose,
    site.approve,
    site.audit,
):
    app.command(cls=PlainCommand)(command)


def main() -> None:
    # So that `my.module:name` finds a module in the current folder. Last, to hide no installed package.
    sys.path.append(str(Path.cwd()))
    # As for Ctrl-C, so that workers, daemons and keys are cleared away.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    # Spares the exit a second of collecting the objects that PyTorch's imports made.
    atexit.register(gc.freeze)
    try:
        app(list(repeat_flags(sys.argv[1:])), prog_name="fairfl")
    except Exception as error:
        if os.environ.get("FAIRFL_DEBUG"):
            raise
        known = isinstance(error, UserError | RunFailed)
        stderr.print(
            f"Error: {explain(error)}" + ("" if known else "\nSet FAIRFL_DEBUG=1 for the traceback.")
        )
        sys.exit(2 if isinstance(error, UserError) else 1)
