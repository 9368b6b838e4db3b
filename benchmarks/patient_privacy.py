"""What protecting patients, and not only records, costs in worst-group TPR on the eICU demo.

python benchmarks/patient_privacy.py EICU_FOLDER [--csv FILE]

For each seed, 30% of the patients are held out, and the others are dealt to two sites. The model is tested on
the held-out stays without any noise. The recipe was fixed beforehand, and is the same in every row. Each
finished run is a row of the CSV file, and is not run again.
"""

import argparse
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score

import fairfl_flower as fairfl
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.readers import eicu

RESULTS = Path(__file__).parent / "results/patient-privacy.csv"
# Few, since each column's scaling takes a share of the budget.
FEATURES = ["age", "vent", "eyes", "motor", "verbal", "respiratoryrate", "heartrate", "meanbp", "bun"]
RECIPE = {
    "clients.count": 2,
    "model.name": "linear",
    "strategy.name": "balanced",
    "training": {"rounds": 5, "local_epochs": 4, "batch_size": 128, "lr": 0.3, "momentum": 0},
    "training.schedule": "cosine",
    "runtime.workers": 1,
}
CASES = {
    "none": {},
    **{unit: {"privacy": {"epsilon": 8, "unit": unit}} for unit in ("record", "patient")},
}
# Privacy noise follows no seed, so each is run twice.
SEEDS, REPEATS, HELD_OUT = range(12), range(2), 0.3


def stays_in(folder):
    source = eicu.read(DatasetSettings(name="eicu", path=folder, features=FEATURES, site="region"))
    stays = source.inputs.assign(patient=source.details["uniquepid"], sex=source.details["sex"])
    return stays.assign(outcome=np.array(source.classes)[source.labels]).dropna(subset="sex")


def measure(stays, case, seed):
    patients = stays.patient.unique()
    held = stays.patient.isin(patients[np.random.default_rng(seed).random(len(patients)) < HELD_OUT])
    with tempfile.TemporaryDirectory() as scratch:
        train, test, run = (Path(scratch, name) for name in ("train.csv", "test.csv", "run"))
        stays[~held].to_csv(train, index=False)
        stays[held].to_csv(test, index=False)
        dataset = {"name": "csv", "path": train, "label": "outcome", "patient": "patient"}
        dataset |= {"features": FEATURES, "test_share": 0.02, "validation_share": 0.02}
        fairfl.run(settings={"dataset": dataset, "seed": seed} | RECIPE | CASES[case], out=run)
        found = pd.DataFrame(fairfl.predict(run, test))
    truth = stays[held].reset_index()
    rates = (found.prediction == truth.outcome).groupby([truth.outcome, truth.sex]).mean()
    return {"wtpr": rates.min(), "auc": roc_auc_score(truth.outcome == "died", found.p_died)}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds patient.csv.gz")
    parser.add_argument("--csv", type=Path, default=RESULTS)
    arguments = parser.parse_args()
    stays = stays_in(arguments.data)
    each = stays.patient.value_counts()
    print(f"{len(stays):,} stays of {len(each):,} patients; {(each > 1).sum()} have 2 to {each.max()}.")
    rows = pd.read_csv(arguments.csv).to_dict("records") if arguments.csv.exists() else []
    for repeat, seed, case in product(REPEATS, SEEDS, CASES):
        key = {"repeat": repeat, "unit": case, "seed": seed}
        if not any(key.items() <= row.items() for row in rows):
            rows.append(key | measure(stays, case, seed))
            pd.DataFrame(rows).round(4).to_csv(arguments.csv, index=False)
    for metric in ("wtpr", "auc"):
        table = 100 * pd.DataFrame(rows).pivot_table(index="seed", columns="unit", values=metric)[list(CASES)]
        table["patient - record"] = table.patient - table.record
        print(f"\n{metric}, %\n{table.agg(['mean', 'sem']).round(1)}")


if __name__ == "__main__":
    main()
