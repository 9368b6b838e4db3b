"""A site's list of who was in which split, in a run and in all those that it continues.

It holds salted hashes and no id or value. Whoever has it can still test a guess at a patient's id or record,
so it stays with the site and is never sent.
"""

import hashlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from fairfl_flower.datasets.cache import cache_root
from fairfl_flower.datasets.names import column_key
from fairfl_flower.datasets.splitting import identities
from fairfl_flower.datasets.splitting.layout import TEST, TRAIN, VALIDATION
from fairfl_flower.storage import load_state, require_version, save_state, writing

if TYPE_CHECKING:
    from fairfl_flower.datasets.splitting.splits import SiteData

ROSTER, KIND, ROSTER_VERSION = "roster.safetensors", "roster", 1
# Stands for the site of a test set that all simulated sites share.
NO_SITE = ""
# A list that lies apart from its run is found by these files of the run.
_NAMING = ("model.safetensors", "schema.json")


@dataclass(frozen=True)
class Listing:
    """One site's records in one run."""

    # The run's id, which salts the hashes.
    run: str
    site: str
    # The columns that the hashes cover: a table's inputs, and the keys of `dataset.groups`.
    columns: list[str]
    groups: list[str]
    # For each record. `records` covers its inputs, class and groups.
    splits: np.ndarray
    inputs: np.ndarray
    records: np.ndarray
    patients: np.ndarray | None


def listings_of(sites: Iterable["SiteData"], run: str) -> Iterator[Listing]:
    """A record that `dataset.rare_classes` left out counts as trained on."""
    has_shared = False
    for data in sites:
        test = data.rows["test"]
        own = data.pool if data.shares_test_set else np.union1d(data.pool, test)
        splits = np.select(
            [np.isin(own, test), np.isin(own, data.rows["validation"])], [TEST, VALIDATION], TRAIN
        )
        yield _listing(data, run, own, splits)
        if data.shares_test_set and not has_shared:
            has_shared = True
            yield replace(_listing(data, run, test, np.full(len(test), TEST)), site=NO_SITE)


def _listing(data: "SiteData", run: str, rows: np.ndarray, splits: np.ndarray) -> Listing:
    source, layout = data.source, data.layout
    columns, groups = identities.columns_of(source), [column_key(each.name) for each, _ in layout.attributes]
    inputs, patients = identities.of_inputs(source, columns), identities.of_patients(layout, rows)
    outcomes = identities.of_outcomes(source, layout, groups, rows)
    assert inputs is not None
    assert outcomes is not None
    return Listing(
        run,
        data.name,
        columns,
        groups,
        splits.astype(np.int8),
        identities.mixed(run, inputs[rows]),
        identities.mixed(run, inputs[rows], outcomes),
        None if patients is None else identities.mixed(run, patients),
    )


def enrol(file: Path, listings: Iterable[Listing]) -> None:
    """They go before those that the file holds, and replace any for the same run and site."""
    merged: dict[tuple[str, str], Listing] = {}
    for each in (*listings, *read_roster(file)):
        merged.setdefault((each.run, each.site), each)
    save_state(file, KIND, {"version": ROSTER_VERSION, "listings": [vars(each) for each in merged.values()]})


def read_roster(file: Path) -> list[Listing]:
    if not file.exists():
        return []
    stored = load_state(file, KIND)
    require_version(file, stored["version"], ROSTER_VERSION)
    return [Listing(**each) for each in stored["listings"]]


def roster_of(folder: Path) -> Sequence[Listing]:
    """`folder` is a site's own for a run, or the folder of a simulated run. The latest run comes first."""
    for file in (folder / ROSTER, in_run_folder(folder)):
        if file.exists():
            return read_roster(file)
    return read_roster(_apart_from(folder)) if all((folder / name).exists() for name in _NAMING) else []


def in_run_folder(folder: Path) -> Path:
    return folder / "checkpoints" / ROSTER


def enrol_apart(folder: Path, listings: Iterable[Listing]) -> None:
    """In the user's cache. A private run's folder must not tell who took part; an old one is not changed."""
    with writing(file := _apart_from(folder)):
        file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    enrol(file, listings)


def _apart_from(folder: Path) -> Path:
    content = b"".join((folder / name).read_bytes() for name in _NAMING)
    return cache_root() / "rosters" / f"{hashlib.sha256(content).hexdigest()}.safetensors"
