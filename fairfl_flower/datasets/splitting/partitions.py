"""Ways to deal one data set to simulated sites."""

import numpy as np

from fairfl_flower.config.clients import Partition
from fairfl_flower.errors import UserError

DIRICHLET_DRAWS = 200


def partition(
    labels: np.ndarray, settings: Partition, sites: int, rng: np.random.Generator
) -> list[np.ndarray]:
    """Each site's indexes into `labels`: disjoint, complete, and at least `min_size` of them."""
    if len(labels) < sites * settings.min_size:
        raise UserError(
            f"clients.count: {len(labels):,} training examples are too few for {sites:,} sites of at least "
            f"{settings.min_size}. Lower clients.count or clients.partition.min_size."
        )
    classes, class_sizes = np.unique(labels, return_counts=True)
    if settings.kind == "iid":
        counts = _iid(class_sizes, settings, sites)
    elif settings.kind == "alpha":
        counts = _alpha(class_sizes, settings, sites)
    else:
        counts = _dirichlet(class_sizes, settings, sites, rng)
    if (sizes := counts.sum(axis=0)).min() < settings.min_size:
        remedy = {"iid": "Even out sizes", "alpha": "Lower alpha", "dirichlet": "Raise alpha"}[settings.kind]
        raise UserError(
            f"clients.partition leaves site-{sizes.argmin()} with {sizes.min()} examples, under min_size "
            f"{settings.min_size}. {remedy}, or lower clients.count or min_size."
        )
    owners = np.empty(len(labels), np.int64)
    for label, row in zip(classes, counts, strict=True):
        owners[labels == label] = rng.permutation(np.repeat(np.arange(sites), row))
    return np.split(np.argsort(owners, kind="stable"), np.cumsum(sizes)[:-1])


def _iid(class_sizes: np.ndarray, settings: Partition, sites: int) -> np.ndarray:
    """Classes x sites counts, with the same mix of classes at every site."""
    shares = np.array(settings.sizes or [1.0] * sites)
    if len(shares) != sites:
        raise UserError(f"clients.partition.sizes has {len(shares)} entries, but clients.count is {sites}.")
    room = _apportion(class_sizes.sum(), shares)
    counts = []
    for size in class_sizes:
        counts.append(_apportion(size, room))
        room = room - counts[-1]
    return np.array(counts)


def _alpha(class_sizes: np.ndarray, settings: Partition, sites: int) -> np.ndarray:
    """A share alpha of each class goes to the sites that own it, and the rest to all (Zhao et al. 2018)."""
    if settings.classes_per_site > len(class_sizes):
        raise UserError(f"clients.partition.classes_per_site is above the {len(class_sizes)} classes.")
    owns = np.zeros((len(class_sizes), sites))
    for slot in range(sites * settings.classes_per_site):
        owns[slot % len(class_sizes), slot // settings.classes_per_site] = 1
    counts = []
    for size, owners in zip(class_sizes, owns, strict=True):
        owned = int((settings.alpha or 0) * size + 0.5) if owners.any() else 0
        counts.append(_apportion(owned, owners) + _apportion(size - owned, np.ones(sites)))
    return np.array(counts)


def _dirichlet(
    class_sizes: np.ndarray, settings: Partition, sites: int, rng: np.random.Generator
) -> np.ndarray:
    """Each class is spread by its own Dirichlet draw; redrawn, a bounded number of times, for `min_size`."""
    for _ in range(DIRICHLET_DRAWS):
        draws = rng.dirichlet(np.full(sites, settings.alpha), size=len(class_sizes))
        counts = np.array([_apportion(size, shares) for size, shares in zip(class_sizes, draws, strict=True)])
        if counts.sum(axis=0).min() >= settings.min_size:
            break
    return counts


def _apportion(total: int, shares: np.ndarray) -> np.ndarray:
    """Whole numbers in proportion to `shares`, by largest remainder; ties go to the lowest index."""
    if not total:
        return np.zeros(len(shares), np.int64)
    exact = total * shares / shares.sum()
    counts = np.floor(exact).astype(np.int64)
    counts[np.argsort(counts - exact, kind="stable")[: total - counts.sum()]] += 1
    return counts
