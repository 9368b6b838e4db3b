"""What speed.py and against_commit.py share: the jobs, and the timing of whole processes. Linux only."""

import io
import json
import os
import subprocess
import sys
import tarfile
import tempfile
import time
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from statistics import mean, median

import numpy as np
import psutil

ROOT = Path(__file__).parents[1].resolve()
FASHION_MNIST = Path("/usr/share/datasets/fashion-mnist")


@dataclass(frozen=True)
class Job:
    files: tuple[str, ...]
    settings: dict

    def but(self, settings):
        return replace(self, settings=self.settings | settings)

    def rounds(self, count):
        return self.but({"training.rounds": count})

    @property
    def arguments(self):
        settings = {"strategy.name": "fedavg", "runtime.device": "cpu"} | self.settings
        flags = [f"--set={key}={json.dumps(value, default=str)}" for key, value in settings.items()]
        return [*(ROOT / file for file in self.files), *flags]


def reference(folder=FASHION_MNIST):
    """Like the peers, it trains on all 60,000 images."""
    files = ("datasets/fashion-mnist.yaml", "clients/two-noisy.yaml")
    return Job(files, {"dataset.path": folder, "dataset.validation_share": 0})


def office(data):
    return Job(("datasets/office-caltech.yaml",), {"dataset.path": data / "office_caltech_10"})


def eicu(data):
    return Job(("datasets/eicu.yaml",), {"dataset.path": data / "eicu_demo", "dataset.site": "hospital"})


def heart(data):
    return Job(("datasets/heart-disease.yaml",), {"dataset.path": data / "heart_disease", "dataset.folds": 5})


def made_up(sites, examples, side=28):
    dataset = {"name": "timing:random_images", "path": f"{sites}x{examples}x{side}", "site": "site"}
    return Job((), {"dataset": dataset})


def random_images(path):
    """The loader of `made_up`."""
    sites, examples, side = map(int, path.name.split("x"))
    rng = np.random.default_rng(0)
    images = rng.integers(256, size=(examples, side, side), dtype=np.uint8)
    return {"inputs": images, "labels": rng.integers(10, size=examples), "site": np.arange(examples) % sites}


@dataclass
class Timing:
    seconds: float
    # Of the process and of the children that it waited for.
    cpu_seconds: float
    # The peak of their proportional set sizes together.
    megabytes: float
    output: str
    # When each round ended.
    ends: list[float] = field(default_factory=list)

    @property
    def round_seconds(self):
        return median(np.diff(self.ends))

    def carried_to(self, rounds):
        """The seconds that more rounds would take, each as long as the median of those timed."""
        return self.seconds + (rounds - len(self.ends)) * self.round_seconds


def timed(command, cwd, environment, *, memory=False):
    with tempfile.TemporaryFile("w+") as output:
        before, started, peak = os.times(), time.perf_counter(), 0
        streams = {"stdout": output, "stderr": output}
        with psutil.Popen(list(map(str, command)), cwd=cwd, env=environment, **streams) as process:
            while memory and process.poll() is None:
                with suppress(psutil.Error):
                    family = (process, *process.children(recursive=True))
                    peak = max(peak, sum(each.memory_full_info().pss for each in family))
                time.sleep(0.5)
        seconds, after = time.perf_counter() - started, os.times()
        output.seek(0)
        text = output.read()
    if process.returncode:
        sys.exit(f"{command} failed:\n{text[-3000:]}")
    return Timing(seconds, sum(after[2:4]) - sum(before[2:4]), peak / 1e6, text)


def fairfl(tree, *arguments, cache, memory=False, program=("-m", "fairfl_flower")):
    """The command of the checkout `tree`. Of the user's caches, it sees only the downloaded weights."""
    usual = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
    paths = {"PYTHONPATH": str(tree), "XDG_CACHE_HOME": str(cache)}
    environment = {"HF_HOME": str(usual / "huggingface")} | os.environ | paths
    return timed([sys.executable, *program, *arguments], ROOT / "benchmarks", environment, memory=memory)


def run(tree, job, out, *, cache=None, memory=False):
    """Without a `cache`, images are decoded and frozen features computed as on first use."""
    timing = fairfl(tree, "run", *job.arguments, "--out", out, cache=cache or f"{out}-cache", memory=memory)
    journals = sorted((out / "checkpoints" / "rounds").iterdir(), key=lambda file: int(file.stem))
    return replace(timing, ends=[file.stat().st_mtime for file in journals[1:-1]])


def summary_of(out):
    return json.loads((out / "summary.json").read_text())


def accuracy_of(out):
    return mean(site["accuracy"] for site in summary_of(out)["sites"].values())


@contextmanager
def checkout(commit):
    """Compiled, as an installed package is."""
    archive = subprocess.run(["git", "archive", commit, "fairfl_flower"], cwd=ROOT, stdout=subprocess.PIPE)
    if archive.returncode:
        sys.exit(2)
    with tempfile.TemporaryDirectory() as folder, tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
        compile_package(Path(folder))
        yield Path(folder)


def compile_package(tree):
    subprocess.run([sys.executable, "-m", "compileall", "-q", tree / "fairfl_flower"], check=True)


def largest_difference(first, second):
    """Between the final weights of two runs."""
    from safetensors.numpy import load_file

    first, second = (load_file(out / "model.safetensors") for out in (first, second))
    if {name: each.shape for name, each in first.items()} != {
        name: each.shape for name, each in second.items()
    }:
        return np.inf
    return max(np.abs(first[name] - second[name].astype(float)).max() for name in first)
