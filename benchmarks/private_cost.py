"""The figures of docs/results.md: what a round costs with privacy.epsilon and without, on one core.

python benchmarks/private_cost.py [--data FOLDER]
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np

import fairfl_flower as fairfl

ROOT = Path(__file__).parents[1]
FILES = (ROOT / "datasets/fashion-mnist.yaml", ROOT / "clients/two-noisy.yaml")
# Model and batch size.
CASES = [("lenet5", 128), ("mlp", 128), ("mlp", 512)]
ROUNDS = 3


def round_seconds(settings):
    """The quickest round, from one checkpoint to the next: training, validation, sealing and the ledger."""
    stamps = []
    with tempfile.TemporaryDirectory() as folder:
        settings |= {"training.rounds": ROUNDS, "strategy.name": "fedavg", "runtime.workers": 1}
        fairfl.run(
            *FILES,
            settings=settings,
            out=Path(folder, "run"),
            on_round=lambda *_: stamps.append(time.perf_counter()),
        )
    return np.diff(stamps).min()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the folder of Fashion-MNIST's four files")
    data = parser.parse_args().data
    print("| Model | Batch size | Plain round | Private round | Ratio |\n" + "| --- " * 5 + "|")
    for model, size in CASES:
        settings = {"model.name": model, "training.batch_size": size, "runtime.device": "cpu"}
        settings |= {"dataset.path": data} if data else {}
        plain, private = (round_seconds(settings | more) for more in ({}, {"privacy.epsilon": 8}))
        print(f"| {model} | {size} | {plain:.2f} s | {private:.2f} s | {private / plain:.1f} |", flush=True)


if __name__ == "__main__":
    main()
