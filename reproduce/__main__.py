"""Reproduces the two papers: see docs/how-to/reproduce.md.

python -m reproduce TABLE DATA --out DIR   trains, and writes reproduce/results/TABLE.csv
python -m reproduce docs                   rewrites the manual's tables and plots from those files

DATA holds the unpacked folders fashion-mnist/, MNIST/, mnist_m/, usps/, cifar10/ and nih/.
Started again, a command keeps the runs in DIR. Each run uses one core, and copies of a command share them.
"""

import argparse
import sys
from collections.abc import Callable
from functools import partial
from pathlib import Path

import pandas as pd

from fairfl_flower import RunFailed, UserError
from reproduce import group_bias, healthcare, plots, tables, uniform_target
from reproduce.runs import RESULTS, ROOT, Store

EXPERIMENTS: dict[str, Callable[[Store], pd.DataFrame]] = {
    "tuning": group_bias.tuning,
    "table-1": partial(group_bias.main_table, number=1),
    "table-2": partial(group_bias.main_table, number=2),
    "tables-3-4": group_bias.eta,
    "figure-2": group_bias.gap_against_noise,
    "figure-3": group_bias.gradient_correlation,
    "figures-5-8": partial(group_bias.likelihood_epsilon, target="observed"),
    "uniform-tables": uniform_target.tables,
    "uniform-figures-5-8": partial(group_bias.likelihood_epsilon, target="uniform"),
    "rare-groups": uniform_target.rare_groups,
    "rivals": group_bias.rivals,
    "cifar10-in-full": group_bias.cifar10_in_full,
    "healthcare": partial(healthcare.skew, schemes=healthcare.SCHEMES),
    "healthcare-our-rule": partial(healthcare.skew, schemes=healthcare.EVIDENCE_RULE),
}


def main() -> None:
    parser = argparse.ArgumentParser(
        "python -m reproduce", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("table", choices=[*EXPERIMENTS, "docs"])
    parser.add_argument("data", type=Path, nargs="?")
    parser.add_argument("--out", type=Path, default=Path("runs/reproduce"), help="default: %(default)s")
    options = parser.parse_args()
    if options.table == "docs":
        page = ROOT / "docs" / "reference" / "paper-tables.md"
        page.write_text(tables.filled(page.read_text("utf-8")), "utf-8")
        plots.draw_all(ROOT / "docs" / "plots")
        return
    if not (options.data and options.data.is_dir()):
        parser.error("give DATA, the folder that holds the data sets' folders")
    try:
        rows = EXPERIMENTS[options.table](Store(options.data, options.out))
    except (UserError, RunFailed) as error:
        sys.exit(str(error))
    rows.round(3).to_csv(file := RESULTS / f"{options.table}.csv", index=False)
    print(f"Wrote {file}")


if __name__ == "__main__":
    main()
