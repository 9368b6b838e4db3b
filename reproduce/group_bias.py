"""The experiments of "Mitigating Group Bias in Federated Learning for Heterogeneous Devices"."""

import math
from collections.abc import Iterator, Mapping
from itertools import product
from pathlib import Path
from typing import Any

import pandas as pd
import torch
from scipy.stats import spearmanr
from torch.nn.functional import cross_entropy

from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.inference.trained import TrainedModel
from reproduce.runs import Run, Store, last_two, method, site_rows

SEEDS = (0, 1, 2)
# Method -> the key that is tuned, and the values tried.
GRIDS = {
    "afl": ("gamma", (0.01, 0.1, 1)),
    "fedntd": ("beta", (0.3, 1, 3)),
    "term": ("t", (0.1, 1, 5)),
    "gifair": ("strength", (0.2, 0.5, 0.9)),
    "scaffold": ("server_lr", (0.5, 1, 1.5)),
    "mwr": ("eta", (0.001, 0.003, 0.009)),
}
# Methods that the paper discusses and does not run.
RIVALS = {"drfa": ("gamma", (0.01, 0.1, 1)), "fedrobust": ("penalty", (0.01, 0.1, 1))}
# With the winners of results/tuning.csv.
METHODS: dict[str, dict[str, float]] = {
    "fedavg": {},
    "afl": {"gamma": 0.01},
    "fedntd": {"beta": 1},
    "term": {"t": 0.1},
    "gifair": {"strength": 0.9},
    "scaffold": {"server_lr": 1.5},
    "mwr": {"eta": 0.009},
    "mwr-plus": {},
}
# Where these results are not of today's default. `uniform_target.py` has MWR's other reading.
PINNED: dict[str, dict[str, Any]] = {"mwr": {"target": "observed"}, "mwr-plus": {"version": 1}}
# Tables 3 and 4. Their second columns repeat Tables 1 and 2, which shows the eta that those used.
ETAS = {"fashion-mnist": (0.003, 0.009), "mnist": (0.002, 0.001)}
# Data set -> the noise of Tables 1 and 2.
NOISE = {"fashion-mnist": (0.3, 0.4), "mnist": (0.8, 1.1), "digits": (0.3, 1.0), "cifar10": (0.03, 0.11)}
RISING_NOISE = (0, 0.03, 0.07, 0.11, 0.3, 0.4, 0.8, 1.0)
EPSILONS = (0, 0.4, 0.8, math.inf)
LENET = {"model.name": "lenet5", "training.rounds": 12}


def as_reproduced(name: str, **parameters: float) -> dict[str, Any]:
    return method(name, **PINNED.get(name, {}), **parameters)


def scenario(dataset: str, noise: float, name: str, seed: int = 0) -> Run:
    parameters = {"eta": ETAS[dataset][1]} if name == "mwr" and dataset in ETAS else METHODS[name]
    run = Run(dataset, {"seed": seed} | as_reproduced(name, **parameters))
    if dataset == "fashion-mnist":
        # The paper names no network for it, and this one takes a fifth of LeNet-5's time.
        run |= {"model.name": "mlp"}
    if dataset != "digits":
        return run | last_two(noise_std=noise)
    noisy = {site: {"noise_std": noise} for site in ("mnist", "mnist-m")}
    return run | LENET | {"dataset.name": "reproduce.loaders:equal_digits", "clients.devices": noisy}


def tuning(store: Store, grids: Mapping[str, tuple[str, tuple[float, ...]]] = GRIDS) -> pd.DataFrame:
    """Three values for each method, judged on validation alone and with a seed that no table uses."""
    base = scenario("fashion-mnist", 0.3, "fedavg", seed=100) | {"dataset.validation_share": 0.3}
    tried = [(name, key, value) for name, (key, values) in grids.items() for value in values]
    summaries = store.summaries(base | as_reproduced(name, **{key: value}) for name, key, value in tried)
    histories = (pd.read_csv(summary["folder"] / "history.csv") for summary in summaries)
    scores = [100 * each[each["round"] == each["round"].max()].wtpr.mean() for each in histories]
    return pd.DataFrame(tried, columns=["method", "key", "value"]).assign(validation_wtpr=scores)


