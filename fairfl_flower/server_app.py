"""Flower's entry point on the server."""

import traceback

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fairfl_flower.errors import RunFailed
from fairfl_flower.report import write_report
from fairfl_flower.runtime.local_grid import LocalGrid
from fairfl_flower.runtime.simulation import folder_for, simulate

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    folder = folder_for(context.run_config)
    try:
        simulate(grid, context, folder)
    except RunFailed as failure:
        folder.error_file.write_text(f"{failure}\n\n{traceback.format_exc()}", encoding="utf-8")
        if isinstance(grid, LocalGrid):
            raise
        # Flower stores what a ServerApp raises in clear, and the reason may quote a site's error.
        raise RunFailed(f"The run failed. {folder.error_file} says why.") from None
    finally:
        if folder.summary:
            write_report(folder.path)
