"""The figures of docs/results.md: FedAvg and MWR over seeds, with clean and noisy sites apart.

python benchmarks/mwr_against_fedavg.py [FILE.yaml ...] [--set KEY=VALUE ...] --seeds N --out DIR
"""

import argparse
from pathlib import Path
from statistics import mean

import yaml

import fairfl_flower as fairfl
from fairfl_flower.config.layers import parse_assignments


def sites_by_sensor(summary):
    devices = yaml.safe_load((summary["folder"] / "config.yaml").read_text())["clients"]["devices"]
    return [
        [each for site, each in summary["sites"].items() if (site in devices) == noisy]
        for noisy in (False, True)
    ]


def cell(summaries, metric):
    by_seed = [
        [mean(site[metric] for site in sites) for sites in sites_by_sensor(each)] for each in summaries
    ]
    return " / ".join(f"{100 * mean(values):.1f}" for values in zip(*by_seed, strict=True))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("files", nargs="*")
    parser.add_argument("--set", action="append", default=[], help="strategy.* keys go to MWR alone")
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--out", type=Path, required=True, help="started again, it keeps finished runs")
    arguments = parser.parse_args()
    given = parse_assignments(arguments.set)
    print("| Method | Accuracy | WTPR | BTPR | WTPR by seed | Floor events |\n" + "| --- " * 6 + "|")
    for method in ("fedavg", "mwr"):
        settings = {
            key: value for key, value in given.items() if method == "mwr" or not key.startswith("strategy.")
        }
        summaries = []
        for seed in range(arguments.seeds):
            out = arguments.out / method / f"seed-{seed}"
            settings |= {"strategy.name": method, "seed": seed}
            summaries.append(
                fairfl.resume(out)
                if out.exists()
                else fairfl.run(*arguments.files, settings=settings, out=out)
            )
        means = [cell(summaries, metric) for metric in ("accuracy", "wtpr", "btpr")]
        by_seed = ", ".join(cell([each], "wtpr") for each in summaries)
        floors = sum(event["kind"] == "floor" for each in summaries for event in each["events"])
        print("|", " | ".join([method, *means, by_seed, str(floors)]), "|", flush=True)


if __name__ == "__main__":
    main()
