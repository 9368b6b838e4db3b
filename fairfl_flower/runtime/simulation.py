"""The server's side of a simulated run, on whichever Grid."""

import os
import shlex
import shutil
from pathlib import Path

from flwr.app import Context, UserConfig
from flwr.serverapp import Grid

from fairfl_flower.config.layers import parse_assignments
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.runtime.local_engine import usable_cores
from fairfl_flower.runtime.preflight import preflight
from fairfl_flower.runtime.rounds import RoundLoop
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.runtime.samples import save_sensor_samples
from fairfl_flower.security.sealed_grid import SealedGrid
from fairfl_flower.security.simulated_keys import simulated_keys


def folder_for(run_config: UserConfig) -> RunFolder:
    """The run folder that Flower's run config names, made now unless it is to be resumed."""
    given = {key: str(run_config.get(key, "")) for key in ("files", "set", "out", "resume")}
    if given["resume"]:
        return RunFolder.open(Path(given["resume"]))
    experiment = load_experiment(shlex.split(given["files"]), parse_assignments(shlex.split(given["set"])))
    preflight(experiment)
    folder = RunFolder.create(Path(given["out"]) if given["out"] else None, experiment)
    print(f"Run folder: {folder.path}", flush=True)
    return folder


def simulate(grid: Grid, context: Context, folder: RunFolder) -> None:
    sites = simulated_sites(folder.experiment)
    # They are real training images, which no privacy budget covers.
    if folder.experiment.privacy.epsilon is None:
        save_sensor_samples(folder.path / "sensors.safetensors", sites)
    # Enough to keep every core busy. A Ray cluster's size is not known here.
    workers = folder.experiment.runtime.workers or 0
    window = None if os.environ.get("RAY_ADDRESS") else max(4 * usable_cores(), 2 * workers)
    with simulated_keys(context, list(sites), folder.simulated_sites) as keys:
        RoundLoop(SealedGrid(grid, context.run_id, keys, window), folder).run()
    # It served only to resume.
    shutil.rmtree(folder.simulated_sites)
