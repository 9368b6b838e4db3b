"""The server's side of a simulated run, on whichever Grid."""

import logging
import os
import shlex
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from flwr.app import Context, Message, UserConfig
from flwr.common.constant import ErrorCode
from flwr.serverapp import Grid

from fairfl_flower.clients.digests import require_same_data
from fairfl_flower.clients.protocol import DESCRIBE
from fairfl_flower.config.layers import parse_assignments
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.errors import Halted
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.runtime.lineage import hand_down_ledgers
from fairfl_flower.runtime.local_engine import usable_cores
from fairfl_flower.runtime.local_grid import DEAD_WORKER
from fairfl_flower.runtime.preflight import preflight
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.runtime.samples import may_show_examples, save_sensor_samples
from fairfl_flower.runtime.stages import carry_out
from fairfl_flower.security.sealed_grid import SealedGrid
from fairfl_flower.security.simulated_keys import simulated_keys
from fairfl_flower.security.site_mod import STORAGE

SMALL_MODELS_BYTES, MOST_UNDER_WAY = 4 << 20, 256
NO_DIGESTS = (
    "Warning: this run began with a release that kept no digest of its data. Only what the sites told of it, "
    "such as sizes, classes and sums over training examples, can be checked: a changed test example cannot."
)


class SimulatedGrid(SealedGrid):
    """Stops the run for a fault of the machine. To leave the site out instead would change the result."""

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> Iterator[Message]:
        """The window is there to bound memory, so it widens for a small model."""
        messages, usual = iter(messages), self._window
        if (first := next(messages, None)) is None:
            return
        size = sum(
            len(each.data) for arrays in first.content.array_records.values() for each in arrays.values()
        )
        if size or first.metadata.message_type == DESCRIBE:
            self._window = max(usual, min(SMALL_MODELS_BYTES // (size + 1), MOST_UNDER_WAY))
        try:
            yield from super().send_and_receive(chain([first], messages), timeout=timeout)
        finally:
            self._window = usual

    def pull_messages(self, message_ids: Iterable[str]) -> Iterator[Message]:
        for reply in super().pull_messages(message_ids):
            if reply.has_error() and reply.error.code == STORAGE:
                raise Halted(reply.error.reason)
            # All that Flower says of a dead Ray actor, which it does not replace.
            if reply.has_error() and reply.error.code == ErrorCode.UNKNOWN:
                raise Halted(DEAD_WORKER)
            yield reply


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
    if folder.digests_file.exists() or not folder.stages[0].checkpoint_file.exists():
        require_same_data(folder.digests_file, sites)
    else:
        logging.getLogger(__name__).warning(NO_DIGESTS)
    hand_down_ledgers(folder, list(sites))
    if may_show_examples(folder.experiment) and not folder.is_evaluation:
        save_sensor_samples(folder.path / "sensors.safetensors", sites)
    # Enough to keep every core busy. A Ray cluster's size is not known here.
    workers = folder.experiment.runtime.workers or 0
    window = None if os.environ.get("RAY_ADDRESS") else max(4 * usable_cores(), 2 * workers)
    with simulated_keys(context, list(sites), folder.simulated_sites) as keys:
        carry_out(SimulatedGrid(grid, context.run_id, keys, window), folder)
