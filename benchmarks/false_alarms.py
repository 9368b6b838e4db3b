"""The tables of docs/results.md: what the check across sites says of real sites, and what it misses.

python benchmarks/false_alarms.py DATA [--list]

DATA holds the unpacked folders heart_disease/, eicu_demo/, challenge-2012/, mimic2-iaccd/ and adult/.
"""

import argparse
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.datasets.disagreements import Disagreement, disagreements
from fairfl_flower.datasets.schema import Description, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.runtime.experiments import load_experiment

ROOT = Path(__file__).parents[1]
HEART, EICU = ("heart-disease", "heart_disease"), ("eicu", "eicu_demo")
ICU, CATHETER = ("mimic-challenge-2012", "challenge-2012"), ("mimic-catheter", "mimic2-iaccd")
ADULT = ("adult", "adult")
SKEWED = {"clients.count": 20, "clients.partition": {"kind": "dirichlet", "alpha": 0.3}}
# Row -> recipe and folder, and the settings that make its sites.
FEDERATIONS = {
    "Heart disease, by hospital": (HEART, {}),
    "eICU demo, by region": (EICU, {}),
    "eICU demo, by hospital": (EICU, {"dataset.site": "hospital"}),
    "Challenge 2012, by type of ICU": (ICU, {}),
    "Catheter table, by unit": (CATHETER, {"dataset.site": "service_unit"}),
    "eICU demo, by type of ICU": (EICU, {"dataset.site": "unittype"}),
    "Adult, by education": (ADULT, {"dataset.site": "education"}),
    "Adult, by relationship": (ADULT, {"dataset.site": "relationship"}),
    "Adult, skewed classes": (ADULT, SKEWED),
    "Catheter table, skewed classes": (CATHETER, SKEWED | {"clients.count": 4}),
}
# Faults are planted in these, the first few columns of measurements at each of the first few sites.
PLANTED_IN, COLUMNS, SITES = list(FEDERATIONS)[:5], 8, 4


def in_a_quarter(mark: int) -> Callable[[pd.Series], pd.Series]:
    return lambda column: column.mask(np.arange(len(column)) % 4 == 0, mark)


FAULTS: dict[str, Callable[[pd.Series], pd.Series]] = {
    "x 1000": lambda column: column * 1000,
    "/ 18": lambda column: column / 18,
    "x 2.2": lambda column: column * 2.2,
    "-1 in a quarter": in_a_quarter(-1),
    "0 in a quarter": in_a_quarter(0),
    "999 in a quarter": in_a_quarter(999),
    "0 in all": lambda column: column.fillna(0) * 0,
}


def found_in(descriptions: dict[str, Description]) -> list[Disagreement]:
    return list(disagreements(descriptions, None))


def only(data: SiteData, column: pd.Series) -> Description:
    return describe(replace(data, source=replace(data.source, inputs=column.to_frame())))


def planted(sites: dict[str, SiteData]) -> Iterator[tuple[str, bool]]:
    """Each fault in turn in one column at one site, and whether the check then names both."""
    table = next(iter(sites.values())).source.inputs
    measured = [name for name, column in table.select_dtypes("number").items() if column.nunique() > 20]
    for name in measured[:COLUMNS]:
        clean = {site: only(data, table[name]) for site, data in sites.items()}
        for site in [site for site in sites if clean[site].columns[0].moments.count][:SITES]:
            for fault, spoil in FAULTS.items():
                found = found_in(clean | {site: only(sites[site], spoil(table[name]))})
                yield fault, any(each.column == name and site in each.sites for each in found)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--list", action="store_true", help="print each warning too")
    arguments = parser.parse_args()
    shares = []
    print("| Data | Sites | Columns | Warnings | Stops |\n| --- | ---: | ---: | --- | ---: |")
    for row, ((recipe, folder), settings) in FEDERATIONS.items():
        path = {"dataset.path": str(arguments.data.resolve() / folder)}
        sites = simulated_sites(load_experiment([ROOT / "datasets" / f"{recipe}.yaml"], settings | path))
        descriptions = {site: describe(data) for site, data in sites.items()}
        found, columns = found_in(descriptions), max(len(each.columns) for each in descriptions.values())
        kinds = ", ".join(f"{count} {kind}" for kind, count in Counter(each.kind for each in found).items())
        print(f"| {row} | {len(sites)} | {columns} | {kinds or 0} | {sum(each.stops for each in found)} |")
        for each in found if arguments.list else ():
            print(f"    {each.text}")
        if row in PLANTED_IN:
            trials = pd.DataFrame(planted(sites), columns=["fault", "found"]).groupby("fault")["found"]
            cells = [f"{trials.sum()[fault]}/{trials.size()[fault]}" for fault in FAULTS]
            shares.append(f"| {row} | {' | '.join(cells)} |")
    print(f"\n| Found | {' | '.join(FAULTS)} |\n| --- |{' ---: |' * len(FAULTS)}", *shares, sep="\n")


if __name__ == "__main__":
    main()
