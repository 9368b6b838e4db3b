"""The sites' data in one fold of a cross-validation."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.splitting.holdout import Units
from fairfl_flower.datasets.splitting.splits import SiteData, training_splits
from fairfl_flower.randomness import keyed_rng


def in_fold(sites: Mapping[str, SiteData], dataset: DatasetSettings) -> dict[str, SiteData]:
    """Tests on `dataset.fold`, and trains and validates on the other folds."""
    if dataset.folds is None or dataset.fold is None:
        return dict(sites)
    holders = {id(data.source): data for data in sites.values()}
    units_by_source = {key: Units.of(data.source.labels, data.layout) for key, data in holders.items()}
    parts = {}
    for site, data in sites.items():
        units = units_by_source[id(data.source)]
        folds = assign_folds(data.pool, units, dataset.folds, keyed_rng(data.seed, site, "folds"))
        tested, rng = folds == dataset.fold, keyed_rng(data.seed, site, dataset.fold, "split")
        rows = training_splits(data.pool[~tested], data.source, data.layout, units, dataset, rng)
        parts[site] = replace(data, rows=rows | {"test": data.pool[tested]}, resident={})
    return parts


def assign_folds(rows: np.ndarray, units: Units, folds: int, rng: np.random.Generator) -> np.ndarray:
    """Each row's fold, from 1. Patients are dealt out like cards, a group at a time."""
    present, unit_of_row = np.unique(units.of_row[rows], return_inverse=True)
    shuffled = rng.permutation(len(present))
    order = shuffled[np.argsort(units.groups[present[shuffled]], kind="stable")]
    fold_of_unit = np.empty(len(present), np.int64)
    # In a random order of the folds, or the first would get the odd patients of every small site.
    fold_of_unit[order] = np.resize(rng.permutation(folds) + 1, len(present))
    return fold_of_unit[unit_of_row]
