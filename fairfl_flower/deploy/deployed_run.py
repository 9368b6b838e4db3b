"""A run on a federation: what its folder records, and the server's side of it."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from flwr.app import Context
from flwr.serverapp import Grid

from fairfl_flower.deploy.oversight.waiting_grid import WaitingGrid
from fairfl_flower.deploy.server_folder import SealingKeys, ServerFolder
from fairfl_flower.runtime.progress import listening
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.runtime.stages import carry_out
from fairfl_flower.storage import load_state, save_state, write_atomically


@dataclass(frozen=True)
class Deployment:
    server: ServerFolder
    # Those that were asked to take part.
    sites: list[str]

    @classmethod
    def of(cls, folder: RunFolder) -> Self:
        stored = load_state(folder.deployment_file, "deployment")
        return cls(ServerFolder(Path(stored["federation"])), stored["sites"])

    def save(self, folder: RunFolder) -> None:
        stored = {"federation": str(self.server.path), "sites": self.sites}
        save_state(folder.deployment_file, "deployment", stored)


def serve_run(grid: Grid, context: Context, folder: RunFolder) -> None:
    def record(finished: int, planned: int = 0) -> None:
        write_atomically(_progress_file(folder), json.dumps([context.run_id, finished]))

    record(-1)
    deployment, runtime = Deployment.of(folder), folder.experiment.runtime
    keys, identity = SealingKeys(deployment.server), deployment.server.identity()
    fleet = WaitingGrid(grid, context.run_id, keys, identity, deployment.sites, runtime, folder.checkpoints)
    with listening(record):
        carry_out(fleet, folder)


def progress_of(folder: RunFolder, run: int) -> int | None:
    """The last finished round: -1 while the run opens, and None until its ServerApp holds the folder."""
    file = _progress_file(folder)
    found, finished = json.loads(file.read_bytes()) if file.exists() else (None, None)
    return finished if found == run else None


def _progress_file(folder: RunFolder) -> Path:
    return folder.checkpoints / "progress"
