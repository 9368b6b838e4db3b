"""Times a deployed round with next to no work in it, and weighs the server, for a fleet of a given size.

PYTHONPATH=. python benchmarks/fleet_size.py --sites 5 20 [--rounds N] [--out DIR]

Each site is a container from `fairfl compose`, with a small table of its own. One in five has a bad link.
One fleet is started, and shrinks from the largest size to the smallest, with a new server for each. The first
round is left out. It takes root, buildah, iproute2, Compose, build_image.sh's image, and an idle machine.
"""

import argparse
import json
import subprocess
import tempfile
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, suppress
from itertools import pairwise
from pathlib import Path
from statistics import mean

import numpy as np
import psutil

from fairfl_flower.deploy.compose import write_compose_file
from fairfl_flower.deploy.provision import provision
from tests.deploy.containers import Buildah, await_line
from tests.deploy.fleet import edit_site_file
from tests.tables.made import clinic, saved

# Each way.
BAD_LINK = {"delay": 0.1, "loss": 0.02}
DATASET = {"name": "csv", "label": "outcome", "groups": ["sex"]}
SETTINGS = ["strategy.name=fedavg", "training.local_epochs=1", "training.batch_size=128", "runtime.quorum=1"]


def make_federation(folder, sites):
    list(provision(folder / "federation", "fl.example.org", sites))
    (folder / "data").mkdir()
    for seed, site in enumerate(sites):
        table = saved(clinic(150, seed), folder / "data" / f"{site}.csv")
        edit_site_file(folder / "federation" / "bundles" / site, dataset=DATASET | {"path": str(table)})
    subprocess.run(["chown", "-R", "1000:1000", folder], check=True)
    write_compose_file(folder / "federation", folder / "compose.yaml", "fairfl-flower:local")
    (folder / "experiments" / "study.yaml").write_text(json.dumps({"dataset": DATASET}))


def usage(program):
    """Megabytes resident in each of its programs, and their CPU seconds. Shared pages count for each."""
    sizes, seconds = Counter(), 0
    for process in program.family():
        with suppress(psutil.Error):
            if "buildah" not in (name := process.name()) and name != "exe":
                sizes[name] += process.memory_info().rss / 1e6
                seconds += sum(process.cpu_times()[:2])
    return sizes, seconds


def measure(containers, folder, sites, rounds):
    out, server, peak = f"runs/{len(sites)}-sites", containers.lives["server"][-1], Counter()
    cpu_by_time = {}
    command = ["fairfl", "submit", "experiments/study.yaml", "--out", out, "--sites", ",".join(sites)]
    with ThreadPoolExecutor() as pool:
        run = pool.submit(
            containers.run_in, "server", *command, "--set", *SETTINGS, f"training.rounds={rounds}"
        )
        while not wait([run], timeout=1).done:
            sizes, cpu_by_time[time.time()] = usage(server)
            peak = max(peak, sizes, key=Counter.total)
        run.result()
    journals = folder / out / "checkpoints" / "rounds"
    ends = [(journals / f"{round}.safetensors").stat().st_mtime for round in range(1, rounds + 1)]
    seconds = [later - earlier for earlier, later in pairwise(ends)]
    first, last = np.interp([ends[0], ends[-1]], list(cpu_by_time), list(cpu_by_time.values()))
    parts = ", ".join(f"{name} {size:.0f}" for name, size in peak.items())
    print(
        f"{len(sites)} sites: {mean(seconds):.1f} s a round ({min(seconds):.1f} to {max(seconds):.1f}). "
        f"The server takes {(last - first) / len(seconds):.1f} CPU seconds a round, "
        f"and at its peak {peak.total():.0f} MB ({parts}).",
        flush=True,
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--sites", type=int, nargs="+", default=[5, 20])
    parser.add_argument("--rounds", type=int, default=6)
    parser.add_argument("--out", type=Path, help="a new folder in which to keep the logs and the runs")
    options = parser.parse_args()
    sites = [f"site-{number}" for number in range(max(options.sites))]
    with ExitStack() as stack:
        folder = (options.out or Path(stack.enter_context(tempfile.TemporaryDirectory()))).resolve()
        make_federation(folder, sites)
        links = dict.fromkeys(sites[::5], BAD_LINK)
        containers = stack.enter_context(Buildah(folder / "compose.yaml", {}, folder, links))
        containers.up()
        for life, size in enumerate(sorted(options.sites, reverse=True), 1):
            if life > 1:
                for name in ("server", *sites[size:]):
                    containers.kill(name)
                containers.start("server")
            for site in sites[:size]:
                await_line(containers, "server", f"{site} connected", times=life)
            measure(containers, folder, sites[:size], options.rounds)


if __name__ == "__main__":
    main()
