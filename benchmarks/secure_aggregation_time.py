"""Times a deployed round with and without secure aggregation, on one federation on loopback.

PYTHONPATH=. python benchmarks/secure_aggregation_time.py [--model resnet18] [--sites 10] [--rounds 1]

Each site trains on one small batch, so nearly all the time is the exchange. The method is `balanced`: its
opening question sets up the first keys, so round 1 is like any later one. Run it on an idle machine.
"""

import argparse
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import fairfl_flower.api
from fairfl_flower.deploy.addresses import free_loopback_address
from fairfl_flower.deploy.provision import provision
from fairfl_flower.deploy.server_folder import ServerFolder
from fairfl_flower.deploy.submit import connect
from fairfl_flower.runtime.run_folder import RunFolder
from tests.deploy.fleet import Fleet, wait_until


def seconds_a_round(federation, out, settings, *, is_last):
    rounds = settings["training.rounds"]

    def skip_the_test(finished, _):
        """Only where no run follows, since the sites would still be busy with it."""
        if is_last and finished == rounds:
            raise KeyboardInterrupt

    with suppress(KeyboardInterrupt):
        fairfl_flower.api.submit(settings=settings, out=out, federation=federation, on_round=skip_the_test)
    folder = RunFolder.open(out)
    assert not any(journal["events"] for journal in folder.journals()), "A site missed an exchange."
    return (folder.journal_file(rounds).stat().st_mtime - folder.journal_file(0).stat().st_mtime) / rounds


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--sites", type=int, default=10)
    parser.add_argument("--rounds", type=int, default=1)
    options = parser.parse_args()
    settings = {
        "clients.count": max(options.sites, 40),
        "model.name": options.model,
        "strategy.name": "balanced",
        "training.rounds": options.rounds,
        "training.local_epochs": 1,
        "training.batch_size": 128,
        "runtime.quorum": 1,
    }
    with tempfile.TemporaryDirectory() as folder, Fleet(Path(folder)) as fleet:
        server, sites = ServerFolder(fleet.folder / "federation"), [f"site-{k}" for k in range(options.sites)]
        list(provision(server.path, str(free_loopback_address()), sites, simulated=True))
        fleet.fairfl("server").await_line("Listening")
        for site in sites:
            fleet.fairfl("client", server.path / "bundles" / site)
        control = connect(server)
        wait_until(lambda: time.sleep(0.5) or all(node.connected for node in control.nodes()))
        for name, secure in (("plain", False), ("secure", True)):
            asked = settings | {"privacy.secure_aggregation": secure}
            seconds = seconds_a_round(server.path, fleet.folder / name, asked, is_last=secure)
            print(f"{name}: {seconds:.1f} s a round", flush=True)


if __name__ == "__main__":
    main()
