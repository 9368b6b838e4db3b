"""`fairfl check` on one made table, saved as CSV and as Parquet: processor time and peak memory. Linux only.

python benchmarks/large_table.py
"""

import argparse
import os
import subprocess
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import numpy as np
import pandas as pd

ROWS_A_MEGABYTE = 3820
TARGET_RATIO = 2


def stays(rows: int) -> pd.DataFrame:
    """Like a hospital's export: rounded and unrounded measurements with gaps, counts and categories."""
    rng = np.random.default_rng(0)
    columns = {"died": rng.integers(2, size=rows), "sex": rng.choice(["female", "male"], rows)}
    for number in range(30):
        values = rng.normal(100, 30, rows).round(number % 3 + 1 if number < 27 else 12)
        columns[f"lab_{number}"] = np.where(rng.random(rows) < 0.1, np.nan, values)
    for number in range(5):
        columns[f"count_{number}"] = rng.poisson(8, rows)
        columns[f"ward_{number}"] = rng.choice(["medical", "surgical", "cardiac", "neuro"], rows)
    return pd.DataFrame(columns)


def save(rows: int, text: Path, parquet: Path) -> None:
    table = stays(rows)
    table.to_csv(text, index=False)
    table.to_parquet(parquet)
    print(f"{rows:,} rows, {len(table.columns)} columns, {text.stat().st_size / 1e6:.0f} MB as CSV")


def check(table: Path) -> tuple[float, float]:
    """Seconds and megabytes."""
    settings = ["dataset.name=csv", f"dataset.path={table}", "dataset.label=died", "dataset.groups=[sex]"]
    command = [sys.executable, "-m", "fairfl_flower", "check", *(f"--set={each}" for each in settings)]
    _, status, usage = os.wait4(subprocess.Popen(command, stdout=subprocess.DEVNULL).pid, 0)
    if status:
        sys.exit(f"fairfl check failed on {table.name}.")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e6


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--megabytes", type=int, default=64)
    parser.add_argument("--repeats", type=int, default=3)
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        text, parquet = Path(folder, "stays.csv"), Path(folder, "stays.parquet")
        # Elsewhere, because a child's peak memory starts at its parent's.
        with ProcessPoolExecutor(1) as pool:
            pool.submit(save, options.megabytes * ROWS_A_MEGABYTE, text, parquet).result()
        runs = [(check(text), check(parquet)) for _ in range(options.repeats)]
    for place, unit in enumerate(("s", "MB")):
        ours, limit = (median(run[file][place] for run in runs) for file in (0, 1))
        print(f"CSV {ours:.1f} {unit}, Parquet {limit:.1f} {unit}: {ours / limit:.2f} times")
        if ours > TARGET_RATIO * limit:
            print(f"That is over the target of {TARGET_RATIO} times.")


if __name__ == "__main__":
    main()
