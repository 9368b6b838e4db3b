"""The committed results, and the names that the manual gives to what is in them."""

import pandas as pd

from reproduce.group_bias import NOISE
from reproduce.runs import RESULTS, ROOT

DATASETS = {"fashion-mnist": "Fashion-MNIST", "mnist": "MNIST", "digits": "DIGITS", "cifar10": "CIFAR-10"}
METHODS = {
    "fedavg": "FedAvg",
    "afl": "AFL",
    "fedntd": "FedNTD",
    "term": "TERM",
    "gifair": "GIFAIR-FL",
    "scaffold": "SCAFFOLD",
    "mwr": "MWR",
    "mwr-plus": "MWR+",
}


def results(*names: str) -> pd.DataFrame:
    return pd.concat([pd.read_csv(RESULTS / f"{name}.csv") for name in names], ignore_index=True)


def printed() -> pd.DataFrame:
    """Tables 1 and 2 of Selialia et al. 2024, with the columns of our own."""
    rows = pd.read_csv(ROOT / "reproduce" / "printed.csv")
    noisy = (rows.site < 2).where(rows.dataset == "digits", rows.site > 2)
    noise = [NOISE[dataset][table - 1] for dataset, table in zip(rows.dataset, rows.table, strict=True)]
    return rows.assign(noise=noise, sensor=noisy.map({True: "noisy", False: "clean"}))


def setting(dataset: str, noise: float) -> str:
    return f"{DATASETS[dataset]} {noise}"
