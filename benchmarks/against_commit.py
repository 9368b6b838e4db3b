"""Times the working tree beside a commit, and says whether the weights are the same.

python benchmarks/against_commit.py COMMIT [--only NAME ...] [--repeats N]

No job needs data. The three quick ones are the default; the others vary the sites, examples and rounds. On a
busy machine, read the CPU seconds.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import median

from timing import ROOT, checkout, compile_package, largest_difference, made_up, run

MWR = {"strategy.name": "mwr"}
QUICK = {
    "convolutions": made_up(5, 10_000).rounds(3),
    "small-sites": made_up(100, 2000, side=8).rounds(10).but({"model.name": "linear"}),
    "folds": made_up(4, 800, side=8).rounds(10).but({"model.name": "mlp", "dataset.folds": 5} | MWR),
}
SCALING = {
    "10-sites": made_up(10, 20_000).rounds(2).but(MWR),
    "100-sites": made_up(100, 20_000).rounds(2).but(MWR),
    "1000-sites": made_up(1000, 20_000).rounds(2).but(MWR),
    "200000-images": made_up(10, 200_000).rounds(2).but(MWR),
    "20-rounds": made_up(10, 20_000).rounds(20).but(MWR),
}


def compare(job, trees, repeats):
    timings = [[] for _ in trees]
    with tempfile.TemporaryDirectory() as scratch:
        for turn in range(repeats):
            for side, tree in enumerate(trees):
                timings[side].append(run(tree, job, Path(scratch, f"{side}-{turn}"), memory=True))
        difference = largest_difference(Path(scratch, "0-0"), Path(scratch, "1-0"))
    for measure, digits in (("seconds", 1), ("cpu_seconds", 1), ("megabytes", 0)):
        then, now = (median(getattr(each, measure) for each in side) for side in timings)
        yield f"{then:,.{digits}f} → {now:,.{digits}f} ({now / then - 1:+.0%})"
    yield f"differ by up to {difference:.1g}" if difference else "the same"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("commit")
    parser.add_argument("--only", nargs="+", choices=QUICK | SCALING, default=list(QUICK))
    parser.add_argument("--repeats", type=int, choices=range(1, 10), default=1, metavar="N")
    options = parser.parse_args()
    compile_package(ROOT)
    with checkout(options.commit) as earlier:
        print("| Job | Seconds | CPU seconds | Memory, MB | Weights |\n" + "| --- " * 5 + "|")
        for name in options.only:
            cells = compare((QUICK | SCALING)[name], (earlier, ROOT), options.repeats)
            print("|", " | ".join([name, *cells]), "|", flush=True)


if __name__ == "__main__":
    main()
