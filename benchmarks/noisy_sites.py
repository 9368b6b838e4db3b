"""The tables of docs/results.md: MWR+ and its rivals where some sites' sensors are poor.

python benchmarks/noisy_sites.py TABLE DATA --out DIR

DATA holds the unpacked folders fashion-mnist/, MNIST/, mnist_m/, usps/, cifar10/, adult/ and challenge-2012/.
Started again, it keeps the runs in DIR. Each uses one core, and copies of the command share the work.
Each site's figures are written to benchmarks/results/.
"""

import argparse
import itertools
import sys
from pathlib import Path

import pandas as pd
from filelock import FileLock, Timeout

import fairfl_flower as fairfl
from fairfl_flower.metrics.fairness import SMALL_GROUP

ROOT = Path(__file__).resolve().parents[1]
FOLDERS = {"mnist": "MNIST", "digits": ".", "mimic-challenge-2012": "challenge-2012"}
RECIPE = {"training.lr": 0.05, "training.schedule": "cosine"}
CNN = RECIPE | {"model.name": "cnn", "training.precision": "bfloat16"}
MLP = RECIPE | {"model.name": "mlp"}


def last_two(**sensor):
    return {"clients.devices": {"site-3": sensor, "site-4": sensor}}


# Scenario -> its file in datasets/, and further settings.
NOISY = {
    "Fashion-MNIST 0.3": ("fashion-mnist", CNN | last_two(noise_std=0.3)),
    "Fashion-MNIST 0.4": ("fashion-mnist", CNN | last_two(noise_std=0.4)),
    "MNIST 0.8": ("mnist", CNN | last_two(noise_std=0.8)),
    "MNIST 1.1": ("mnist", CNN | last_two(noise_std=1.1)),
}
FIVE_LEVELS = {f"site-{k}": {"noise_std": k / 10} for k in range(1, 5)}
SKEW = {"clients.partition": {"kind": "dirichlet", "alpha": 0.5}}
ELSEWHERE = {
    "All sites clean": ("fashion-mnist", MLP),
    "Noise 0, 0.1, 0.2, 0.3, 0.4": ("fashion-mnist", MLP | {"clients.devices": FIVE_LEVELS}),
    "Blur 2": ("fashion-mnist", MLP | last_two(blur=2)),
    "Brightness 0.3, noise 0.05": ("fashion-mnist", MLP | last_two(brightness=0.3, noise_std=0.05)),
    "Label skew, noise 0.3": ("fashion-mnist", MLP | SKEW | last_two(noise_std=0.3)),
    "DIGITS": (
        "digits",
        CNN
        | {"dataset.task": "without-synth-digits", "training.rounds": 6, "model.name": "lenet5"}
        | {"clients.devices": {site: {"noise_std": 0.3} for site in ("mnist", "mnist-m")}},
    ),
    "CIFAR-10, noise 0.11": (
        "cifar10",
        CNN | {"training.rounds": 6, "model.name": "lenet5"} | last_two(noise_std=0.11),
    ),
}
TABULAR = {"Adult": ("adult", {"dataset.groups": ["sex"]}), "Challenge 2012": ("mimic-challenge-2012", {})}
ABLATED = {
    "Fashion-MNIST 0.3, mlp": ("fashion-mnist", MLP | last_two(noise_std=0.3)),
    "MNIST 1.1, mlp": ("mnist", MLP | last_two(noise_std=1.1)),
}


def method(name, offsets=False, **parameters):
    return {"strategy": {"name": name, **parameters}, "training.site_offsets": offsets}


def rivals(mwr_eta, fedminmax_eta):
    return {
        "FedAvg": method("fedavg"),
        "MWR": method("mwr", eta=mwr_eta),
        "FedMinMax": method("fedminmax", eta=fedminmax_eta),
        "MWR+": method("mwr-plus"),
    }


