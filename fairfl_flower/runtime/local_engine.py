"""The default engine: the ServerApp here, and the ClientApp on the in-process Grid."""

import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pkgutil import resolve_name

import numpy as np
import psutil
from flwr.app import Context, RecordDict

from fairfl_flower.clients.compute import pick_device
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.plugins import importing, known_only_here
from fairfl_flower.runtime.flower_app import CLIENT_APP, SERVER_APP
from fairfl_flower.runtime.local_grid import SERVER_NODE, local_grid
from fairfl_flower.runtime.run_folder import RunFolder


def run_locally(folder: RunFolder) -> None:
    runtime, sites = folder.experiment.runtime, len(simulated_sites(folder.experiment))
    on_gpu = pick_device(runtime).type == "cuda"
    cores = 1 if on_gpu else max(usable_cores() // runtime.threads, 1)
    workers = min(runtime.workers or workers_for(sites, cores), sites)
    # Neither CUDA nor OpenMP's threads survive a fork.
    fork = sys.platform == "linux" and not on_gpu and runtime.threads == 1
    if fork:
        import_for_forks(folder.experiment)
    elif known_only_here(folder.experiment.model_dump_json()):
        workers = 1
    server_app = resolve_name(SERVER_APP)
    keep_freed_memory()
    with old_objects_spared(), local_grid(CLIENT_APP, sites, workers, fork=fork) as grid:
        server_app(
            grid, Context(grid.run.run_id, SERVER_NODE, {}, RecordDict(), {"resume": str(folder.path)})
        )


@contextmanager
def old_objects_spared() -> Iterator[None]:
    """The garbage collector would search PyTorch's objects again and again, and so copy them in a fork."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def keep_freed_memory() -> None:
    """glibc keeps up to twice the largest block under 32 MiB that was freed, and returns the rest.

    Without this block, each training step would fault the pages of its activations in again.
    """
    np.empty(31 << 20, np.uint8)


def import_for_forks(experiment: Experiment) -> None:
    """Once, instead of in every process. PyTorch's AdamW imports torch._dynamo on first use."""
    names = [SERVER_APP, CLIENT_APP]
    if experiment.training.optimizer == "adam":
        names += ["torch._dynamo"]
    if experiment.privacy.epsilon is not None:
        names += ["dp_accounting.rdp", "fairfl_flower.privacy.opacus_rules"]
    for name in names:
        with importing(name.partition(":")[0]):
            resolve_name(name)


def workers_for(sites: int, cores: int) -> int:
    """A few more than the cores, where that spares a round from ending with one site on many idle cores."""
    if sites > 4 * cores:
        return cores
    return next(
        count
        for count in range(cores, max(sites, cores) + 1)
        if not 0 < sites % count < cores or count >= sites
    )


def usable_cores() -> int:
    process = psutil.Process()
    return len(process.cpu_affinity()) if hasattr(process, "cpu_affinity") else psutil.cpu_count() or 1
