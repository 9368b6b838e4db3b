"""Times a deployed round that has next to no work in it, beside a stock Flower app's.

PYTHONPATH=. python benchmarks/deployed_round.py [--rounds N] [--only NAME ...]

All run on `fairfl server` with two sites on loopback, and train the built-in example's network on one batch.
  stock                 FedAvg that trains and then evaluates, on stock SuperNodes: two exchanges a round
  fairfl-on-supernodes  this app on stock SuperNodes: one exchange
  fairfl                this app on `fairfl client`
  resnet18              the same with ResNet-18, of 45 MB each way; only if it is named
The first round is left out. Run it on an idle machine.
"""

import argparse
import json
import tempfile
import time
from itertools import pairwise
from pathlib import Path
from statistics import mean

import fairfl_flower.api
from fairfl_flower.deploy.addresses import free_loopback_address
from fairfl_flower.deploy.processes import flower_environment
from fairfl_flower.deploy.provision import provision
from fairfl_flower.deploy.server_folder import ServerFolder
from fairfl_flower.deploy.submit import connect
from fairfl_flower.runtime.flower_app import app_files
from tests.deploy.fleet import Fleet, wait_until

SITES = ["site-0", "site-1"]
# A small share of the example at each site.
SETTINGS = {
    "clients.count": 20,
    "strategy.name": "fedavg",
    "training.local_epochs": 1,
    "training.batch_size": 128,
    "runtime.quorum": 1,
}


def start_sites(fleet, server, name):
    for site in SITES:
        bundle = server.path / "bundles" / site
        if name in ("fairfl", "resnet18"):
            fleet.fairfl("client", bundle)
            continue
        fleet.start(
            site,
            "flower-supernode",
            *("--superlink", server.read().addresses[-1], "--root-certificates", bundle / "ca.crt"),
            *("--auth-supernode-private-key", bundle / "node.key", "--port", free_loopback_address().port),
            *("--node-config", f"bundle={json.dumps(str(bundle))}"),
            environment=flower_environment(bundle / "flwr"),
        )


def ends_of_our_rounds(fleet, server, rounds, model):
    fairfl_flower.api.submit(
        settings=SETTINGS | {"training.rounds": rounds, "model.name": model},
        out=fleet.folder / "run",
        federation=server.path,
    )
    journals = fleet.folder / "run" / "checkpoints" / "rounds"
    return [(journals / f"{round}.safetensors").stat().st_mtime for round in range(1, rounds + 1)]


def ends_of_stock_rounds(fleet, server, rounds):
    pyproject = app_files(rounds=str(rounds), ends=fleet.folder / "ends.json")["pyproject.toml"]
    for ours, theirs in (
        ("fairfl_flower.server_app:app", "app:server"),
        ("fairfl_flower.client_app:app", "app:client"),
    ):
        pyproject = pyproject.replace(ours, theirs)
    control = connect(server)
    app = Path(__file__).with_name("stock_app.py").read_text()
    run = control.start_run({"pyproject.toml": pyproject, "app.py": app})
    while (ending := control.ending(run)) is None:
        time.sleep(1)
    assert ending == "completed", ending
    return json.loads((fleet.folder / "ends.json").read_text())


def seconds_of_rounds(name, rounds):
    with tempfile.TemporaryDirectory() as folder, Fleet(Path(folder)) as fleet:
        server = ServerFolder(fleet.folder / "federation")
        list(provision(server.path, str(free_loopback_address()), SITES, simulated=True))
        fleet.fairfl("server").await_line("Listening")
        start_sites(fleet, server, name)
        control = connect(server)
        wait_until(lambda: time.sleep(0.5) or all(node.connected for node in control.nodes()))
        if name == "stock":
            ends = ends_of_stock_rounds(fleet, server, rounds)
        else:
            ends = ends_of_our_rounds(fleet, server, rounds, "resnet18" if name == "resnet18" else "mlp")
    return [later - earlier for earlier, later in pairwise(ends)]


def main():
    names = ["stock", "fairfl-on-supernodes", "fairfl"]
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rounds", type=int, default=5)
    parser.add_argument("--only", nargs="+", choices=[*names, "resnet18"], default=names)
    options, means = parser.parse_args(), {}
    for name in options.only:
        seconds = seconds_of_rounds(name, options.rounds)
        means[name] = mean(seconds)
        share = f", {means[name] / means['stock']:.2f} of stock" if "stock" in means else ""
        print(
            f"{name}: {means[name]:.1f} s a round ({min(seconds):.1f} to {max(seconds):.1f}){share}",
            flush=True,
        )


if __name__ == "__main__":
    main()
