"""Figure 2 of "Towards Fair and Privacy Preserving Federated Learning for the Healthcare Domain"."""

from collections.abc import Mapping
from itertools import product
from statistics import mean
from typing import Any

import pandas as pd

from reproduce.runs import Run, Store, method

SEEDS, ALPHAS, CLASSES_PER_SITE = (0, 1, 2), (0.2, 0.4, 0.7), (1, 2)
ADVERSARY = "site-9"
CHEATING = {"clients.adversaries": {ADVERSARY: {"kind": "rescale"}}}
RECIPE = {
    "dataset": {"name": "reproduce.loaders:nih_features", "groups": []},
    "model.name": "reproduce.loaders:head",
}
SCHEMES = {
    "encrypted FedAvg": method("fedavg"),
    "long-term fairness": method("long-term-fairness") | {"training.participation": 0.4},
    "reputation": method("reputation", rule="published"),
    "reputation, one adversary": method("reputation", rule="published") | CHEATING,
}
# Ours, which is the default.
EVIDENCE_RULE = {
    "our rule": method("reputation", rule="evidence"),
    "our rule, one adversary": method("reputation", rule="evidence") | CHEATING,
}


def skew(store: Store, schemes: Mapping[str, Mapping[str, Any]]) -> pd.DataFrame:
    runs = {
        (classes, alpha, scheme, seed): Run("nih-chest-xray", {**RECIPE, **schemes[scheme]})
        | {"seed": seed, "clients.partition": {"kind": "alpha", "alpha": alpha, "classes_per_site": classes}}
        for seed, classes, alpha, scheme in product(SEEDS, CLASSES_PER_SITE, ALPHAS, schemes)
    }
    rows = []
    for key, summary in zip(runs, store.summaries(runs.values()), strict=True):
        # The same nine in every scheme. Under reputation each has a model of its own.
        sites = [results for site, results in summary["sites"].items() if site != ADVERSARY]
        sizes = [group["n"] for group in sites[0]["groups"].values()]
        removed = [event["site"] for event in summary["events"] if event["kind"] == "removed"]
        rows.append(
            dict(zip(["classes", "alpha", "scheme", "seed"], key, strict=True))
            | {rate: 100 * mean(each[rate] for each in sites) for rate in ("accuracy", "balanced_accuracy")}
            | {"guess": 100 * max(sizes) / sum(sizes), "removed": " ".join(removed)}
            | summary["cost"]
        )
    return pd.DataFrame(rows)
