"""The results in docs/results.md: a federation beside `alone` and `pooled`, over three seeds.

python benchmarks/findings_and_masks.py DATA [ptb-xl] [nih] [polyps] [lgg]
python benchmarks/findings_and_masks.py DATA lgg --try '{training.rounds: 40, strategy.name: pooled}' ...

DATA holds the unpacked folders ptb-xl/, nih/, polyps/ and kaggle_3m/. All methods follow the set's file in
datasets/, but each takes the learning rate that serves it best on seed 0's validation split. Each result adds
a row to its set's file in benchmarks/results/findings-and-masks, and is not measured again. --try records the
validation figures of other settings, and never the test's.
"""

import argparse
import hashlib
import json
import shutil
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from operator import add
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import yaml
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.preprocessing import StandardScaler

import fairfl_flower
from fairfl_flower.clients.closing import tested
from fairfl_flower.clients.evaluation import predict_logits
from fairfl_flower.clients.features import with_shortcut
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.inference.trained import TrainedModel
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.tasks import task_of

ROOT = Path(__file__).parents[1]
RESULTS = ROOT / "benchmarks" / "results" / "findings-and-masks"
SEEDS, METHODS, REGRESSION = (0, 1, 2), ("fedavg", "alone", "pooled"), "logistic regression"
# For polyps too: half the rounds together, and the other half at each site for itself.
FINE_TUNED = "fine-tuned"
KEY, CPU = ["split", "method", "seed", "recipe"], torch.device("cpu")
# Name -> experiment file, folder, the figure that tuning raises, and the learning rates that it tries.
SETS = {
    "ptb-xl": ("ptb-xl-findings.yaml", "ptb-xl", "mean AUC", (0.005,)),
    "nih": ("nih-chest-xray-findings.yaml", "nih", "mean AUC", (0.001, 0.003)),
    "polyps": ("polyps.yaml", "polyps", "worst site's Dice", (0.003, 0.01)),
    "lgg": ("lgg-masks.yaml", "kaggle_3m", "Dice", (0.005,)),
}
# Of NIH, only the findings with so many test cases count. Validation has a third as many examples.
FEWEST_CASES = {"test": 30, "validation": 10}
STRENGTHS = (0.0001, 0.0003, 0.001, 0.003, 0.01, 0.03)
Figures = dict[str, Any]


@dataclass(frozen=True)
class Trial:
    """One run of a set, with these changes to its experiment file."""

    name: str
    changes: dict[str, Any]
    seed: int
    data: Path
    runs: Path

    @property
    def file(self) -> Path:
        return ROOT / "datasets" / SETS[self.name][0]

    @property
    def shared(self) -> dict[str, Any]:
        return {key: value for key, value in self.changes.items() if not key.startswith("strategy.")}

    @property
    def recipe(self) -> str:
        """So that results of other settings are never taken for these."""
        experiment = load_experiment([self.file], self.shared)
        chosen = {"model": True, "training": True, "dataset": {"image_size"}, "decision": True}
        sections = experiment.model_dump(mode="json", include=chosen, exclude_defaults=True)
        keys = {key: value for section in sections.values() for key, value in section.items()}
        keys |= {"lr": experiment.training.lr, "rounds": experiment.training.rounds}
        keys |= {key: value for key, value in self.changes.items() if key not in self.shared}
        del keys["strategy.name"]
        return " ".join(
            key if value is True else f"{key}={'+'.join(value) if isinstance(value, list) else value}"
            for key, value in sorted(keys.items())
        )

    def finished(self) -> Path:
        digest = hashlib.sha256(self.recipe.encode()).hexdigest()[:8]
        out = self.runs / f"{self.name}-{digest}-{self.changes['strategy.name']}-{self.seed}"
        if not (timing := out / "cpu-seconds").exists():
            shutil.rmtree(out, ignore_errors=True)
            before = time.process_time()
            self.run(out)
            timing.write_text(f"{time.process_time() - before:.0f}")
        return out

    def run(self, out: Path) -> None:
        where = {"dataset.path": self.data / SETS[self.name][1], "runtime.device": "cpu"}
        settings = where | {"runtime.workers": 1, "seed": self.seed} | self.changes
        if settings["strategy.name"] == FINE_TUNED:
            settings["training.rounds"] = load_experiment([self.file], self.shared).training.rounds // 2
            shutil.rmtree(start := out.with_name(f"{out.name}-start"), ignore_errors=True)
            fairfl_flower.run(self.file, settings=settings | {"strategy.name": "fedavg"}, out=start)
            settings |= {"strategy.name": "alone", "model.continue_from": start}
        fairfl_flower.run(self.file, settings=settings, out=out)

    def result(self, split: str) -> Figures:
        def measure(folder: Path) -> Figures:
            file = folder / "summary.json"
            summary = json.loads(file.read_text()) if split == "test" else on_validation(folder)
            seconds = int((folder / "cpu-seconds").read_text())
            return figures(self.name, summary, split) | {"CPU seconds": seconds}

        return self.row(split, self.changes["strategy.name"], measure)

    def row(self, split: str, method: str, measure: Callable[[Path], Figures]) -> Figures:
        """As it was recorded, or else measured and recorded now."""
        key = dict(zip(KEY, (split, method, self.seed, self.recipe), strict=True))
        file = RESULTS / f"{self.name}.csv"
        rows = pd.read_csv(file).to_dict("records") if file.exists() else []
        if known := [row for row in rows if key.items() <= row.items()]:
            return known[0]
        found = measure(self.finished())
        row = key | {figure: round(float(value), 4) for figure, value in found.items() if value is not None}
        print(row, flush=True)
        table = pd.DataFrame([*rows, row])
        table["recipe"] = table.pop("recipe")
        table.to_csv(file, index=False, float_format="%g")
        return row


