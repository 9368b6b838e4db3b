"""Flower's own simulation runtime, through `flwr run` on a SuperLink that lasts for this run alone."""

import json
import os
import socket
import subprocess
import sys
import sysconfig
import tempfile
import time
import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

import psutil

from fairfl_flower.clients.compute import pick_device
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.errors import RunFailed
from fairfl_flower.offline import SWITCHES
from fairfl_flower.runtime.flower_app import app_files
from fairfl_flower.runtime.local_engine import usable_cores
from fairfl_flower.runtime.progress import announce
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.trees import Tree

START_SECONDS = 120
# Inherited by every process that the run starts, however it detaches, so that exactly those can be ended.
OWNER = "FAIRFL_FLOWER_OWNER"


def run_on_ray(folder: RunFolder) -> None:
    log_file = folder.path / "flower.log"
    # The other hosts of a cluster share the run folder's disk, but not this host's temporary folder.
    shared = folder.path.parent if os.environ.get("RAY_ADDRESS") else None
    with (
        tempfile.TemporaryDirectory(prefix=".fairfl-keys-", dir=shared) as key_folder,
        private_home() as (home, environment),
        log_file.open("a") as log,
    ):
        (app := home / "app").mkdir()
        for name, text in app_files(resume=folder.path, keys=key_folder).items():
            (app / name).write_text(text, encoding="utf-8")
        _start_superlink(environment, log)
        run_id = _flwr(environment, "run", str(app), "--federation-config", _resources(folder))["run-id"]
        with subprocess.Popen(["flwr", "log", run_id], env=environment, stdout=log, stderr=log) as follower:
            try:
                _follow_rounds(folder, follower)
            finally:
                follower.kill()
        # `flwr run --stream` exits 0 even when the ServerApp raised.
        while not (run := _flwr(environment, "ls", "--run-id", run_id)["runs"][0])["status"].startswith(
            "finished"
        ):
            time.sleep(1)
    if failure := folder.failure:
        raise failure
    if run["status"] != "finished:completed" or not folder.completed:
        raise RunFailed(f"{run.get('status-details') or run['status']}\nFlower's log is {log_file}.")


@contextmanager
def private_home() -> Iterator[tuple[Path, dict[str, str]]]:
    """A home folder and an environment in which Flower and Ray contact nothing but loopback.

    On leaving, every process that was started with this environment is ended.
    """
    with tempfile.TemporaryDirectory(prefix="ffl", ignore_cleanup_errors=True) as name:
        home = Path(name)
        # Without this file Ray asks the cloud providers' metadata addresses where it is running.
        (home / "ray_bootstrap_config.yaml").write_text("{}\n")
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            port = probe.getsockname()[1]
        environment = {
            **os.environ,
            **SWITCHES,
            OWNER: name,
            "HOME": name,
            "TMPDIR": name,
            "XDG_CACHE_HOME": os.environ.get("XDG_CACHE_HOME") or str(Path.home() / ".cache"),
            "FLWR_HOME": str(home / "flwr"),
            "FLWR_LOCAL_SUPERLINK_HTTP_API_PORT": str(port),
            # Keeps Ray's listeners on loopback, unless other hosts must reach them.
            **({} if os.environ.get("RAY_ADDRESS") else {"RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}),
            "NO_PROXY": ",".join(filter(None, [os.environ.get("NO_PROXY"), "127.0.0.1"])),
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")]),
            "PYTHONPATH": os.pathsep.join(str(Path(entry).resolve()) for entry in sys.path),
        }
        try:
            yield home, environment
        finally:
            _end_processes(name)


def owned_processes(owner: str) -> list[psutil.Process]:
    """Those marked as the owner's, and their children: Ray overwrites the environment of its workers."""
    owned = set()
    for process in psutil.process_iter():
        with suppress(psutil.Error):
            if process.environ().get(OWNER) == owner:
                owned |= {process, *process.children(recursive=True)}
    return list(owned)


def _end_processes(owner: str) -> None:
    # Again until none is left: one may start another in between.
    while processes := owned_processes(owner):
        for process in processes:
            with suppress(psutil.Error):
                process.kill()
        psutil.wait_procs(processes, timeout=1)


def _start_superlink(environment: dict[str, str], log: IO[str]) -> None:
    """`flwr run` uses the SuperLink that answers on its port."""
    port = environment["FLWR_LOCAL_SUPERLINK_HTTP_API_PORT"]
    command = ["flower-superlink", "--insecure", "--simulation", "--host", "127.0.0.1", "--port", port]
    superlink = subprocess.Popen(command, env=environment, stdout=log, stderr=log, start_new_session=True)
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + START_SECONDS
    while superlink.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), direct.open(f"http://127.0.0.1:{port}/health", timeout=5):
            return
        time.sleep(0.1)
    raise RunFailed(f"Flower's SuperLink did not start. Its log is {log.name}.")


def _resources(folder: RunFolder) -> str:
    runtime = folder.experiment.runtime
    cpus = min(max(runtime.threads, usable_cores() // (runtime.workers or sys.maxsize)), usable_cores())
    gpus = 1 / (runtime.workers or 1) if pick_device(runtime).type == "cuda" else 0.0
    nodes = len(simulated_sites(folder.experiment))
    return f"num-supernodes={nodes} client-resources-num-cpus={cpus} client-resources-num-gpus={gpus}"


def _follow_rounds(folder: RunFolder, follower: subprocess.Popen[bytes]) -> None:
    """Until the log ends, which it does when the run has finished."""
    planned, finished = folder.experiment.planned_rounds, 0
    while follower.poll() is None:
        time.sleep(0.2)
        for number, _ in folder.finished_rounds(first=finished + 1):
            announce(finished := number, planned)


def _flwr(environment: dict[str, str], *arguments: str) -> Tree:
    done = subprocess.run(
        ["flwr", *arguments, "--format", "json"], env=environment, capture_output=True, text=True
    )
    with suppress(ValueError):
        if (answer := json.loads(done.stdout))["success"]:
            return answer
    raise RunFailed(f"`flwr {arguments[0]}` failed: {(done.stdout + done.stderr).strip()}")
