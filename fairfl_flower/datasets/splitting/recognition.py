"""Which of today's records an earlier run has listed, and in which split."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting import identities
from fairfl_flower.datasets.splitting.layout import NEW, TEST, Earlier, Layout
from fairfl_flower.datasets.splitting.rosters import Listing, roster_of

# If more of a list's records than this have a twin, a new patient's may well equal an old one's.
MOST_TWINS = 0.05
# Such a list is still believed if it has so many records without a twin, and this share of them is found.
FEWEST_UNIQUE, FOUND_AGAIN = 20, 0.9
# Where no id is known again but this share of the records is, the ids have been replaced.
RENUMBERED = 0.2


def with_earlier(layout: Layout, source: Source, experiment: Experiment, site: str | None) -> Layout:
    """With what `model.continue_from` knows of each row. `site` holds them all, if it is given."""
    if (folder := experiment.model.continue_from) is None:
        return layout
    privacy = experiment.privacy
    search = Search(source, layout, site, privacy.epsilon is not None, by_patient=privacy.unit == "patient")
    return replace(layout, earlier=search.through(folder, only_if_sure=experiment.dataset.only_tests))


@dataclass(frozen=True)
class Search:
    source: Source
    layout: Layout
    site: str | None
    # Under privacy.epsilon, what is found of one record must not depend on any other.
    apart: bool = False
    # Unless it is the same patient's, where epsilon covers a patient in one split only.
    by_patient: bool = False

    def through(self, folder: Path, *, only_if_sure: bool) -> Earlier:
        """A record that any of the runs trained on counts as trained on, and so do its patient's others."""
        count, roster = len(self.source.labels), roster_of(folder)
        splits, homes, is_whole = np.full(count, NEW, np.int8), np.full(count, "", object), bool(roster)
        for alike in _alike(roster):
            entries, is_sure = self._entries(alike)
            if entries is None or (only_if_sure and not is_sure):
                is_whole = False
                continue
            found = np.append(np.concatenate([each.splits for each in alike]), NEW)[entries]
            sites = np.repeat(
                np.array([each.site for each in alike], object), [len(each.splits) for each in alike]
            )
            homes = np.where(splits == NEW, np.append(sites, "")[entries], homes)
            splits = np.minimum(splits, found).astype(np.int8)
        if (patients := self.layout.patients) and (self.by_patient or not self.apart):
            earliest = np.full(len(patients.names), NEW, np.int8)
            np.minimum.at(earliest, patients.codes, splits)
            splits = earliest[patients.codes]
        return Earlier(splits, homes, roster[0].run if is_whole else None)

    def _entries(self, alike: Sequence[Listing]) -> tuple[np.ndarray | None, bool]:
        """Each row's place in those lists joined, or -1; and whether a match means the same patient."""
        rows, run = np.arange(len(self.source.labels)), alike[0].run
        splits = np.concatenate([each.splits for each in alike])
        by_id, patients = None, identities.of_patients(self.layout, rows)
        if patients is not None and alike[0].patients is not None:
            listed = np.concatenate([each.patients for each in alike if each.patients is not None])
            by_id = _places(identities.mixed(run, patients), listed, np.argsort(splits, kind="stable"))
            if self.apart or (by_id >= 0).any():
                return by_id, True
        if (inputs := identities.of_inputs(self.source, alike[0].columns)) is None:
            return by_id, True
        entries, is_sure = self._by_content(alike, inputs, splits)
        if by_id is None or (is_sure and (entries >= 0).sum() >= RENUMBERED * min(len(rows), len(splits))):
            return entries, is_sure
        return by_id, True

    def _by_content(
        self, alike: Sequence[Listing], inputs: np.ndarray, splits: np.ndarray
    ) -> tuple[np.ndarray, bool]:
        """Records that are alike in everything are interchangeable, so each entry is given out once."""
        first, rows, sizes = alike[0], np.arange(len(inputs)), [len(each.splits) for each in alike]
        listed = np.concatenate([each.inputs for each in alike])
        sites = np.repeat(identities.of_names(each.site for each in alike), sizes)
        _, place, counts = np.unique(listed, return_inverse=True, return_counts=True)
        is_unique = counts[place] == 1
        are_distinct = (~is_unique).sum() <= MOST_TWINS * len(listed)
        free = np.ones(len(listed), bool)
        if self.site in [each.site for each in alike] and (self.apart or not are_distinct):
            free = sites == identities.of_names([self.site or ""])
        telling = free & is_unique

        # From the strictest key to the loosest, which also finds a record whose label was corrected.
        keys = [(identities.mixed(first.run, inputs), listed)]
        if (outcomes := identities.of_outcomes(self.source, self.layout, first.groups, rows)) is not None:
            records = np.concatenate([each.records for each in alike])
            keys.insert(0, (identities.mixed(first.run, inputs, outcomes), records))
        if self.site is not None:
            keys.insert(0, (keys[0][0] ^ identities.of_names([self.site]), keys[0][1] ^ sites))
        elif named := self.layout.sites:
            keys.insert(0, (keys[0][0] ^ identities.of_names(named.names)[named.codes], keys[0][1] ^ sites))
        entries, order = np.full(len(rows), -1), np.argsort(splits, kind="stable")
        for own, theirs in keys[:1] if self.apart else keys:
            sought, offered = np.flatnonzero(entries < 0), order[free[order]]
            found = _places(_numbered(own[sought]), _numbered(theirs[offered]), np.arange(len(offered)))
            entries[sought[found >= 0]] = taken = offered[found[found >= 0]]
            free[taken] = False
        is_there = telling.sum() >= FEWEST_UNIQUE and (~free[telling]).mean() >= FOUND_AGAIN
        return entries, bool(self.apart or are_distinct or is_there)


def trained_on(earlier: Earlier, rows: np.ndarray) -> np.ndarray:
    """Validation records count too, since they steer a run."""
    return earlier.splits[rows] < TEST


def _alike(roster: Sequence[Listing]) -> Iterator[list[Listing]]:
    """The lists whose hashes were made in the same way."""
    kinds: dict[object, list[Listing]] = {}
    for each in roster:
        kinds.setdefault((each.run, *each.columns, None, *each.groups, each.patients is None), []).append(
            each
        )
    return iter(kinds.values())


def _places(sought: np.ndarray, among: np.ndarray, preferred: np.ndarray) -> np.ndarray:
    """Where each is among the others, or -1. Of several places, the first in `preferred`."""
    if not len(among):
        return np.full(len(sought), -1)
    keys, first = np.unique(among[preferred], return_index=True)
    nearest = np.searchsorted(keys, sought).clip(max=len(keys) - 1)
    return np.where(keys[nearest] == sought, preferred[first[nearest]], -1)


def _numbered(keys: np.ndarray) -> np.ndarray:
    """Made distinct: the second of a kind differs from the first, and equals any other second."""
    order = np.argsort(keys, kind="stable")
    ranks = np.empty(len(keys), np.uint64)
    ranks[order] = np.arange(len(keys)) - np.searchsorted(keys[order], keys[order])
    return keys + ranks