def main_table(store: Store, number: int) -> pd.DataFrame:
    runs: dict[tuple, dict] = {
        (dataset, NOISE[dataset][number - 1], name, seed): {}
        for seed, dataset, name in product(SEEDS, ("fashion-mnist", "mnist", "digits"), METHODS)
    }
    if number == 2:
        runs |= {("cifar10", NOISE["cifar10"][1], name, 0): {"training.rounds": 4} for name in METHODS}
    return _by_method(store, runs)


def cifar10_in_full(store: Store) -> pd.DataFrame:
    """The paper's 40 rounds of ResNet-18 at both tables' noise, for a GPU."""
    keys = product(["cifar10"], NOISE["cifar10"], METHODS, SEEDS)
    return _by_method(store, {key: {"model.name": "resnet18"} for key in keys})


def rivals(store: Store) -> pd.DataFrame:
    """Table 1's first setting and seed, each rival with the value that wins its tuning."""
    tried = tuning(store, RIVALS)
    winners = tried.loc[tried.groupby("method").validation_wtpr.idxmax()]
    runs = {
        (name, value): scenario("fashion-mnist", 0.3, "fedavg") | method(name, **{key: value})
        for name, key, value, _ in winners.itertuples(index=False)
    }
    return site_rows(store, runs, ["method", "value"])


def _by_method(store: Store, changes: Mapping[tuple, Mapping]) -> pd.DataFrame:
    runs = {key: scenario(*key) | more for key, more in changes.items()}
    return site_rows(store, runs, ["dataset", "noise", "method", "seed"])


def _grey_settings() -> Iterator[tuple[str, float]]:
    return ((dataset, noise) for dataset in ETAS for noise in NOISE[dataset])


def eta(store: Store) -> pd.DataFrame:
    """The paper's values and our tuned one, since its two for MNIST are too close to tell apart."""
    runs = {
        (dataset, noise, each): scenario(dataset, noise, "mwr") | as_reproduced("mwr", eta=each)
        for dataset, noise in _grey_settings()
        for each in sorted({*ETAS[dataset], METHODS["mwr"]["eta"]})
    }
    return site_rows(store, runs, ["dataset", "noise", "eta"])


def with_epsilon(run: Run, epsilon: float) -> Run:
    return run if epsilon == math.inf else run | {"privacy.likelihood_epsilon": epsilon}


def likelihood_epsilon(store: Store, target: str) -> pd.DataFrame:
    runs = {}
    for (dataset, noise), each in product(_grey_settings(), EPSILONS):
        run = scenario(dataset, noise, "mwr") | method("mwr", eta=ETAS[dataset][1], target=target)
        runs[dataset, noise, each] = with_epsilon(run | {"model.name": "mlp"}, each)
    return site_rows(store, runs, ["dataset", "noise", "epsilon"])


def _rising_noise(dataset: str) -> dict[tuple, Run]:
    return {(dataset, noise): scenario(dataset, noise, "fedavg") | LENET for noise in RISING_NOISE}


def gap_against_noise(store: Store) -> pd.DataFrame:
    return site_rows(store, _rising_noise("cifar10") | _rising_noise("digits"), ["dataset", "noise"])


def gradient_correlation(store: Store) -> pd.DataFrame:
    """Between a clean site and another, and between it and a noisy one, at the end of Figure 2's runs."""
    runs, rows = _rising_noise("cifar10"), []
    for (_, noise), summary in zip(runs, store.summaries(runs.values()), strict=True):
        first, clean, noisy = last_layer_gradients(summary["folder"], ["site-0", "site-1", "site-4"])
        rows.append([noise, spearmanr(first, clean).statistic, spearmanr(first, noisy).statistic])
    return pd.DataFrame(rows, columns=["noise", "with_clean_site", "with_noisy_site"])


def last_layer_gradients(folder: Path, sites: list[str]) -> Iterator[list[float]]:
    """Of each site's summed training loss, at the run's final model."""
    trained = TrainedModel.load(folder)
    data = simulated_sites(trained.experiment)
    *_, weight, _ = trained.model.requires_grad_(False).parameters()
    for site in sites:
        weight.requires_grad_().grad = gradient = torch.zeros_like(weight)
        examples = Examples.of(data[site], "train", trained.schema)
        for batch in examples.batches(256, examples.fixed_seed):
            cross_entropy(trained.model(batch.inputs), batch.labels, reduction="sum").backward()
        yield gradient.flatten().tolist()
