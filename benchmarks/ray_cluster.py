"""Runs `flwr run` and `fairfl run --engine ray` on a Ray cluster of two nodes, and checks their results.

python benchmarks/ray_cluster.py

Each node has one core and a network namespace of its own, and one link joins the two, so nothing else can
reach them or be reached (Linux, iproute2). The model has a frozen backbone, which must travel only once.
"""

import json
import os
import shlex
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import safetensors.torch

import fairfl_flower as fairfl
from fairfl_flower.config.model import ModelSettings
from fairfl_flower.models import build_model
from fairfl_flower.runtime.ray_engine import private_home

ROOT = Path(__file__).parents[1].resolve()
NODES = {"head": "10.77.0.1", "second": "10.77.0.2"}
HEAD = f"{NODES['head']}:6379"
SITES, ROUNDS = 4, 3


def images(path):
    """The loader. It notes in `path` each node that reads the data."""
    # The driver, which runs the server, has no such variable.
    if node := os.environ.get("CLUSTER_NODE"):
        (path / node).touch()
    rng = np.random.default_rng(0)
    return {"inputs": rng.integers(256, size=(400, 8, 8), dtype=np.uint8), "labels": np.arange(400) % 2}


def start_cluster(environment):
    holder = subprocess.Popen(["unshare", "--net", "sleep", "infinity"], env=environment)
    while Path(f"/proc/{holder.pid}/ns/net").readlink() == Path("/proc/self/ns/net").readlink():
        time.sleep(0.05)
    subprocess.run(f"ip link add name head type veth peer name second netns {holder.pid}".split(), check=True)
    enter = {"head": [], "second": ["nsenter", "--net", f"--target={holder.pid}"]}
    roles = {"head": "--head --port=6379 --include-dashboard=false", "second": f"--address={HEAD}"}
    for node, address in NODES.items():
        for command in (
            "ip link set dev lo up",
            f"ip address add {address}/24 dev {node}",
            f"ip link set dev {node} up",
            # Ray learns its own address from the route to this one, which here is the node itself.
            f"ip route add local 8.8.8.8 dev lo src {address}",
        ):
            subprocess.run([*enter[node], *command.split()], check=True)
    for node, address in NODES.items():
        command = [
            *enter[node],
            "ray",
            "start",
            *roles[node].split(),
            "--num-cpus=1",
            f"--node-ip-address={address}",
        ]
        subprocess.run(
            command, env=environment | {"CLUSTER_NODE": node}, check=True, stdout=subprocess.DEVNULL
        )


def write_experiment(home):
    backbone = build_model(ModelSettings(name="resnet8"), (1, 8, 8), 10, seed=0)
    safetensors.torch.save_file(
        {name: each.contiguous() for name, each in backbone.state_dict().items()},
        home / "backbone.safetensors",
    )
    (home / "readers").mkdir()
    experiment = {
        "dataset": {"name": "ray_cluster:images", "path": "readers"},
        "clients": {"count": SITES},
        "model": {"name": "resnet8", "weights": "backbone.safetensors", "freeze": True},
        "training": {"rounds": ROUNDS},
        "runtime": {"device": "cpu"},
    }
    (file := home / "experiment.yaml").write_text(json.dumps(experiment))
    return file


def agrees(name, out, local, readers):
    nodes = sorted(file.name for file in readers.iterdir())
    for node in nodes:
        (readers / node).unlink()
    model, cost = (
        (out / "model.safetensors").read_bytes(),
        json.loads((out / "summary.json").read_text())["cost"],
    )
    same = model == (local / "model.safetensors").read_bytes()
    down, up = (cost[key] / len(model) / SITES for key in ("bytes_down", "bytes_up"))
    print(
        f"{name}: sites ran on {' and '.join(nodes)}; the weights {'equal' if same else 'differ from'} the "
        f"in-process run's; in {ROUNDS} rounds a site got {down:.2f} models' bytes and sent {up:.2f}.",
        flush=True,
    )
    return same and nodes == list(NODES) and down < 2 and up < 1


def main():
    if "--inside" not in sys.argv:
        os.execvp("unshare", ["unshare", "--map-root-user", "--net", sys.executable, __file__, "--inside"])
    # `ray start` reports once that its usage statistics are off, unless it has no address to report to.
    cluster = {
        "RAY_ADDRESS": HEAD,
        "RAY_USAGE_STATS_REPORT_URL": "none",
        "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
    }
    os.environ.update(cluster)
    with private_home() as (home, environment):
        os.environ["XDG_CACHE_HOME"] = environment["XDG_CACHE_HOME"] = str(home / "cache")
        experiment, local, readers = write_experiment(home), home / "local", home / "readers"
        fairfl.run(experiment, out=local)
        start_cluster(environment)
        run_config = f"files='{shlex.quote(str(experiment))}' out='{home / 'typed'}' keys='{home}'"
        resources = f"num-supernodes={SITES} client-resources-num-cpus=1"
        command = [
            "flwr",
            "run",
            ROOT,
            "--stream",
            "--federation-config",
            resources,
            "--run-config",
            run_config,
        ]
        subprocess.run(command, env=environment, check=True, stdout=sys.stderr)
        passed = agrees("flwr run", home / "typed", local, readers)
        fairfl.run(experiment, out=home / "engine", engine="ray")
        passed &= agrees("--engine ray", home / "engine", local, readers)
    sys.exit(not passed)


if __name__ == "__main__":
    main()
