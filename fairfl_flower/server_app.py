"""Flower's entry point on the server."""

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from fairfl_flower.report import write_report
from fairfl_flower.runtime.simulation import folder_for, simulate

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    folder = folder_for(context.run_config)
    try:
        simulate(grid, context.run_id, folder)
    finally:
        if folder.summary:
            write_report(folder.path)
