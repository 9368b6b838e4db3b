"""Puts a server and four sites in network namespaces of their own, and makes things go wrong during a run.

PYTHONPATH=. python benchmarks/outage_drill.py [--out DIR]

One site loses power while it trains, another's cable is pulled, and then the server loses power.
It needs Linux, iproute2, nginx and root. The namespaces have no link to the host's network.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack
from pathlib import Path

from fairfl_flower.deploy.provision import provision
from tests.deploy.fleet import Fleet
from tests.deploy.network import Network

SITES = [f"site-{number}" for number in range(4)]
# The address of a Network's first host.
SERVER = "192.0.2.1"
# SCAFFOLD, because its sites keep state between rounds.
SETTINGS = ["clients.count=4", "strategy.name=scaffold", "training.rounds=24", "runtime.round_timeout=20"]
STARTED = time.monotonic()


def say(text):
    print(f"{time.monotonic() - STARTED:4.0f} s  {text}", flush=True)


def probe_from_a_site(federation, on):
    """The Control API, through the proxy and on the SuperLink's own port."""
    own_port = (federation / "running" / "control-address").read_text().rpartition(":")[2]
    script = f"""
import http.client, ssl
trust = ssl.create_default_context(cafile={str(federation / "bundles" / SITES[0] / "ca.crt")!r})
for port in (9443, {own_port}):
    connection = http.client.HTTPSConnection({SERVER!r}, port, context=trust, timeout=10)
    try:
        connection.request("POST", "/v1/control/list-nodes")
        print(connection.getresponse().status)
    except ConnectionRefusedError:
        print("closed")
"""
    answers = subprocess.check_output([*on(SITES[0]), sys.executable, "-c", script], text=True).split()
    say(f"From {SITES[0]}, the Control API is {answers[0]} at the proxy, and its own port is {answers[1]}.")
    assert answers == ["403", "closed"]


def kill_while_training(client, site):
    """A request's process is the only grandchild of a client."""
    while True:
        family = client.family()
        if any(process.ppid() != family[0].pid for process in family[1:] if process.is_running()):
            client.kill_all()
            say(f"{site} lost power in the middle of a round.")
            return
        time.sleep(0.005)


def drill(fleet, network):
    federation, run, on = fleet.folder / "federation", fleet.folder / "run", network.on
    list(provision(federation, SERVER, SITES, simulated=True))

    def start_site(site):
        return fleet.fairfl("client", federation / "bundles" / site, within=on(site))

    server = fleet.fairfl("server", within=on("server"))
    clients = {site: start_site(site) for site in SITES}
    server.await_line("Listening")
    probe_from_a_site(federation, on)
    submit = fleet.fairfl("submit", "--out", run, "--set", *SETTINGS, within=on("server"))

    submit.await_line("Rounds: 2/")
    kill_while_training(clients["site-1"], "site-1")
    start_site("site-1")
    submit.await_line("Rounds: 3/")
    network.plug("site-2", plugged=False)
    say("site-2 is cut off.")
    server.await_line("site-2 disconnected")
    network.plug("site-2", plugged=True)
    say("site-2 has its cable back.")
    for site in ("site-1", "site-2"):
        server.await_line(f"{site} connected", times=2)
        say(f"{site} is connected again.")
    submit.await_line(f"Rounds: {submit.output.count('Rounds: ') + 1}/")

    server.kill_all()
    say("The server lost power.")
    assert submit.status() == 1
    say(f"submit ended with status 1: {submit.output.splitlines()[-2]}")
    fleet.fairfl("server", within=on("server")).await_line("Listening")
    resume = fleet.fairfl("resume", run, within=on("server"))
    assert resume.status() == 0, resume.output
    first = next(line for line in resume.output.splitlines() if line.startswith("Rounds: "))
    say(f"resume ended with status 0. It began at '{first}'.")
    return json.loads((run / "summary.json").read_text())


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the logs and the run")
    out = parser.parse_args().out
    with ExitStack() as stack:
        if out:
            out.mkdir(parents=True)
        folder = out.resolve() if out else Path(stack.enter_context(tempfile.TemporaryDirectory()))
        network = stack.enter_context(Network())
        for host in ("server", *SITES):
            network.add(host)
        fleet = stack.enter_context(Fleet(folder))
        # No proxy of the host's can be reached from the namespaces.
        fleet.environment["no_proxy"] = SERVER
        summary = drill(fleet, network)
    print(f"The run is {summary['status']}, after {summary['rounds_completed']} rounds.")
    for site, results in summary["sites"].items():
        missed = [event["round"] for event in summary["events"] if event["site"] == site]
        print(f"{site}: missed rounds {missed}, test accuracy {results['accuracy']:.3f}")


if __name__ == "__main__":
    main()
