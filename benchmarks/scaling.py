"""Time and memory as the sites, the data and the rounds grow. Linux only; run it on an idle machine.

python benchmarks/scaling.py

Each case is a whole `fairfl run` of MWR with LeNet-5 on random 28x28 images, dealt out by a site column.
"""

import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import numpy as np
import psutil

# Sites, examples in all, rounds.
CASES = [(10, 20_000, 2), (100, 20_000, 2), (1000, 20_000, 2), (10, 200_000, 2), (10, 20_000, 20)]


def load(path):
    """The loader. The path's name says how many sites and examples to make."""
    sites, examples = map(int, path.name.split("x"))
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(examples, 28, 28), dtype=np.uint8)
    return {"inputs": images, "labels": rng.integers(10, size=examples), "site": np.arange(examples) % sites}


def megabytes(process, key):
    with suppress(OSError):
        for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines():
            if line.startswith(f"{key}:"):
                return int(line.split()[1]) * 1024 / 1e6
    return 0


def measure(sites, examples, rounds):
    settings = [
        f"dataset={{name: 'scaling:load', path: {sites}x{examples}, site: site}}",
        f"training.rounds={rounds}",
    ]
    server = total = 0
    with tempfile.TemporaryDirectory() as out:
        command = [
            sys.executable,
            "-m",
            "fairfl_flower",
            "run",
            "--out",
            out,
            "--set",
            *settings,
            "runtime.device=cpu",
        ]
        started = time.perf_counter()
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        with psutil.Popen(command, cwd=Path(__file__).parent, **quiet) as process:
            while process.poll() is None:
                with suppress(psutil.Error):
                    server = max(server, megabytes(process, "Anonymous"))
                    total = max(total, sum(megabytes(each, "Pss") for each in (process, *process.children())))
                time.sleep(0.2)
        if process.returncode:
            sys.exit(f"Failed: {command}")
        return time.perf_counter() - started, server, total


def main():
    print("| Sites | Examples | Rounds | Seconds | Server, MB | All processes, MB |\n" + "| --- " * 6 + "|")
    for case in CASES:
        print("|", " | ".join(f"{value:,.0f}" for value in (*case, *measure(*case))), "|", flush=True)


if __name__ == "__main__":
    main()
