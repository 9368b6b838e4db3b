"""The figures of docs/results.md: the fair methods against FedAvg, all under the same total epsilon.

python benchmarks/private_fairness.py [--data FOLDER] [--methods fedavg,mwr]

It first tunes on the validation split with a seed of its own: FedAvg's recipe, which every method then
uses, and each other method's own settings. Each finished run is a row of the CSV file, and is not run again.
"""

import argparse
import json
import tempfile
from pathlib import Path

import pandas as pd

import fairfl_flower as fairfl

ROOT = Path(__file__).parents[1]
FILES = (ROOT / "datasets/fashion-mnist.yaml", ROOT / "clients/two-noisy.yaml")
COMMON = {"model.name": "mlp", "training.rounds": 15, "training.schedule": "cosine", "runtime.workers": 1}
TUNING_SEED, TUNING_EPSILON, SEEDS = 100, 8.0, (0, 1, 2)
RECIPES = [
    {"training.batch_size": size, "training.lr": lr}
    for size, lrs in [(256, (0.05, 0.1, 0.2, 0.4)), (512, (0.1, 0.2, 0.4, 0.8))]
    for lr in lrs
]
CANDIDATES = {
    "fedavg": RECIPES,
    "mwr": [
        {"strategy.eta": eta, "strategy.max_weight": cap} for eta in (0.003, 0.01, 0.03) for cap in (1.5, 3)
    ],
    "mwr-plus": [
        {"strategy.matched_share": 0.7, "strategy.min_weight": 0.3, "strategy.max_weight": cap}
        for cap in (2, 3, 4)
    ],
    "fedminmax": [{"strategy.eta": eta} for eta in (0.005, 0.015, 0.05)],
    "afl": [{"strategy.gamma": gamma} for gamma in (0.03, 0.1, 0.3)],
}
METHODS = {8.0: list(CANDIDATES), 2.0: ["fedavg", "mwr", "mwr-plus"]}
# In tuning, a point of accuracy is worth so many of the worst site's WTPR.
EXCHANGE_RATE = 3


def run(settings, data):
    """A tuning run gives the mean of its last three validation results, and never its test results."""
    with tempfile.TemporaryDirectory() as folder:
        path = {"dataset.path": data} if data else {}
        summary = fairfl.run(*FILES, settings=COMMON | path | settings, out=Path(folder, "run"))
        history = pd.read_csv(summary["folder"] / "history.csv")
    if settings["seed"] == TUNING_SEED:
        sites = history[history["round"] > history["round"].max() - 3].copy()
        for metric in ("accuracy", "wtpr", "btpr"):
            sites[metric] = sites[metric].fillna(sites[f"reported_{metric}"])
        sites = sites.groupby("site").mean()
    else:
        sites = pd.DataFrame(summary["sites"].values())
    return {
        "split": "validation" if settings["seed"] == TUNING_SEED else "test",
        "spent": max(each["epsilon"] for each in summary["privacy"].values()),
        "accuracy": sites.accuracy.mean(),
        "worst_site_wtpr": sites.wtpr.min(),
        "mean_wtpr": sites.wtpr.mean(),
        "btpr": sites.btpr.mean(),
    }


def result(arguments, epsilon, method, seed, chosen):
    key = {"epsilon": epsilon, "method": method, "seed": seed, "settings": json.dumps(chosen)}
    rows = pd.read_csv(arguments.csv).to_dict("records") if arguments.csv.exists() else []
    if done := [row for row in rows if key.items() <= row.items()]:
        return done[0]
    settings = {"privacy.epsilon": epsilon, "strategy.name": method, "seed": seed} | chosen
    row = pd.DataFrame([key | run(settings, arguments.data)]).round(4)
    row.to_csv(arguments.csv, mode="a", header=not rows, index=False)
    return row.iloc[0].to_dict()


def tuned(arguments, epsilon, method):
    """FedAvg's recipe at this epsilon, and the method's own settings as tuned at TUNING_EPSILON."""

    def best(epsilon, method, recipe):
        def score(candidate):
            row = result(arguments, epsilon, method, TUNING_SEED, recipe | candidate)
            return row["worst_site_wtpr"] + EXCHANGE_RATE * row["accuracy"]

        return max(CANDIDATES[method], key=score)

    own = {} if method == "fedavg" else best(TUNING_EPSILON, method, best(TUNING_EPSILON, "fedavg", {}))
    return best(epsilon, "fedavg", {}) | own


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", help="the folder of Fashion-MNIST's four files")
    parser.add_argument("--methods", default=",".join(CANDIDATES))
    parser.add_argument("--csv", type=Path, default=Path(__file__).with_suffix(".csv"))
    arguments = parser.parse_args()
    print(
        "| ε | Method | Accuracy | Worst site's WTPR | By seed | Mean WTPR | BTPR | Chosen |\n"
        + "| --- " * 8
        + "|"
    )
    for epsilon, methods in METHODS.items():
        for method in (each for each in methods if each in arguments.methods.split(",")):
            chosen = tuned(arguments, epsilon, method)
            rows = pd.DataFrame(result(arguments, epsilon, method, seed, chosen) for seed in SEEDS)
            means = [
                f"{100 * rows[name].mean():.1f}"
                for name in ("accuracy", "worst_site_wtpr", "mean_wtpr", "btpr")
            ]
            by_seed = ", ".join(f"{100 * each:.1f}" for each in rows.worst_site_wtpr)
            own = [
                f"{key.partition('.')[2]} {value}"
                for key, value in chosen.items()
                if key in CANDIDATES[method][0]
            ]
            cells = [f"{epsilon:g}", method, *means[:2], by_seed, *means[2:], ", ".join(own)]
            print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
