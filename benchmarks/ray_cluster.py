"""Shows `--engine ray` attaching to an existing cluster: two Ray nodes of one core each, on loopback.

python benchmarks/ray_cluster.py

A Ray cluster listens on every interface, so this runs in a network namespace of its own (Linux, iproute2).
"""

import os
import subprocess
import sys
from pathlib import Path

import fairfl_flower as fairfl
from fairfl_flower.runtime.ray_engine import private_home

SETTINGS = {"training.rounds": 3, "runtime.device": "cpu"}


class WitnessSite(fairfl.Local):
    def finish(self):
        return {"node": os.environ.get("CLUSTER_NODE", "none")}


class Witness(fairfl.Method):
    """FedAvg that notes which Ray nodes trained."""

    local = WitnessSite

    def setup(self):
        self.nodes = {}

    def observe(self, round, updates):
        for update in updates:
            self.nodes[update.extra["node"]] = self.nodes.get(update.extra["node"], 0) + 1

    def outcome(self, test):
        return {"updates_by_node": self.nodes}


def main():
    if "--inside" not in sys.argv:
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, __file__, "--inside"])
    subprocess.run(["ip", "link", "set", "lo", "up"], check=True)
    settings = SETTINGS | {"strategy.name": "ray_cluster:Witness"}
    with private_home() as (home, environment):
        # `ray start` reports once that its usage statistics are off. That goes to a closed local port.
        environment |= {
            "RAY_USAGE_STATS_REPORT_URL": "http://127.0.0.1:9/",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
        }
        port = environment["FLWR_LOCAL_SUPERLINK_HTTP_API_PORT"]
        head = ["--head", f"--port={port}", "--include-dashboard=false", "--disable-usage-stats"]
        for name, role in (("head", head), ("second", [f"--address=127.0.0.1:{port}"])):
            command = ["ray", "start", *role, "--num-cpus=1", "--node-ip-address=127.0.0.1"]
            subprocess.run(
                command, env=environment | {"CLUSTER_NODE": name}, check=True, stdout=subprocess.DEVNULL
            )
        os.environ["RAY_ADDRESS"] = f"127.0.0.1:{port}"
        on_ray = fairfl.run(settings=settings, out=home / "on-ray", engine="ray")
        print(on_ray["outcome"])
        local = fairfl.run(settings=settings, out=home / "local")
        models = {Path(each["folder"], "model.safetensors").read_bytes() for each in (on_ray, local)}
    print("The weights equal the in-process run's." if len(models) == 1 else "The weights differ.")
    sys.exit(len(models) != 1 or set(on_ray["outcome"]["updates_by_node"]) != {"head", "second"})


if __name__ == "__main__":
    main()
