"""`fairfl submit`: starts a run on a federation's server, and follows it to its end."""

import logging
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.names import some
from fairfl_flower.deploy.control import Control, ServerDown
from fairfl_flower.deploy.deployed_run import Deployment, progress_of
from fairfl_flower.deploy.oversight.approvals import SHOWN_DIGITS
from fairfl_flower.deploy.oversight.waiting_grid import wait_in
from fairfl_flower.deploy.server_folder import ServerFolder
from fairfl_flower.errors import Mistake, RunFailed, UserError, suggestion
from fairfl_flower.models import check_settings
from fairfl_flower.report.findings import ABSENCES
from fairfl_flower.runtime.assembly import require_privacy_cover
from fairfl_flower.runtime.cross_check import tell_disagreements
from fairfl_flower.runtime.earlier import EarlierRun
from fairfl_flower.runtime.flower_app import app_files
from fairfl_flower.runtime.preflight import require_training
from fairfl_flower.runtime.progress import announce
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.strategies import composition_of

POLL_SECONDS = 0.5
# For a stopped ServerApp to let go of the folder, and for one that has to tell the SuperLink how it ended.
RELEASE_SECONDS, FAREWELL_SECONDS = 30, 3

logger = logging.getLogger(__name__)


def deployment_on(federation: Path, sites: Sequence[str], key: str) -> Deployment:
    """On `sites`, which the user gave as `key`, or else on all."""
    server = ServerFolder(federation.resolve())
    admitted = server.read().admitted
    chosen = list(dict.fromkeys(sites or admitted))
    if not chosen:
        raise UserError(f"{federation} has no sites. Add some: fairfl provision {federation} --sites a,b")
    for site in chosen:
        if site not in admitted:
            raise UserError(f"{key}: {federation} has no site '{site}'. {suggestion(site, admitted)}")
    return Deployment(server, chosen)


def create_run(experiment: Experiment, federation: Path, sites: Sequence[str], out: Path | None) -> RunFolder:
    """Checks what can be checked without any data. Raises UserError before anything is written."""
    key = "--sites" if sites else "dataset.sites"
    deployment = deployment_on(federation, sites or list(experiment.dataset.sites), key)
    require_training(experiment)
    check_settings(experiment.model)
    require_privacy_cover(experiment)
    if composition_of(experiment.strategy).halves.pools_sites:
        raise UserError(
            "strategy: pooling needs all sites' records in one place, so it runs only in simulation."
        )
    if (
        not EarlierRun.continued_by(experiment)
        and (weights := experiment.model.weights)
        and not weights.is_file()
    ):
        raise UserError(f"model.weights: there is no file {weights}.")
    connect(deployment.server)
    folder = RunFolder.create(out, experiment)
    with folder.beginning():
        deployment.save(folder)
    return folder


def connect(server: ServerFolder) -> Control:
    with suppress(OSError, ServerDown):
        control = Control(server, server.control_file.read_text())
        control.nodes()
        return control
    raise UserError(f"No server is running for {server.path}. Start it with: fairfl server {server.path}")


def run_deployed(folder: RunFolder) -> None:
    deployment = Deployment.of(folder)
    control = connect(deployment.server)
    try:
        run = control.start_run(app_files(resume=folder.path, submitted_from=Path.cwd()))
        try:
            Follower(folder, deployment.sites).follow(control, run)
        except BaseException:
            control.stop_run(run)
            _await_release(folder)
            raise
        reason = "" if folder.completed else _reason_for_failure(folder, control, run)
    except ServerDown:
        reason = "The server went down."
    if isinstance(mistake := folder.failure, Mistake):
        # The corrected experiment is a new run. Under a budget, though, the sites have paid for this one.
        if not folder.stages[0].checkpoint_file.exists() and folder.experiment.privacy.epsilon is None:
            folder.discard()
        raise mistake
    if not folder.completed:
        raise RunFailed(f"{reason}\n{folder.how_to_resume}")


def _reason_for_failure(folder: RunFolder, control: Control, run: int) -> str:
    deadline = time.monotonic() + FAREWELL_SECONDS
    while (ending := control.ending(run)) is None and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
    control.stop_run(run)
    if ending == "stopped":
        return "The run was stopped on the SuperLink."
    return str(folder.failure or ending or "The run's ServerApp was killed.")


class Follower:
    """Tells of finished rounds, of sites that come and go, and of what went wrong at them."""

    def __init__(self, folder: RunFolder, sites: Sequence[str]) -> None:
        self.folder, self.sites = folder, sites
        self.finished = -1
        self.connected: list[str] | None = None
        self.awaited: list[str] = []
        self.left_out: set[str] = set()

    def follow(self, control: Control, run: int) -> None:
        """Until the ServerApp lets go of the folder: Flower takes a minute to notice one that was killed."""
        while progress_of(self.folder, run) is None:
            self._tell_connected(control)
            if control.ending(run) is not None:
                break
            time.sleep(POLL_SECONDS)
        while self.folder.in_use:
            # A SuperLink that is down takes the ServerApp with it. One that is busy is no reason to stop.
            with suppress(ServerDown):
                self._tell_connected(control)
            self._tell_awaited()
            self._tell_rounds(progress_of(self.folder, run))
            time.sleep(POLL_SECONDS)
        self._tell_rounds(progress_of(self.folder, run))

    def _tell_connected(self, control: Control) -> None:
        online = {node.site for node in control.nodes() if node.connected}
        connected = [site for site in self.sites if site in online]
        if connected != self.connected:
            self.connected = connected
            absent = [site for site in self.sites if site not in online]
            logger.info(
                "Connected: %d of %d sites%s.%s",
                len(connected),
                len(self.sites),
                f" ({some(connected, 10)})" if connected else "",
                f" Not connected: {some(absent, 10)}." if absent else "",
            )

    def _tell_awaited(self) -> None:
        awaited, left_out = wait_in(self.folder.checkpoints)
        self._tell_left_out(left_out)
        if awaited and awaited != self.awaited:
            logger.info(
                "Waiting for approval at %s. There, `fairfl approve BUNDLE` shows it as run %s.",
                some(awaited, 10),
                self.folder.experiment_id[:SHOWN_DIGITS],
            )
        self.awaited = awaited

    def _tell_left_out(self, reasons: Mapping[str, str]) -> None:
        for site, reason in reasons.items():
            if site not in self.left_out:
                self.left_out.add(site)
                logger.warning("%s takes no part: %s.", site, reason.rstrip("."))

    def _tell_rounds(self, finished: int | None) -> None:
        if finished is None or finished <= self.finished:
            return
        if self.finished < 0:
            tell_disagreements(self.folder)
            self._tell_left_out(self.folder.left_out)
        # A resumed run's earlier rounds are not told again.
        for number, journal in self.folder.finished_rounds(
            finished if self.finished < 0 else self.finished + 1
        ):
            if number > finished:
                break
            for event in journal["events"]:
                if event["kind"] in ABSENCES:
                    logger.warning("Round %d, %s: %s.", number, event["site"], event["text"].rstrip("."))
            announce(number, self.folder.experiment.planned_rounds)
        self.finished = finished


def _await_release(folder: RunFolder) -> None:
    """So that `fairfl resume` can follow at once."""
    deadline = time.monotonic() + RELEASE_SECONDS
    while folder.in_use and time.monotonic() < deadline:
        time.sleep(POLL_SECONDS)
