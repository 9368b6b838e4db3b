"""The tables of docs/results.md: federated and pooled models on the same splits.

python benchmarks/tabular.py DATA [adult] [challenge-2012] [catheter]

DATA holds the unpacked folders adult/, challenge-2012/ and mimic2-iaccd/.
"""

import argparse
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from xgboost import XGBClassifier

import fairfl_flower
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.runtime.experiments import load_experiment

ROOT = Path(__file__).parents[1]
SEEDS = (0, 1, 2)
SMALL_GROUP = 30
# Name -> recipe and folder.
SETS = {
    "adult": ("adult.yaml", "adult"),
    "challenge-2012": ("mimic-challenge-2012.yaml", "challenge-2012"),
    "catheter": ("mimic-catheter.yaml", "mimic2-iaccd"),
}
# Row -> strategy file and its `eta`, if that is not the file's own.
FEDERATED = {
    "FedAvg, MLP": ("fedavg", None),
    "MWR, MLP": ("mwr", 0.02),
    "XGBoost bagging": ("xgboost-bagging", None),
    "XGBoost bagging, MWR's weights": ("xgboost-bagging", 0.1),
    "XGBoost cyclic": ("xgboost-cyclic", None),
    "XGBoost cyclic, MWR's weights": ("xgboost-cyclic", 0.1),
}

# Two rows, examples and those predicted right, with a column for each group.
Counts = np.ndarray


def federated(recipe: Path, settings: dict[str, Any]) -> Iterator[tuple[str, Counts]]:
    for row, (strategy, eta) in FEDERATED.items():
        with tempfile.TemporaryDirectory() as folder:
            summary = fairfl_flower.run(
                recipe,
                ROOT / "strategies" / f"{strategy}.yaml",
                settings=settings | ({"strategy.eta": eta, "strategy.target": "observed"} if eta else {}),
                out=Path(folder) / "run",
            )
        # Where the sites share a test set and a model, each has the same results.
        groups = (summary["overall"] or next(iter(summary["sites"].values())))["groups"].values()
        yield row, np.array([[group[key] for group in groups] for key in ("n", "correct")])


def pooled(recipe: Path, settings: dict[str, Any]) -> Iterator[tuple[str, Counts]]:
    """Models that see all the sites' training rows, encoded as the federated ones do."""
    sites = simulated_sites(load_experiment([recipe], settings))
    schema = agree({name: describe(data) for name, data in sites.items()})
    every = list(sites.values())

    def joined(split: str) -> list[np.ndarray]:
        holders = every[:1] if split == "test" and every[0].shares_test_set else every
        batches = [batch for data in holders for batch in Examples.of(data, split, schema).batches(4096, 0)]
        return [np.concatenate(part) for part in zip(*batches, strict=True)]

    (inputs, labels, _), (test_inputs, test_labels, groups) = joined("train"), joined("test")
    models = {
        "Pooled XGBoost": XGBClassifier(n_estimators=30, max_depth=4, learning_rate=0.3, n_jobs=1),
        "Pooled logistic regression, balanced classes": LogisticRegression(
            class_weight="balanced", max_iter=2000
        ),
    }
    guesses = {row: model.fit(inputs, labels).predict(test_inputs) for row, model in models.items()}
    guesses["Majority class"] = np.bincount(labels).argmax()
    for row, guess in guesses.items():
        tallies = [np.bincount(groups, each, len(schema.groups)) for each in (None, guess == test_labels)]
        yield row, np.array(tallies)


def figures(counts: Counts) -> list[float]:
    """Accuracy, balanced accuracy, and the worst TPR of the groups large enough to judge and of all."""
    n, correct = counts.reshape(2, 2, -1)
    tpr = np.divide(correct, n, out=np.full(n.shape, np.nan), where=n > 0)
    large = n >= SMALL_GROUP
    # Without a large group in each class, the figure would describe the other class alone.
    worst_large = tpr[large].min() if large.any(axis=1).all() else np.nan
    return [correct.sum() / n.sum(), np.mean(correct.sum(1) / n.sum(1)), worst_large, np.nanmin(tpr)]


def cell(by_seed: np.ndarray) -> str:
    if np.isnan(by_seed).any():
        return "too few"
    return f"{by_seed.mean():.1f} ({by_seed.min():.1f}-{by_seed.max():.1f})"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("sets", nargs="*", default=list(SETS))
    arguments = parser.parse_args()
    for name in arguments.sets:
        recipe, folder = ROOT / "datasets" / SETS[name][0], arguments.data / SETS[name][1]
        results: dict[str, list[list[float]]] = {}
        for seed in SEEDS:
            settings = {"seed": seed, "dataset.path": folder, "runtime.workers": 1, "runtime.device": "cpu"}
            for row, counts in (*federated(recipe, settings), *pooled(recipe, settings)):
                results.setdefault(row, []).append(figures(counts))
            print(f"{name}, seed {seed}: done", file=sys.stderr)
        print(f"\n## {name}\n\nTest examples by group, last seed: {counts[0].astype(int).tolist()}\n")
        print(
            f"| Model | Accuracy | Balanced accuracy | Worst TPR, groups of {SMALL_GROUP}+ | Worst TPR, all |"
        )
        print("| --- " * 5 + "|")
        for row, by_seed in results.items():
            print(f"| {row} | {' | '.join(map(cell, 100 * np.array(by_seed).T))} |", flush=True)


if __name__ == "__main__":
    main()
