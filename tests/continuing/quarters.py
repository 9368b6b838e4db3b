"""A hospital's table in one quarter, and grown in the next."""

import numpy as np
import pandas as pd

import fairfl_flower
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.runtime.experiments import load_experiment
from tests.support import QUICK
from tests.tables.made import clinic, saved

RECIPE = QUICK | {"model.name": "linear", "training.lr": 0.3, "training.rounds": 2, "clients.count": None}
# So small a step leaves the starting model as it is.
STILL = {"training.lr": 1e-12, "training.rounds": 1}


def stays(rows, seed, places=("north", "south")):
    """Two stays a patient. `stay` is no feature, and lets a test follow a row."""
    numbers = np.arange(rows)
    return clinic(rows, seed).assign(
        stay=[f"s{seed}-{k}" for k in numbers],
        who=[f"p{seed}-{k // 2}" for k in numbers],
        place=np.array(places)[numbers // 2 % len(places)],
    )


def shuffled(*tables):
    """As another export: the rows and the columns in another order."""
    joined = pd.concat(tables).sample(frac=1, random_state=0)
    return joined[joined.columns[::-1]]


def settings_for(table, path, **dataset):
    roles = {"name": "csv", "label": "outcome", "patient": "who", "site": "place", "drop": ["stay"]}
    return RECIPE | {"dataset": roles | {"path": saved(table, path)} | dataset}


def run(table, out, earlier=None, settings=None, **dataset):
    given = settings_for(table, out.with_suffix(".csv"), **dataset) | (settings or {})
    return fairfl_flower.run(settings=given | {"model.continue_from": earlier and earlier["folder"]}, out=out)


def places_of(settings):
    """Stay -> its site and split."""
    return {
        stay: ("" if split == "test" and data.shares_test_set else site, split)
        for site, data in simulated_sites(load_experiment(settings=settings), fresh=True).items()
        for split, rows in data.rows.items()
        for stay in data.source.details["stay"].iloc[rows]
    }


def places_in(summary):
    return places_of(load_experiment([summary["folder"] / "config.yaml"]).model_dump(mode="json"))


def risks(summary, table, **options):
    return pd.DataFrame(fairfl_flower.predict(summary["folder"], table, **options)).filter(like="p_")
