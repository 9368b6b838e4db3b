"""The tables of docs/results.md on real hospitals: each alone, federated, and pooled.

python benchmarks/worth_joining.py DATA OUT [heart] [eicu]

DATA holds heart_disease/ and eicu_demo/. OUT gets a comparison and a CSV file for each. Give the same command
again to go on where it stopped.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import fairfl_flower
from fairfl_flower.spreadsheet import write_csv

METHODS = ("alone", "fedavg", "balanced", "pooled", "mwr-plus")
# Experiment file -> the data's folder.
STUDIES = {"heart": "heart_disease", "eicu": "eicu_demo"}


def figures(run: Path) -> dict[str, Any]:
    summary = json.loads((run / "summary.json").read_bytes())
    overall, sites = summary["overall"], summary["sites"].values()
    by_sex = overall["attributes"]["sex"]
    return {
        "sites_trained": sum(bool(site["training_examples"]) for site in sites),
        "sites_tested": sum(bool(site["n"]) for site in sites),
        "sites_with_one_class": sum(site["auc"] is None for site in sites),
        "records": overall["n"],
        "auc": overall["auc"],
        **dict(zip(("auc_low", "auc_high"), overall["ci"]["auc"], strict=True)),
        **{key: overall[key] for key in ("brier", "accuracy", "specificity", "sensitivity")},
        "sensitivity_women": by_sex["F"]["sensitivity"],
        "sensitivity_men": by_sex["M"]["sensitivity"],
    }


def measure(study: str, data: Path, out: Path) -> None:
    experiment = Path(__file__).parent / "hospitals" / f"{study}.yaml"
    settings = {"dataset.path": data / STUDIES[study]}
    found = fairfl_flower.compare(experiment, settings=settings, strategies=METHODS, seeds=1, out=out / study)
    if found["failed"]:
        raise SystemExit(f"Some runs failed: {found['failed']}")
    rows = [
        {"method": method}
        | {key: round(value, 4) for key, value in figures(out / study / method / "seed-0").items()}
        for method in METHODS
    ]
    write_csv(table := out / f"{study}.csv", list(rows[0]), rows)
    print(table.read_text(encoding="utf-8-sig"), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("data", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("studies", nargs="*", help=f"of {', '.join(STUDIES)}; by default all")
    arguments = parser.parse_args()
    if unknown := set(arguments.studies) - STUDIES.keys():
        parser.error(f"there is no study {', '.join(unknown)}")
    for study in arguments.studies or STUDIES:
        measure(study, arguments.data, arguments.out)


if __name__ == "__main__":
    main()
