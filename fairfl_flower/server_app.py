"""Flower's entry point on the server."""

import sys
from contextlib import suppress

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from threadpoolctl import threadpool_limits

from fairfl_flower.deploy.deployed_run import serve_run
from fairfl_flower.deploy.processes import die_with_parent
from fairfl_flower.errors import Halted, RunFailed, UserError, as_failure
from fairfl_flower.inference.influence import write_influence
from fairfl_flower.report import write_report
from fairfl_flower.runtime.local_grid import LocalGrid
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.runtime.simulation import folder_for, simulate
from fairfl_flower.runtime.stored_files import require_whole
from fairfl_flower.storage import WriteFailed

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    if submitted_from := context.run_config.get("submitted_from"):
        # For `my.module:name`.
        sys.path.append(str(submitted_from))
        # Flower's own watch misses a dead SuperLink if the app is sending to it just then.
        die_with_parent()
    folder = folder_for(context.run_config)
    # One BLAS thread, so that the server's sums do not depend on the cores at hand.
    with folder.locked(), threadpool_limits(1, "blas"):
        try:
            _complete(grid, context, folder)
        except Exception as error:
            failure = as_failure(error)
            if isinstance(failure, Halted) and not folder.is_deployed:
                failure = Halted(f"{failure}\n{folder.how_to_resume}")
            recorded = _record(failure, folder)
            if isinstance(grid, LocalGrid):
                raise failure from error
            # Flower stores what a ServerApp raises in clear, and the reason may quote a site's data.
            raise RunFailed(f"The run failed. {recorded}") from None
    # Only the app that a user gives to `flwr run` has this key. Our commands print the results themselves.
    if "files" in context.run_config:
        _print_results(folder)


def _complete(grid: Grid, context: Context, folder: RunFolder) -> None:
    folder.clear_leftovers()
    if not folder.completed:
        require_whole(folder)
        (serve_run if folder.is_deployed else simulate)(grid, context, folder)
        folder.clear_leftovers()
    try:
        write_influence(folder.path)
        write_report(folder.path)
    except UserError as error:
        raise Halted(str(error)) from error


def _record(failure: RunFailed, folder: RunFolder) -> str:
    """Says where the reason is."""
    try:
        folder.save_failure(failure)
    except WriteFailed as error:
        return f"{error}\n{folder.how_to_resume}"
    with suppress(UserError):
        if folder.summary:
            write_report(folder.path)
    return f"{folder.error_file} says why."


def _print_results(folder: RunFolder) -> None:
    from fairfl_flower.cli.output import print_results, stdout

    summary = folder.summary or {}
    # Flower stores this in clear too, and a site's error may quote its data.
    events = [
        event | {"text": "it failed; the report says why"} if event["kind"] == "failed" else event
        for event in summary["events"]
    ]
    print_results(summary | {"events": events, "folder": folder.path})
    stdout.print(f"Run folder: {folder.path}")
