"""MWR+ beside the strongest plain baselines, on real and simulated sites.

python benchmarks/standings run DATA [--sets heart,eicu] [--methods fedavg,mwr-plus]
python benchmarks/standings tables
python benchmarks/standings plot docs/plots/headline.png

DATA holds the unpacked folders heart_disease/, eicu_demo/, office_caltech_10/, ptb-xl/, polyps/, MNIST/,
mnist_m/, usps/ and fashion-mnist/. `run` makes only the runs that the results lack, on one core: give a new
--results folder to make them all again, and give each further core its own --sets.
"""

import argparse
import logging
from collections.abc import Callable, Collection
from itertools import product
from pathlib import Path

from sets import METHODS, SETS

RESULTS = Path(__file__).parents[1] / "results" / "standings"


def some_of(known: Collection[str]) -> Callable[[str], list[str]]:
    def names(text: str) -> list[str]:
        if unknown := set(text.split(",")) - set(known):
            raise argparse.ArgumentTypeError(f"there is no '{unknown.pop()}'. Choose from {', '.join(known)}")
        return text.split(",")

    return names


def main() -> None:
    parser = argparse.ArgumentParser(
        "benchmarks/standings", description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    commands = parser.add_subparsers(dest="command", required=True)
    run, tables, plot = map(commands.add_parser, ("run", "tables", "plot"))
    run.add_argument("data", type=Path)
    run.add_argument("--sets", type=some_of(SETS), default=list(SETS))
    run.add_argument("--methods", type=some_of(METHODS), default=list(METHODS))
    run.add_argument("--tries", type=int, choices=(1, 2, 3), default=3, help="tuning runs for each method")
    plot.add_argument("file", type=Path)
    for each in (run, tables, plot):
        each.add_argument("--results", type=Path, default=RESULTS)
    given = parser.parse_args()

    if given.command == "run":
        from runs import complete

        # Each run would warn of the same small groups.
        logging.getLogger("fairfl_flower").setLevel(logging.ERROR)
        for candidate, name in product(range(given.tries), given.sets):
            if not (folder := given.data / SETS[name].folder).is_dir():
                parser.error(f"{name} needs the folder {folder}")
            complete(name, given.methods, candidate, given.data, given.results)
    elif given.command == "tables":
        from tables import all_tables

        print(*all_tables(given.results), sep="\n")
    else:
        from headline import draw

        draw(given.results, given.file)


main()
