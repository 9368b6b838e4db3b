"""Classification as methods see it under `training.steer_by: attribute`."""

from dataclasses import dataclass, replace
from functools import reduce
from operator import add

import numpy as np
import torch

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.small_cells import with_complements
from fairfl_flower.tasks.classification import Classification


@dataclass(frozen=True)
class ByAttribute(Classification):
    """The strata are every attribute's levels in turn. An example is in one group for each attribute."""

    # Each attribute's number of levels.
    sizes: tuple[int, ...]

    @property
    def most_groups(self) -> int:
        return len(self.sizes)

    def groups_of(self, targets: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """`strata` are places in the attributes' crossing."""
        levels = np.column_stack(np.unravel_index(strata % np.prod(self.sizes), self.sizes))
        return targets[:, None] * len(self.strata) + np.cumsum([0, *self.sizes[:-1]]) + levels

    def scores(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return super().scores(outputs, targets)[:, None].repeat(1, len(self.sizes))

    def from_crossing(self, counts: GroupCounts) -> GroupCounts:
        members = self.groups_of(*np.divmod(np.arange(len(counts.n)), np.prod(self.sizes)))
        parts = [counts.regrouped(column, self.group_count) for column in members.T]
        return replace(reduce(add, parts), noise=max(each.noise for each in parts))

    def small_groups(self, sizes: np.ndarray, min_count: int) -> np.ndarray:
        tables = np.split(sizes.reshape(len(self.classes), -1), np.cumsum(self.sizes[:-1]), axis=1)
        return np.hstack([with_complements(table, min_count) for table in tables]).ravel()
