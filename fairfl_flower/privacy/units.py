"""What one epsilon protects: a record, or a patient with all their records.

Every release is a sum to which a record adds a vector of bounded length. Each of a patient's k records counts
for 1/k, so the patient adds the mean of theirs, which has the same bound.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from fairfl_flower.config.privacy import Unit
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.splitting.splits import SiteData, crossing_splits
from fairfl_flower.privacy.apart import shuffled
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.tasks import task_of


@dataclass(frozen=True)
class Owners:
    """Of some records."""

    # For each record, its unit's number, from 0 up.
    of_record: np.ndarray

    @classmethod
    def of(cls, data: SiteData, rows: np.ndarray, unit: Unit) -> Self:
        if unit == "record":
            return cls(np.arange(len(rows)))
        return cls(np.unique(patients_of(data)[rows], return_inverse=True)[1])

    def __len__(self) -> int:
        return len(self._sizes)

    @cached_property
    def shares(self) -> np.ndarray:
        """How much each record counts."""
        return 1 / self._sizes[self.of_record]

    def by_share(self) -> Iterator[tuple[float, np.ndarray]]:
        """Each share that occurs, and the positions of the records that have it."""
        return ((float(share), np.flatnonzero(self.shares == share)) for share in np.unique(self.shares))

    def records_of(self, units: np.ndarray) -> np.ndarray:
        chosen = np.zeros(len(self), bool)
        chosen[units] = True
        return np.flatnonzero(chosen[self.of_record])

    def one_each(self) -> np.ndarray:
        """The position of one record of each unit, drawn in secret."""
        order = shuffled(np.arange(len(self.of_record)))
        return np.sort(order[np.unique(self.of_record[order], return_index=True)[1]])

    @cached_property
    def _sizes(self) -> np.ndarray:
        return np.bincount(self.of_record)


def group_sizes(examples: Examples, unit: Unit) -> np.ndarray:
    task, shares = task_of(examples.schema), Owners.of(examples.data, examples.rows, unit).by_share()
    nothing = np.zeros(task.group_count)
    return sum((share * task.group_sizes(examples.groups[places]) for share, places in shares), nothing)


def patients_of(data: SiteData) -> np.ndarray:
    """A number for each row of the source. Whether there are any follows from the settings alone."""
    if data.layout.patients is None:
        raise Refusal(
            "privacy.unit: patient needs to know whose each record is. Name that column in dataset.patient "
            "(at a site with a privacy budget, in its own file)."
        )
    return data.layout.patients.codes


def in_one_split_each(data: SiteData) -> SiteData:
    """A patient whom the given splits share keeps only their records in the latest, as without privacy."""
    return replace(data, pool=data.pool[~crossing_splits(data.layout)[data.pool]])


def one_record_each(data: SiteData, rows: np.ndarray, unit: Unit) -> np.ndarray:
    """For the figures that describe the data. A patient must not bring many category names, however faint."""
    return rows if unit == "record" else rows[Owners.of(data, rows, unit).one_each()]
