"""What a source says of each row: its group, patient, site and split."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from fairfl_flower.datasets.summaries import Attribute

SPLITS = ("train", "validation", "test")
# NEW is for a row that no earlier run had.
TRAIN, VALIDATION, TEST, NEW = range(4)


class Coded(NamedTuple):
    # For each row, an index into the names.
    codes: np.ndarray
    names: tuple[str, ...]


class Earlier(NamedTuple):
    """What the run of `model.continue_from` knew of each row."""

    splits: np.ndarray
    # The name of the site that held it, or "".
    sites: np.ndarray
    # The latest run on the list, unless there is no list or some of it could not be used.
    listed: str | None


@dataclass(frozen=True)
class Layout:
    # The split that the publisher or the user put each row in. TRAIN rows may still be held out.
    given: np.ndarray
    # Each `dataset.groups` column, with every row's index into its levels, or -1.
    attributes: tuple[tuple[Attribute, np.ndarray], ...] = ()
    patients: Coded | None = None
    sites: Coded | None = None
    # Only the test results depend on these: the columns of `dataset.audit`, and `dataset.comparator`.
    audited: tuple[tuple[Attribute, np.ndarray], ...] = ()
    comparator: np.ndarray | None = None
    earlier: Earlier | None = None
