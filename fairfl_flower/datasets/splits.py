"""Which rows each simulated site trains, validates and tests on."""

from dataclasses import dataclass

import numpy as np

from fairfl_flower.config import Experiment
from fairfl_flower.config.clients import Sensor
from fairfl_flower.datasets.partitions import partition
from fairfl_flower.datasets.source import Source
from fairfl_flower.errors import UserError, suggestion
from fairfl_flower.randomness import keyed_rng

SPLITS = ("train", "validation", "test")


@dataclass(frozen=True)
class SiteData:
    """One site's part of a source."""

    name: str
    source: Source
    # Split -> rows of the source.
    rows: dict[str, np.ndarray]
    sensor: Sensor
    # Whether all sites are tested on the same examples, each through its own sensor.
    shares_test_set: bool
    # Of the sensor's noise.
    seed: int


def split_into_sites(source: Source, experiment: Experiment) -> dict[str, SiteData]:
    seed, dataset, clients = experiment.seed, experiment.dataset, experiment.clients
    everything = np.arange(len(source.labels))
    if source.test is None:
        pool, test = hold_out(everything, source.labels, dataset.test_share, keyed_rng(seed, "test"))
    else:
        pool, test = everything[~source.test], everything[source.test]
    parts = partition(source.labels[pool], clients.partition, clients.count, keyed_rng(seed, "partition"))
    sites = {}
    for number, part in enumerate(parts):
        site = f"site-{number}"
        rng = keyed_rng(seed, site, "split")
        train, validation = hold_out(pool[part], source.labels, dataset.validation_share, rng)
        train = _thin(train, source, dataset.rare_classes, rng)
        rows = {"train": train, "validation": validation, "test": test}
        sites[site] = SiteData(
            site, source, rows, clients.device(site).sensor, shares_test_set=True, seed=seed
        )
    return sites


def hold_out(
    rows: np.ndarray, strata: np.ndarray, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rows kept, and `share` of them held out evenly from every stratum. Two or more rows fill both."""
    shuffled = rng.permutation(rows)
    ordered = shuffled[np.argsort(strata[shuffled], kind="stable")]
    count = min(max(round(share * len(rows)), 1), len(rows) - 1)
    held = np.zeros(len(rows), bool)
    held[((np.arange(count) + rng.random()) * len(rows) / max(count, 1)).astype(int)] = True
    return np.sort(ordered[~held]), np.sort(ordered[held])


def _thin(rows: np.ndarray, source: Source, shares: dict[str, float], rng: np.random.Generator) -> np.ndarray:
    for name, share in sorted(shares.items()):
        if name not in source.classes:
            raise UserError(
                f"dataset.rare_classes: there is no class '{name}'. {suggestion(name, source.classes)}"
            )
        members = rng.permutation(rows[source.labels[rows] == source.classes.index(name)])
        rows = np.setdiff1d(rows, members[max(round(share * len(members)), 1) :])
    return rows
