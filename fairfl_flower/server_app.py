"""Flower's entry point on the server."""

import sys
import traceback

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp
from threadpoolctl import threadpool_limits

from fairfl_flower.deploy.deployed_run import serve_run
from fairfl_flower.deploy.processes import die_with_parent
from fairfl_flower.errors import RunFailed, UserError
from fairfl_flower.report import write_report
from fairfl_flower.runtime.local_grid import LocalGrid
from fairfl_flower.runtime.simulation import folder_for, simulate
from fairfl_flower.storage import write_atomically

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
            if not folder.completed:
                (serve_run if folder.is_deployed else simulate)(grid, context, folder)
        except Exception as failure:
            if not (isinstance(failure, RunFailed) or folder.is_deployed):
                raise
            known = isinstance(failure, RunFailed | UserError)
            reason = str(failure) if known else f"{type(failure).__name__}: {failure}"
            write_atomically(folder.error_file, f"{reason}\n\n{traceback.format_exc()}")
            if isinstance(grid, LocalGrid):
                raise
            # Flower stores what a ServerApp raises in clear, and the reason may quote a site's data.
            raise RunFailed(f"The run failed. {folder.error_file} says why.") from None
        finally:
            if folder.summary:
                write_report(folder.path)
