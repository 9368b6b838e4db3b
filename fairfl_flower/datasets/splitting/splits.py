"""Which rows each site trains, validates and tests on."""

import copy
import math
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import compress
from typing import Any

import numpy as np

from fairfl_flower.config import Experiment
from fairfl_flower.config.clients import Sensor
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.limits import MAX_CLASSES, MAX_GROUPS
from fairfl_flower.datasets.names import places, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.holdout import Units
from fairfl_flower.datasets.splitting.layout import NEW, SPLITS, TEST, TRAIN, VALIDATION, Coded, Layout
from fairfl_flower.datasets.splitting.partitions import partition
from fairfl_flower.datasets.splitting.recognition import trained_on, with_earlier
from fairfl_flower.errors import UserError
from fairfl_flower.randomness import keyed_rng
from fairfl_flower.tasks import outcomes_of

# BatchNorm cannot train on one example.
FEWEST_TO_TRAIN = 2


@dataclass(frozen=True)
class SiteData:
    """One site's part of a source."""

    name: str
    source: Source
    layout: Layout
    # Split -> rows of the source.
    rows: dict[str, np.ndarray]
    sensor: Sensor
    # Whether all sites are tested on the same examples, each through its own sensor.
    shares_test_set: bool
    # Of the sensor's noise.
    seed: int
    # The site's rows before any were held out or left out, for a private run. A shared test set is not here.
    pool: np.ndarray
    # The server sees these, so they hold counts, and never an id or a value.
    notes: tuple[str, ...] = ()
    # Whether it is there to test a finished model, and has no other split.
    only_tests: bool = False
    # The rows that such a test leaves out, since the model trained on them.
    left_out: np.ndarray = field(default_factory=lambda: np.zeros(0, np.int64))
    # Of a deployed site's data, for the run's provenance.
    digest: str | None = None
    # Splits that are kept ready for all rounds: an encoded table, or data on a GPU.
    resident: dict[Any, Any] = field(default_factory=dict, repr=False, compare=False)
    # The splits whose frozen features this process has stored.
    with_features: set[Any] = field(default_factory=set, init=False, repr=False, compare=False)


def split_into_sites(source: Source, experiment: Experiment, whole: str | None = None) -> dict[str, SiteData]:
    """The source's sites. With `whole`, all of it belongs to the one site of that name."""
    seed, dataset, clients = experiment.seed, experiment.dataset, experiment.clients
    layout = with_earlier(layout_of(source, dataset), source, experiment, whole)
    if replaces_splits := bool(dataset.folds and (layout.given != TRAIN).any()):
        layout = replace(layout, given=np.full_like(layout.given, TRAIN))
    units = Units.of(source.labels, layout)
    rows, notes = _without_leaks(layout, units)
    notes += ["The data's own splits do not apply: dataset.folds draws on all of it."] * replaces_splits
    shared_test = None
    if dataset.only_tests and (marked := layout.given[rows] == TEST).any():
        rows = rows[marked]
        notes.append("The data has its own test split, and only that is tested.")
    if whole is not None:
        parts = {whole: rows}
    elif layout.sites is not None:
        parts = _named_sites(rows, layout.sites, units, notes)
    elif dataset.only_tests and clients.devices:
        parts, shared_test = {f"site-{k}": rows[:0] for k in range(clients.count)}, rows
    elif dataset.only_tests:
        parts = {dataset.name.rpartition(":")[2]: rows}
    else:
        if layout.patients is None and not dataset.folds:
            rows, shared_test = _take(TEST, rows, layout, units, dataset.test_share, keyed_rng(seed, "test"))
        parts = _dealt_sites(rows, layout, units, experiment)
    notes += _remarks(layout, experiment, dealt=whole is None and layout.sites is None)
    sites = {}
    for site, part in parts.items():
        pool = part if whole is None else np.arange(len(source.labels))
        test, rng = shared_test, keyed_rng(seed, site, "split")
        if dataset.folds:
            # folds.py holds each one out. This is the last fit, on all of them.
            test = part[:0]
        elif test is None and dataset.only_tests:
            part, test = part[:0], part
        elif test is None:
            part, test = _take(TEST, part, layout, units, dataset.test_share, keyed_rng(seed, site, "test"))
        trains, left_out = not dataset.only_tests, test[:0]
        if layout.earlier and not trains:
            is_known = trained_on(layout.earlier, test)
            test, left_out = test[~is_known], test[is_known]
        own = training_splits(part, source, layout, units, dataset, rng) | {"test": test}
        wanted = compress(SPLITS, (trains, trains and dataset.validation_share, not dataset.folds))
        empty = [f"There are no {split} examples." for split in wanted if not len(own[split])]
        sensor, shared = clients.device(site).sensor, shared_test is not None
        sites[site] = SiteData(
            site,
            source,
            layout,
            own,
            sensor,
            shared,
            seed,
            pool,
            (*source.notes, *notes, *empty),
            not trains,
            left_out,
        )
    small = [site for site, data in sites.items() if len(data.rows["train"]) < FEWEST_TO_TRAIN]
    if small and not (dataset.folds or dataset.only_tests):
        raise UserError(
            f"Fewer than {FEWEST_TO_TRAIN} training examples are left at {some(small)}. Remove such a site, "
            "merge it with another, or set dataset.folds, in which a site of any size takes part."
        )
    return sites


