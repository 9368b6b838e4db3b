"""Times `fairfl run` beside its peers on one job, as whole processes, one after another.

python benchmarks/peers.py PEERS_FOLDER --pfl-python PATH [--data FOLDER] [--repeats N] [--only NAME ...]

The job is FedAvg with LeNet-5 on Fashion-MNIST: five sites, two of them noisy, 12 rounds. The folder holds
job.py, plain_loop.py, pfl_research.py and the app stock-flower/. Run it on an idle machine.
"""

import argparse
import json
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import mean, median

from fairfl_flower.runtime.ray_engine import private_home

ROOT = Path(__file__).parents[1].resolve()
FILES = [str(ROOT / "datasets" / "fashion-mnist.yaml"), str(ROOT / "clients" / "two-noisy.yaml")]
# Those whose differences are no larger than a machine's drift.
REPEATED = ("fairfl", "pfl", "fairfl-mwr")
FIVE_NODES = ["--stream", "--federation-config", "num-supernodes=5 client-resources-num-cpus=1"]


def commands(options, out):
    # Like the peers, ours trains on all 60,000 images.
    settings = [f"dataset.path={options.data}", "dataset.validation_share=0", "runtime.device=cpu"]
    fairfl = [sys.executable, "-m", "fairfl_flower", "run", *FILES, "--out", out, "--set", *settings]
    run_config = f"files='{' '.join(FILES)}' set='{' '.join(settings)} strategy.name=fedavg' out='{out}'"
    return {
        "fairfl": [*fairfl, "strategy.name=fedavg"],
        "pfl": [options.pfl_python, "pfl_research.py"],
        "bare-loop": [sys.executable, "plain_loop.py"],
        "stock-flower": ["flwr", "run", "stock-flower", *FIVE_NODES],
        "fairfl-flwr-run": ["flwr", "run", ROOT, *FIVE_NODES, "--run-config", run_config],
        "fairfl-mwr": [*fairfl, "strategy.name=mwr"],
        "fairfl-bfloat16": [*fairfl, "strategy.name=fedavg", "training.precision=bfloat16"],
        "help": [sys.executable, "-m", "fairfl_flower", "--help"],
    }


def measure(name, options):
    """Seconds, accuracy, and the server's share of the time that went on sealing."""
    with private_home() as (home, environment):
        peers = shutil.copytree(options.peers, home / "peers")
        environment |= {"PYTHONPATH": f"{ROOT}:{peers}", "FASHION_MNIST": str(options.data)}
        command = list(map(str, commands(options, home / "run")[name]))
        started = time.perf_counter()
        done = subprocess.run(command, cwd=peers, env=environment, capture_output=True, text=True, check=True)
        seconds = time.perf_counter() - started
        if name.startswith("fairfl"):
            summary = json.loads((home / "run" / "summary.json").read_text())
            accuracy = mean(site["accuracy"] for site in summary["sites"].values())
            return seconds, f"{accuracy:.1%}", f"{summary['cost']['sealing_seconds'] / seconds:.2%}"
        return (
            seconds,
            "" if name == "help" else f"{float(re.findall(r'accuracy ([0-9.]+)', done.stdout)[-1]):.1%}",
            "",
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("peers", type=Path)
    parser.add_argument("--pfl-python", required=True, help="the Python of an environment with pfl")
    parser.add_argument("--data", type=Path, default=Path("/usr/share/datasets/fashion-mnist"))
    parser.add_argument("--repeats", type=int, default=3, help=f"of {', '.join(REPEATED)}")
    parser.add_argument("--only", nargs="+")
    options = parser.parse_args()
    results = {name: [] for name in options.only or commands(options, "")}
    for turn in range(options.repeats):
        for name, runs in results.items():
            # The others run in the middle turn, so that drift falls on both sides of them.
            if name in REPEATED or turn == options.repeats // 2:
                runs.append(measure(name, options))
                print(name, runs[-1], file=sys.stderr, flush=True)
    first = median(run[0] for run in next(iter(results.values())))
    print("| Program | Seconds | Against the first | Accuracy | Sealing |\n" + "| --- " * 5 + "|")
    for name, runs in results.items():
        seconds = [run[0] for run in runs]
        cells = [
            name,
            ", ".join(f"{each:.1f}" for each in seconds),
            f"{median(seconds) / first:.2f}",
            *runs[0][1:],
        ]
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
