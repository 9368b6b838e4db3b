"""Runs docker-compose.yml's services from the image to a report, and makes things go wrong on the way.

PYTHONPATH=. python benchmarks/container_drill.py [--engine docker|buildah] [--out DIR]

One site is killed, another is cut off, and then the server is killed. The run insists on every site, so its
weights must equal those of a run in one process. Docker Compose is used where an engine answers, and
builds the image. Otherwise it takes root, buildah, iproute2, Compose, and the image from build_image.sh.
"""

import argparse
import json
import os
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file

from tests.deploy.containers import Buildah, Docker, await_line, succeeds
from tests.deploy.fleet import ROOT, wait_until

SITES = [f"site-{number}" for number in range(5)]
# SCAFFOLD, because its sites keep state between rounds.
EXPERIMENT = "strategies/scaffold.yaml --set training.rounds=8 runtime.quorum=1 runtime.connect_timeout=600"
STARTED = time.monotonic()


def say(text):
    print(f"{time.monotonic() - STARTED:4.0f} s  {text}", flush=True)


def drill(containers):
    def await_rounds(count):
        await_line(containers, "submit", "Rounds: ", containers.log("submit").count("Rounds: ") + count)

    containers.up()
    await_line(containers, "submit", "Rounds: 1/")
    say("Round 1 is done.")

    containers.kill("site-1")
    say("site-1 is killed, and started again.")
    containers.start("site-1")
    await_line(containers, "site-1", "Connected to", times=2)
    await_rounds(1)
    say("site-1 is back, and the run goes on.")

    containers.plug("site-2", plugged=False)
    say("site-2 is cut off.")
    await_line(containers, "server", "site-2 disconnected")
    containers.plug("site-2", plugged=True)
    say("The server has missed site-2, which is plugged in again.")
    await_rounds(1)
    say("site-2 is back, and the run goes on.")

    containers.kill("server")
    assert containers.status("submit") == 1, containers.log("submit")
    say("The server is killed, and submit has ended with status 1.")
    containers.start("server")
    await_line(containers, "server", "Listening", times=2)
    containers.run_in("server", "fairfl", "resume", "runs/deployed")
    say("The server is back, and resume has finished the run.")

    for name in ("server", *SITES):
        wait_until(lambda name=name: containers.is_healthy(name), lambda name=name: containers.log(name))
    say("Every health check passes.")
    # In the image too, since another build of PyTorch may round otherwise.
    containers.run_in(
        "server", "fairfl", "run", "--out", "runs/alone", *EXPERIMENT.split(), "runtime.workers=1"
    )


def check(runs):
    deployed, alone = (load_file(runs / name / "model.safetensors") for name in ("deployed", "alone"))
    assert deployed.keys() == alone.keys()
    assert all(np.array_equal(deployed[name], alone[name]) for name in alone), "The weights differ."
    summary = json.loads((runs / "deployed" / "summary.json").read_text())
    assert list(summary["sites"]) == SITES
    assert "site-4" in (runs / "deployed" / "report.html").read_text()
    say(f"{summary['rounds_completed']} rounds and a report. The weights equal the in-process run's exactly.")


def main():
    engines = {"docker": Docker, "buildah": Buildah}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--engine", choices=engines)
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the runs, and buildah's logs")
    options = parser.parse_args()
    engine = options.engine or ("docker" if succeeds("docker", "info") else "buildah")
    with ExitStack() as stack:
        folder = (options.out or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
        (runs := folder / "runs").mkdir(parents=True)
        runs.chmod(0o1777)
        variables = {
            "ARGS": f"--out runs/deployed {EXPERIMENT}",
            "FAIRFL_RUNS": str(runs),
            "FAIRFL_USER": f"{os.getuid()}:{os.getgid()}" if os.getuid() else "",
        }
        say(f"Starting the containers with {engine}.")
        drill(stack.enter_context(engines[engine](ROOT / "docker-compose.yml", variables, folder)))
        check(runs)


if __name__ == "__main__":
    main()
