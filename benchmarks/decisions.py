"""The table of docs/results.md: a decision, and steering by each attribute, on the eICU demo.

python benchmarks/decisions.py DATA [--out DIR]

DATA holds the folder eicu_demo/.
"""

import argparse
import tempfile
from pathlib import Path
from statistics import fmean
from typing import Any

import fairfl_flower

ROOT = Path(__file__).parents[1]
SEEDS = (0, 1, 2)
COMMON = {
    "dataset.folds": 5,
    "dataset.validation_share": 0.25,
    "dataset.groups": ["sex", {"age": [65]}],
    "dataset.audit": ["ethnicity"],
    "dataset.comparator": "apache_score",
    "training.rounds": 10,
    "training.batch_size": 32,
    "runtime.workers": 1,
}
DECISION = {"decision": {"positive": "died", "sensitivity": 0.8, "calibrate": True}}
ROWS = {
    "`balanced`": {"strategy.name": "balanced"},
    "with the decision": {"strategy.name": "balanced"} | DECISION,
    "`steer_by: attribute`": {"strategy.name": "balanced", "training.steer_by": "attribute"},
}


def figures(overall: dict[str, Any]) -> dict[str, float]:
    steered = [level for name in ("sex", "age") for level in overall["attributes"][name].values()]
    cells = [cell for level in steered for cell in level["classes"].values() if cell["n"] >= 30]
    return {
        **{key: overall[key] for key in ("auc", "brier", "sensitivity", "specificity")},
        "mean risk": overall["calibration"]["predicted"],
        "died": overall["calibration"]["observed"],
        "worst group of 30 or more": min(cell["tpr"] for cell in cells),
        "AUC where scored": overall["comparator"]["model_auc"],
        "APACHE's": overall["comparator"]["auc"],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--out", type=Path, help="keep the run folders here")
    arguments = parser.parse_args()
    common = COMMON | {"dataset.path": str(arguments.data / "eicu_demo")}
    with tempfile.TemporaryDirectory() as scratch:
        for number, (row, settings) in enumerate(ROWS.items()):
            found = []
            for seed in SEEDS:
                out = (arguments.out or Path(scratch)) / f"{number}-seed-{seed}"
                run = fairfl_flower.run(
                    ROOT / "datasets/eicu.yaml", settings=common | settings | {"seed": seed}, out=out
                )
                found.append(figures(run["overall"]))
            if not number:
                print(f"| | {' | '.join(found[0])} |\n| --- |{' ---: |' * len(found[0])}")
            means = [f"{fmean(each[key] for each in found):.3f}" for key in found[0]]
            print(f"| {row} | {' | '.join(means)} |", flush=True)


if __name__ == "__main__":
    main()
