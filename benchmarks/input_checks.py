"""What `predict` says of ordinary held-out data of the real sets, and whether it finds planted faults.

python benchmarks/input_checks.py DATA [--split validation] [--only eICU] [--list]

DATA holds the unpacked folders that SETS names. Nothing is trained: the checks need only the descriptions.
"""

import argparse
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairfl_flower.datasets.drift import shifts
from fairfl_flower.datasets.drift.checks import Checked
from fairfl_flower.datasets.drift.usual import Usual, unknown_rows
from fairfl_flower.datasets.inputs import unscaled
from fairfl_flower.datasets.schema import Schema, agree, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.runtime.experiments import load_experiment

ROOT = Path(__file__).parents[1]
# Row -> recipe, folder and further settings.
SETS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "Heart disease": ("heart-disease", "heart_disease", {}),
    "eICU demo, by region": ("eicu", "eicu_demo", {}),
    "eICU demo, by hospital": ("eicu", "eicu_demo", {"dataset.site": "hospital"}),
    "Challenge 2012": ("mimic-challenge-2012", "challenge-2012", {}),
    "Catheter table": ("mimic-catheter", "mimic2-iaccd", {}),
    "Adult": ("adult", "adult", {}),
    "USPS": ("usps", "usps", {}),
    "Office-Caltech": ("office-caltech", "office_caltech_10", {}),
    "NIH chest X-rays": ("nih-chest-xray", "nih", {}),
    "LGG brain MRI": ("lgg", "kaggle_3m", {}),
    "Polyps": ("polyps", "polyps", {}),
    "PTB-XL": ("ptb-xl", "ptb-xl", {}),
}
BATCH_SIZES, BATCHES_OF_EACH, MOST_SITES = (1, 3, 10, 30), 25, 10
# Faults are planted in so many examples, and in each column with over 20 values.
PLANTED_IN = 100
IN_A_COLUMN: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "x 1000": lambda values: values * 1000,
    "/ 18": lambda values: values / 18,
    "x 2.2": lambda values: values * 2.2,
    "-1 in a quarter": lambda values: np.where(np.arange(len(values)) % 4, values, -1),
    "0 in a quarter": lambda values: np.where(np.arange(len(values)) % 4, values, 0),
}
NOISE = np.random.default_rng(0)
IN_ARRAYS: dict[str, dict[str, Callable[[np.ndarray], np.ndarray]]] = {
    "image": {
        "inverted": lambda images: 1 - images,
        "/ 16": lambda images: images / 16,
        "noise 0.1": lambda images: (images + NOISE.normal(0, 0.1, images.shape)).clip(0, 1),
    },
    "signal": {
        "x 1000": lambda signals: signals * 1000,
        "x 10": lambda signals: signals * 10,
        "inverted": lambda signals: -signals,
    },
}


def planted(schema: Schema, usual: Usual, raw: Any) -> Iterator[str]:
    if schema.kind != "table":
        values = unscaled(schema, raw).numpy()
        for fault, spoil in IN_ARRAYS[schema.kind].items():
            yield f"{fault}: {'yes' if Checked.of(schema, usual, spoil(values)).warnings else 'no'}"
        return
    columns = {name: raw[name].dropna().to_numpy(float) for name in usual.numbers if raw[name].nunique() > 20}
    for fault, spoil in IN_A_COLUMN.items():
        found = [
            any(shifts.of_columns({k: spoil(each)}, usual.numbers, False)) for k, each in columns.items()
        ]
        yield f"{fault}: {sum(found)}/{len(found)}"


def measure(row: str, data: Path, split: str, lists: bool) -> tuple[str, str]:
    recipe, folder, settings = SETS[row]
    path = {"dataset.path": str((data / folder).resolve())}
    sites = simulated_sites(load_experiment([ROOT / "datasets" / f"{recipe}.yaml"], settings | path))
    descriptions = {site: describe(each) for site, each in sites.items()}
    schema, inputs = agree(descriptions), next(iter(sites.values())).source.inputs
    usual, rng = Usual.of(schema, descriptions.values(), noised=False), np.random.default_rng(0)
    unknown = [unknown_rows(schema, each.source, each.rows["train"], 0) for each in sites.values()]
    usual = usual.with_unknown(unknown, sum(each.examples for each in descriptions.values()))
    held = np.unique(np.concatenate([each.rows[split] for each in sites.values()]))

    def examples(rows: np.ndarray) -> Any:
        return inputs.iloc[rows] if isinstance(inputs, pd.DataFrame) else inputs[np.sort(rows)]

    def check(rows: np.ndarray, against: Usual = usual) -> Checked:
        checked = Checked.of(schema, against, examples(rows))
        for text in checked.warnings if lists else ():
            print(f"    {row}, {len(rows)} rows{', by scaling' * (against is not usual)}: {text}")
        return checked

    def flagged(checked: Checked) -> str:
        if lists:
            print(f"    {row}: {dict(pd.Series(checked.flags).value_counts().iloc[1:9].items())}")
        return f"{np.mean([bool(each) for each in checked.flags]):.1%} | {len(checked.warnings)}"

    own = [each.rows[split] for each in list(sites.values())[:MOST_SITES] if len(each.rows[split])]
    batches = [rng.choice(held, size, replace=False) for size in BATCH_SIZES for _ in range(BATCHES_OF_EACH)]
    by_site, by_batch = (
        f"{sum(bool(check(k).warnings) for k in each)}/{len(each)}" for each in (own, batches)
    )
    by_scaling = flagged(check(held, Usual.of(schema, [], noised=False)))
    return (
        f"| {row} | {len(held):,} | {flagged(check(held))} | {by_site} | {by_batch} | {by_scaling} |",
        f"| {row} | {', '.join(planted(schema, usual, examples(rng.permutation(held)[:PLANTED_IN])))} |",
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--split", default="test", choices=["validation", "test"])
    parser.add_argument("--only", nargs="*", default=[""], help="the rows that begin so")
    parser.add_argument("--list", action="store_true", help="print each warning, and the commonest flags")
    arguments = parser.parse_args()
    rows = [row for row in SETS if row.startswith(tuple(arguments.only))]
    alarms, faults = zip(
        *(measure(row, arguments.data, arguments.split, arguments.list) for row in rows), strict=True
    )
    print(
        "| Data | Held out | Flagged | Warnings | Sites warned | Small batches warned "
        "| Flagged, by scaling alone | Warnings, by scaling alone |",
        f"| --- |{' ---: |' * 7}",
        *alarms,
        "\n| Data | Faults found |\n| --- | --- |",
        *faults,
        sep="\n",
    )


if __name__ == "__main__":
    main()
