"""Peak memory with as many images as NIH ChestX-ray14 has, replicated from any part of it. Linux only.

    python benchmarks/nih_memory.py data/nih

Memory is the resident set size, summed over the command and any workers, so pages that they share count more
than once. "anonymous" leaves out mapped files: the libraries, and the part of the cache that is being read.
"""

import argparse
import csv
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import suppress
from itertools import cycle, islice
from pathlib import Path

import psutil

IMAGES = 112_120
TARGET_GB = 2
SAMPLE_SECONDS = 0.2
RECIPE = Path(__file__).parents[1] / "datasets" / "nih-chest-xray.yaml"


def replicate(source: Path, replica: Path) -> None:
    """Each pass over the source gets new file names and new patients."""
    table = max(source.rglob("Data_Entry_2017*.csv"))
    with table.open(newline="") as file:
        header, *rows = csv.reader(file)
    files = {file.name: file for file in source.rglob("*.png")}
    rows = [row for row in rows if row[0] in files]
    patient = header.index("Patient ID")
    (replica / "images").mkdir(parents=True)
    with (replica / table.name).open("w", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(header)
        for number, row in enumerate(islice(cycle(rows), IMAGES)):
            copy = number // len(rows)
            name = f"{copy}-{row[0]}"
            try:
                os.link(files[row[0]], replica / "images" / name)
            except OSError:
                shutil.copyfile(files[row[0]], replica / "images" / name)
            writer.writerow([name, *row[1:patient], f"{copy}-{row[patient]}", *row[patient + 1 :]])


def gigabytes(root: psutil.Process) -> Counter[str]:
    total: Counter[str] = Counter()
    for process in (root, *root.children(recursive=True)):
        with suppress(OSError):
            for line in Path(f"/proc/{process.pid}/smaps_rollup").read_text().splitlines()[1:]:
                key, kibibytes, _ = line.split()
                total[key.rstrip(":")] += int(kibibytes) * 1024 / 1e9
    return total


def peak(arguments: list[str], cache: Path) -> Counter[str]:
    command = [sys.executable, "-m", "fairfl_flower", *arguments]
    environment = os.environ | {"XDG_CACHE_HOME": str(cache)}
    highest: Counter[str] = Counter()
    with psutil.Popen(command, env=environment, stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            highest |= gigabytes(process)
            time.sleep(SAMPLE_SECONDS)
    if process.returncode:
        sys.exit(f"fairfl {arguments[0]} failed.")
    return highest


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("source", type=Path, help="a folder with Data_Entry_2017*.csv and some of its images")
    parser.add_argument("--model", default="mlp")
    parser.add_argument("--workers", type=int, default=1)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        replicate(options.source, scratch / "nih")
        settings = {
            "dataset.path": scratch / "nih",
            "dataset.image_size": 128,
            "model.name": options.model,
            "training.rounds": 1,
            "runtime.workers": options.workers,
            "runtime.device": "cpu",
        }
        experiment = [str(RECIPE), *(f"--set={key}={value}" for key, value in settings.items())]
        peaks = {
            "Build the cache": peak(["check", *experiment], scratch / "cache"),
            "Train a round": peak(["run", *experiment, f"--out={scratch / 'run'}"], scratch / "cache"),
        }
        on_disk = sum(file.stat().st_size for file in (scratch / "cache").rglob("*.npy")) / 1e9
    print(f"{IMAGES:,} images, {options.model}, {options.workers} worker(s); the cache is {on_disk:.2f} GB.")
    for step, memory in peaks.items():
        print(f"{step}: peak {memory['Rss']:.2f} GB, anonymous {memory['Anonymous']:.2f} GB")
    if max(memory["Rss"] for memory in peaks.values()) >= TARGET_GB:
        sys.exit(f"Over the target of {TARGET_GB} GB.")


if __name__ == "__main__":
    main()
