"""MWR's runs of the first paper again, with lambda started at a uniform target instead of at p."""

from itertools import product

import pandas as pd

from fairfl_flower.config.toy import NOISE_STD
from reproduce.group_bias import EPSILONS, ETAS, METHODS, NOISE, scenario, with_epsilon
from reproduce.runs import BUILT_IN, Run, Store, last_two, method, site_rows


def tables(store: Store) -> pd.DataFrame:
    """Seed 0 of Tables 1 and 3."""
    keys = [
        *product(["fashion-mnist"], NOISE["fashion-mnist"], ETAS["fashion-mnist"]),
        ("digits", NOISE["digits"][0], METHODS["mwr"]["eta"]),
        ("mnist", NOISE["mnist"][0], ETAS["mnist"][1]),
    ]
    runs = {
        (dataset, noise, eta): scenario(dataset, noise, "mwr") | method("mwr", eta=eta, target="uniform")
        for dataset, noise, eta in keys
    }
    return site_rows(store, runs, ["dataset", "noise", "eta"])


def rare_groups(store: Store) -> pd.DataFrame:
    """The paper's classes are nearly even and its sites large. These are small, with two rare digits."""
    toy, eta = Run(BUILT_IN, last_two(noise_std=NOISE_STD)), ETAS["fashion-mnist"][0]
    runs = {
        (target, each, seed): with_epsilon(toy | method("mwr", eta=eta, target=target) | {"seed": seed}, each)
        for seed, target, each in product(range(5), ("observed", "uniform"), EPSILONS)
    }
    return site_rows(store, runs, ["target", "epsilon", "seed"])
