"""The default engine: the ServerApp here, and the ClientApp on the in-process Grid."""

import sys
from pkgutil import resolve_name

import psutil
from flwr.app import Context, RecordDict

from fairfl_flower.clients.compute import pick_device
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.runtime.local_grid import SERVER_NODE, local_grid
from fairfl_flower.runtime.run_folder import RunFolder

SERVER_APP, CLIENT_APP = "fairfl_flower.server_app:app", "fairfl_flower.client_app:app"


def run_locally(folder: RunFolder) -> None:
    runtime, sites = folder.experiment.runtime, len(simulated_sites(folder.experiment))
    on_gpu = pick_device(runtime).type == "cuda"
    workers = min(runtime.workers or (1 if on_gpu else max(usable_cores() // runtime.threads, 1)), sites)
    # Neither CUDA nor OpenMP's threads survive a fork.
    fork = sys.platform == "linux" and not on_gpu and runtime.threads == 1
    # Imported before the fork, once for all workers.
    server_app, _ = resolve_name(SERVER_APP), resolve_name(CLIENT_APP)
    with local_grid(CLIENT_APP, sites, workers, fork=fork) as grid:
        server_app(
            grid, Context(grid.run.run_id, SERVER_NODE, {}, RecordDict(), {"resume": str(folder.path)})
        )


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
