"""Several sites' examples as one split, for the pooled baseline."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from fairfl_flower.datasets.examples import Examples


@dataclass(frozen=True)
class Joined(Examples):
    """Each example still comes through its own site's sensor. `rows` are places in that site's split."""

    members: tuple[Examples, ...]
    member_of_row: np.ndarray

    def sensed(self, chosen: np.ndarray, generator: torch.Generator) -> torch.Tensor:
        values = torch.empty(len(chosen), *self.schema.shape, device=generator.device)
        owners = self.member_of_row[chosen]
        for owner in np.unique(owners):
            own = np.flatnonzero(owners == owner)
            values[own] = self.members[owner].sensed(self.rows[chosen[own]], generator)
        return values


def joined(splits: Sequence[Examples]) -> Joined:
    first = splits[0]
    return Joined(
        data=first.data,
        schema=first.schema,
        rows=np.concatenate([np.arange(len(each)) for each in splits]),
        labels=np.concatenate([each.labels for each in splits]),
        groups=np.concatenate([each.groups for each in splits]),
        fixed_seed=first.fixed_seed,
        members=tuple(splits),
        member_of_row=np.repeat(np.arange(len(splits)), [len(each) for each in splits]),
    )