def figures(name: str, summary: dict[str, Any], split: str) -> Figures:
    if "findings" not in (overall := summary["overall"]):
        by_site = {site: each["dice"] for site, each in summary["sites"].items() if each["dice"] is not None}
        return {
            "Dice": overall["dice"],
            "worst site's Dice": min(by_site.values()),
            "empty left unmarked": overall["empty"]["left_clear"],
            **{f"Dice at {site}": dice for site, dice in by_site.items()},
        }
    fewest = FEWEST_CASES[split] if name == "nih" else 1
    aucs = [
        each["auc"]
        for each in overall["findings"].values()
        if each["confusion"]["tp"] + each["confusion"]["fn"] >= fewest
    ]
    # Any thresholds were fitted on validation, so only the test can judge them.
    called = {
        "under-diagnosis": overall["underdiagnosis"]["rate"],
        "false alarms": 1 - overall["any_finding"]["specificity"],
    }
    return {"mean AUC": np.mean(aucs), "findings counted": len(aucs)} | (called if split == "test" else {})


def on_validation(folder: Path) -> dict[str, Any]:
    """In the form of summary.json."""
    results = {}
    for site, data in simulated_sites(load_experiment([folder / "config.yaml"])).items():
        trained = TrainedModel.load(folder, site)
        examples = Examples.of(data, "validation", trained.schema)
        results[site] = tested(examples, predict_logits(trained.model, examples, CPU, 32), None, 0)
    task = task_of(trained.schema)
    attributes = {each.name: each.titles for each in trained.schema.attributes}
    return {
        "overall": task.summary(reduce(add, results.values()), attributes, None),
        "sites": {site: task.summary(each, attributes, None) for site, each in results.items()},
    }


def features(folder: Path, split: str) -> tuple[np.ndarray, np.ndarray]:
    """What a run's frozen encoder gives its head, and the findings, of all sites' images."""
    trained, given, rows, truth = TrainedModel.load(folder, None), [], [], []
    model = with_shortcut(trained.model)
    model.get_submodule("fc").register_forward_pre_hook(lambda _, inputs: given.append(inputs[0]))
    for data in simulated_sites(load_experiment([folder / "config.yaml"])).values():
        predict_logits(model, examples := Examples.of(data, split, trained.schema), CPU, 32)
        # Made-up inputs may have come first.
        rows.append(torch.cat(given)[-len(examples) :])
        truth.append(examples.labels)
    return torch.cat(rows).numpy(), np.concatenate(truth)


def regression(folder: Path) -> Figures:
    """scikit-learn's, on a run's pooled and standardised features, with the penalty best on validation."""
    inputs, truth = features(folder, "train")
    scaler, others = StandardScaler(), {split: features(folder, split) for split in FEWEST_CASES}
    inputs = scaler.fit_transform(inputs)

    def aucs(split: str, strength: float) -> list[float]:
        (new, new_truth), model = others[split], LogisticRegression(C=strength, max_iter=500)
        return [
            roc_auc_score(
                new_truth[:, k], model.fit(inputs, truth[:, k]).decision_function(scaler.transform(new))
            )
            for k in np.flatnonzero(new_truth.sum(axis=0) >= FEWEST_CASES[split])
        ]

    best = max(STRENGTHS, key=lambda strength: np.mean(aucs("validation", strength)))
    return {"mean AUC": np.mean(found := aucs("test", best)), "findings counted": len(found), "C": best}


def table(name: str, data: Path, runs: Path) -> str:
    *_, goal, rates = SETS[name]
    rows = []
    for method in (*METHODS, *[FINE_TUNED] * (name == "polyps")):
        choices = [{"strategy.name": method, "training.lr": lr} for lr in rates]
        best = max(choices, key=lambda each: Trial(name, each, 0, data, runs).result("validation")[goal])
        for seed in SEEDS:
            trial = Trial(name, best, seed, data, runs)
            rows.append(trial.result("test") | {"learning rate": best["training.lr"]})
            if (name, method) == ("nih", "pooled"):
                rows.append(trial.row("test", REGRESSION, regression))
    cells = (
        pd.DataFrame(rows)
        .drop(columns=["split", "seed", "recipe"])
        .groupby("method", sort=False)
        .agg(lambda each: f"{each.mean():.3f} ({each.min():.3f}-{each.max():.3f})")
    )
    return f"\n{name}: mean (least-most) of the seeds\n{cells.T.to_string()}"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=lambda given: Path(given).absolute())
    parser.add_argument("sets", nargs="*", default=list(SETS))
    parser.add_argument("--try", dest="tried", nargs="+", type=yaml.safe_load, help="settings, each in YAML")
    parser.add_argument(
        "--runs", type=Path, default=ROOT / "runs" / "findings-and-masks", help="where the runs are kept"
    )
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    for name in arguments.sets:
        for changes in arguments.tried or ():
            changes = {"strategy.name": "fedavg"} | changes
            Trial(name, changes, 0, arguments.data, arguments.runs).result("validation")
        if not arguments.tried:
            print(table(name, arguments.data, arguments.runs))


if __name__ == "__main__":
    main()
