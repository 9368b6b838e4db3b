"""Helpers that the tests share."""

import gzip
import os
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

ROOT = Path(__file__).parents[1]
# Public data sets that are too large, or not ours, to ship.
DATA = Path(os.environ.get("FAIRFL_TEST_DATA", ROOT.parent / "shared" / "data"))
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")

# toy-digits in this process, in a fraction of a second.
QUICK = {
    "clients.count": 3,
    "training.rounds": 3,
    "training.local_epochs": 1,
    "training.batch_size": 64,
    "runtime.workers": 1,
    "runtime.device": "cpu",
}


def require(path):
    """The path, or a skip where the data is absent."""
    if not path.exists():
        pytest.skip(f"needs {path}")
    return path


def weights_of(summary):
    return safetensors.numpy.load_file(summary["folder"] / "model.safetensors")


def assert_same_weights(first, second, atol=0):
    """Of two runs' summaries."""
    first, second = weights_of(first), weights_of(second)
    assert first.keys() == second.keys()
    for name in first:
        np.testing.assert_allclose(
            first[name], second[name], rtol=0, atol=atol, equal_nan=False, err_msg=name
        )


def fairfl(*arguments, cwd=ROOT):
    """The command, in a process of its own."""
    command = [sys.executable, "-m", "fairfl_flower", *map(str, arguments)]
    return subprocess.run(command, cwd=cwd, capture_output=True, text=True, timeout=900)


def as_flags(settings):
    return [part for key, value in settings.items() for part in ("--set", f"{key}={value}")]


def write_idx_folder(folder):
    """A small random data set in MNIST's layout."""
    folder.mkdir(parents=True)
    rng = np.random.default_rng(0)
    for split, count in (("train", 200), ("t10k", 100)):
        images = struct.pack(">4I", 0x803, count, 12, 12) + rng.bytes(count * 144)
        labels = struct.pack(">2I", 0x801, count) + bytes(range(10)) * (count // 10)
        (folder / f"{split}-images-idx3-ubyte.gz").write_bytes(gzip.compress(images))
        (folder / f"{split}-labels-idx1-ubyte.gz").write_bytes(gzip.compress(labels))
    return folder


def linear(shape, classes):
    """The model of the stored fixtures, which keeps them small."""
    from torch import nn

    return nn.Sequential(nn.Flatten(), nn.Linear(int(np.prod(shape)), classes))