PARTS = {
    "FedAvg": method("fedavg"),
    "Matching alone": method("mwr-plus", eta=0),
    "Cell weights alone": method("mwr-plus", matched_share=0),
    "MWR+": method("mwr-plus"),
    "MWR+, best group not held": method("mwr-plus", hold_best=False),
    "MWR+ with offsets": method("mwr-plus", offsets=True),
    "FedAvg with offsets": method("fedavg", offsets=True),
}
SEEDS = (0, 1, 2)
# Table -> its scenarios and methods.
TABLES = {
    "noisy": (NOISY, {"FedAvg": method("fedavg"), "MWR+": method("mwr-plus")}),
    "elsewhere": (ELSEWHERE, rivals(0.01, 0.05)),
    "tabular": (TABULAR, rivals(0.02, 0.05)),
    "ablation": (ABLATED, PARTS),
}


def experiment(data, scenario, seed):
    """Its file and settings."""
    name, settings = scenario
    path = data.absolute() / FOLDERS.get(name, name)
    return ROOT / "datasets" / f"{name}.yaml", settings | {"dataset.path": path, "seed": seed}


def finished(file, settings, out):
    """The run's summary, or None while another copy of this command has it."""
    out.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(f"{out}.lock", timeout=0):
            if out.exists():
                return fairfl.resume(out)
            return fairfl.run(file, settings=settings | {"runtime.workers": 1}, out=out)
    except Timeout:
        return None


def pooled(summary):
    """Over all sites and the groups large enough to judge: a single ICU tests on a handful of deaths."""
    results = summary["overall"] or summary["sites"]["site-0"]
    rates = [cell["tpr"] for cell in results["groups"].values() if cell["n"] >= SMALL_GROUP]
    return results | {"wtpr": min(rates), "btpr": max(rates)}


def markdown(rows):
    """Means over the seeds. The last two columns are the worst of any site, against FedAvg's at that site."""
    by_site = rows.groupby(["scenario", "method", "site"], sort=False)[["accuracy", "btpr"]].mean()
    yield "| Scenario | Method | Worst site's WTPR | By seed | Accuracy | Accuracy change | BTPR change |"
    yield "| --- " * 7 + "|"
    for (scenario, name), runs in rows.groupby(["scenario", "method"], sort=False):
        worst = runs.groupby("seed").wtpr.min()
        changes = (by_site.loc[scenario].loc[name] - by_site.loc[scenario].loc["FedAvg"]).min()
        cells = [f"{worst.mean():.1f}", ", ".join(map("{:.1f}".format, worst)), f"{runs.accuracy.mean():.1f}"]
        cells += [f"{each:+.1f}" * (name != "FedAvg") for each in changes]
        yield f"| {scenario} | {name} | {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("table", choices=TABLES)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, required=True)
    options = parser.parse_args()
    scenarios, methods = TABLES[options.table]
    rows, busy = [], False
    for seed, scenario, name in itertools.product(SEEDS, scenarios, methods):
        file, settings = experiment(options.data, scenarios[scenario], seed)
        summary = finished(file, settings | methods[name], options.out / scenario / name / f"seed-{seed}")
        if summary is None:
            busy = True
            continue
        sites = {"all": pooled(summary)} if options.table == "tabular" else summary["sites"]
        for site, results in sites.items():
            rates = {key: round(100 * results[key], 3) for key in ("accuracy", "wtpr", "btpr")}
            rows.append({"scenario": scenario, "method": name, "seed": seed, "site": site, **rates})
        print(scenario, name, seed, file=sys.stderr, flush=True)
    if busy:
        sys.exit("Other copies still have runs. Once they end, give the command again for the table.")
    pd.DataFrame(rows).to_csv(ROOT / "benchmarks" / "results" / f"mwr-plus-{options.table}.csv", index=False)
    print(*markdown(pd.DataFrame(rows)), sep="\n")


if __name__ == "__main__":
    main()