def training_splits(
    rows: np.ndarray,
    source: Source,
    layout: Layout,
    units: Units,
    dataset: DatasetSettings,
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Under `folds`, a site that is short of examples gives up its validation, and then its training."""
    # In a continued run, who is left out of a rare class must not depend on how many patients are new.
    thinning = copy.deepcopy(rng) if layout.earlier else rng
    train, validation = _take(VALIDATION, rows, layout, units, dataset.validation_share, rng)
    if dataset.folds and len(train) < FEWEST_TO_TRAIN:
        train, validation = rows, rows[:0]
    train = _thin(train, source, dataset.rare_classes, thinning)
    too_few = dataset.folds and len(train) < FEWEST_TO_TRAIN
    return {"train": train[:0] if too_few else train, "validation": validation}


def layout_of(source: Source, settings: DatasetSettings) -> Layout:
    if not len(source.labels):
        raise UserError(f"dataset.path: {settings.name} found no examples in {settings.path}.")
    if len(source.classes) > MAX_CLASSES:
        raise UserError(f"The data has {len(source.classes):,} classes, and the limit is {MAX_CLASSES:,}.")
    layout = Layout(np.full(len(source.labels), TRAIN, np.int8))
    for split, marked in ((VALIDATION, source.validation), (TEST, source.test)):
        if marked is not None:
            layout.given[marked] = split
    defaults = {"patient": settings.patient or source.patient, "site": settings.site or source.site}
    settings = settings.model_copy(update=defaults)
    roles = ("groups", "audit", "comparator", "patient", "site", "split")
    if not (keys := [key for key in roles if getattr(settings, key)]):
        return layout
    if source.details is None:
        remedy = "Name the table in dataset.table." if settings.name == "image-folder" else "Remove it."
        raise UserError(
            "\n".join(f"dataset.{key} names a column, but this data has none. {remedy}" for key in keys)
        )
    from fairfl_flower.datasets.splitting.roles import with_roles

    layout = with_roles(layout, source.details, settings)
    outcomes = outcomes_of(source.task, source.classes)
    require_few_groups(len(outcomes), [len(attribute.titles) for attribute, _ in layout.attributes])
    return layout


def require_few_groups(classes: int, levels: list[int]) -> None:
    if (groups := classes * math.prod(levels)) > MAX_GROUPS:
        raise UserError(
            f"dataset.groups: {classes} classes x {' x '.join(map(str, levels))} values make {groups:,} "
            f"groups, and the limit is {MAX_GROUPS:,}. Use fewer columns or wider bins."
        )


def crossing_splits(layout: Layout) -> np.ndarray:
    """Which rows belong to a patient who is also in a later one of the given splits."""
    if layout.patients is None:
        return np.zeros(len(layout.given), bool)
    latest = np.zeros(len(layout.patients.names), layout.given.dtype)
    np.maximum.at(latest, layout.patients.codes, layout.given)
    return layout.given < latest[layout.patients.codes]


def _without_leaks(layout: Layout, units: Units) -> tuple[np.ndarray, list[str]]:
    """A patient whom the given splits share stays in the latest of them, so a test set is never changed."""
    leaks = crossing_splits(layout)
    note = (
        f"{len(np.unique(units.of_row[leaks])):,} patients were in more than one of the given splits. Each "
        f"stays in test, or else validation, and their {leaks.sum():,} other examples are left out."
    )
    return np.flatnonzero(~leaks), [note] if leaks.any() else []


def _named_sites(rows: np.ndarray, sites: Coded, units: Units, notes: list[str]) -> dict[str, np.ndarray]:
    """A patient seen at several sites goes to the one with most of their rows; in a tie, the first."""
    unit, site = units.of_row[rows], sites.codes[rows]
    _, pair, sizes = np.unique(unit * len(sites.names) + site, return_inverse=True, return_counts=True)
    order = np.lexsort((site, -sizes[pair]))
    _, first, inverse = np.unique(unit[order], return_index=True, return_inverse=True)
    home = np.empty_like(site)
    home[order] = site[order[first]][inverse]
    if (moved := home != site).any():
        notes.append(
            f"{len(np.unique(unit[moved])):,} patients were at more than one site. Each goes to the site "
            f"with most of their examples, which moves {moved.sum():,} examples."
        )
    return dict(zip(sites.names, _by_owner(rows, home, len(sites.names)), strict=True))


def _dealt_sites(
    rows: np.ndarray, layout: Layout, units: Units, experiment: Experiment
) -> dict[str, np.ndarray]:
    clients, rng = experiment.clients, keyed_rng(experiment.seed, "partition")
    present, place = np.unique(units.of_row[rows], return_inverse=True)
    owners = np.empty(len(present), np.int64)
    with Problems() as problems:
        with problems.noting():
            for number, part in enumerate(
                partition(units.labels[present], clients.partition, clients.count, rng)
            ):
                owners[part] = number
        if problems and len(present) < len(rows):
            problems[-1] += " Here each patient counts as one example."
    if layout.earlier:
        # Whoever was at a site that is still there stays at it.
        numbers = {f"site-{k}": k for k in range(clients.count)}
        homes = np.array([numbers.get(site, -1) for site in layout.earlier.sites[rows]])
        owners[place[homes >= 0]] = homes[homes >= 0]
    return {f"site-{k}": part for k, part in enumerate(_by_owner(rows, owners[place], clients.count))}


def _by_owner(rows: np.ndarray, owners: np.ndarray, count: int) -> list[np.ndarray]:
    ends = np.cumsum(np.bincount(owners, minlength=count))
    return np.split(rows[np.argsort(owners, kind="stable")], ends[:-1])


def _take(
    split: int, rows: np.ndarray, layout: Layout, units: Units, share: float, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """The rows that remain, and the split's: the given ones, or if the source gives none, a drawn share."""
    if layout.earlier:
        before = layout.earlier.splits[rows]
        _, added = _take(split, rows[before == NEW], replace(layout, earlier=None), units, share, rng)
        is_held = (before == split) | np.isin(rows, added)
        return rows[~is_held], rows[is_held]
    given = layout.given[rows]
    if (layout.given == split).any():
        return rows[given != split], rows[given == split]
    _, held = units.hold_out(rows[given == TRAIN], share, rng)
    return rows[~np.isin(rows, held)], held


def _thin(rows: np.ndarray, source: Source, shares: dict[str, float], rng: np.random.Generator) -> np.ndarray:
    for name, share in sorted(shares.items()):
        members = rng.permutation(rows[source.labels[rows] == places([name], source.classes)[0]])
        rows = np.setdiff1d(rows, members[max(round(share * len(members)), 1) :])
    return rows


def _remarks(layout: Layout, experiment: Experiment, dealt: bool) -> Iterator[str]:
    if (dataset := experiment.dataset).only_tests:
        return
    if layout.patients is None and dataset.is_own:
        yield (
            "There is no patient column, so each example counts as another person. If some share a person, "
            "set dataset.patient, or the test results will flatter the model."
        )
    if layout.earlier:
        was, given = layout.earlier.splits, layout.given
        if moved := ((was != NEW) & (given != TRAIN) & (was != given)).sum():
            yield f"{moved:,} examples are now marked for another split, but keep their earlier one."
    changed = dataset.model_dump(exclude_defaults=True)
    for split in (VALIDATION, TEST):
        if (key := f"{SPLITS[split]}_share") in changed and (layout.given == split).any():
            yield f"dataset.{key} does not apply: the data has its own {SPLITS[split]} split."
    if dataset.folds and "test_share" in changed:
        yield "dataset.test_share does not apply: dataset.folds tests every record."
    if not dealt:
        for key in experiment.clients.model_dump(include={"count", "partition"}, exclude_defaults=True):
            yield f"clients.{key} does not apply: the data names its sites."
