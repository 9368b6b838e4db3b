"""The bytes and exchanges of a round with and without secure aggregation, and how far the weights differ.

python benchmarks/secure_aggregation_bytes.py [--model resnet18] [--sites 10] [--strategy fedavg]

Bytes are those of the sealed messages in round 2, over all sites. The weights are compared after round 1.
"""

import argparse
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import numpy as np

import fairfl_flower
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.security.sealed_grid import SealedGrid


class Enough(BaseException):
    """The closing test would only take time."""


def measure(settings):
    checkpoints, exchanges, send = {}, Counter(), SealedGrid.send_and_receive

    def counting(*arguments, **options):
        exchanges[len(checkpoints)] += 1
        return send(*arguments, **options)

    def keep(finished, planned):
        checkpoints[finished] = RunFolder.open(out).load_checkpoint()
        if finished == planned:
            raise Enough

    with tempfile.TemporaryDirectory() as folder, patch.object(SealedGrid, "send_and_receive", counting):
        out = Path(folder, "run")
        with suppress(Enough):
            fairfl_flower.run(settings=settings, out=out, on_round=keep)
    before, after = (checkpoints[round]["traffic"] for round in (1, 2))
    return (
        [after[way] - before[way] for way in ("bytes_down", "bytes_up")],
        exchanges[2],
        checkpoints[1]["model"],
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--model", default="resnet18")
    parser.add_argument("--sites", type=int, default=10)
    parser.add_argument("--strategy", default="fedavg")
    options = parser.parse_args()
    settings = {
        "model.name": options.model,
        "clients.count": options.sites,
        "strategy.name": options.strategy,
        "training": {"rounds": 2, "local_epochs": 1, "batch_size": 256},
        "runtime.workers": 1,
    }
    plain, secure = (measure(settings | {"privacy.secure_aggregation": each}) for each in (False, True))
    for name, ((down, up), exchanges, _) in (("plain", plain), ("secure", secure)):
        print(f"{name}: {down / 1e6:.2f} MB down, {up / 1e6:.2f} MB up, {exchanges} exchange(s)")
    gap = max(np.abs(array - secure[2][name]).max() for name, array in plain[2].items())
    print(f"{sum(secure[0]) / sum(plain[0]):.4f} times the bytes; weights differ by at most {gap:.2g}")


if __name__ == "__main__":
    main()
