"""What the tests of whole runs share."""

import pandas as pd

from fairfl_flower.strategies import BUILT_IN, find_method

NETWORK_METHODS = [name for name in BUILT_IN if not find_method(name).grows_trees]
# Those in which every site trains, and sends a whole model.
FEDERATED = [name for name in NETWORK_METHODS if name not in ("alone", "pooled", "fedbn", "trimmed-mean")]


def strategy(name, **settings):
    needed = {"zeta": 0.3} if name == "bounded-group-loss" else {}
    return {"strategy": {"name": name, **needed, **settings}}


def history(summary):
    """Validation figures, by round and site."""
    return pd.read_csv(summary["folder"] / "history.csv").set_index(["round", "site"])


def last_round(summary):
    return history(summary).loc[summary["rounds_completed"]]


def with_parts(name, parts=None, **settings):
    return strategy(name, **settings, **{"with": parts})
