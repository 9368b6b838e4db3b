"""One split at one site, as batches ready for a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np
import torch

from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.sensors import sense
from fairfl_flower.datasets.splits import SiteData
from fairfl_flower.randomness import keyed_seed


class Batch(NamedTuple):
    inputs: torch.Tensor
    labels: torch.Tensor
    groups: torch.Tensor


@dataclass(frozen=True)
class Examples:
    data: SiteData
    schema: Schema
    rows: np.ndarray
    # Indexes into the schema's classes and groups, one for each row.
    labels: np.ndarray
    groups: np.ndarray
    # For passes whose sensor noise must not change between rounds.
    fixed_seed: int

    @classmethod
    def of(cls, data: SiteData, split: str, schema: Schema) -> Self:
        rows = data.rows[split]
        agreed = np.array([schema.classes.index(name) for name in data.source.classes])
        labels = agreed[data.source.labels[rows]]
        return cls(
            data, schema, rows, labels, groups=labels, fixed_seed=keyed_seed(data.seed, data.name, split)
        )

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def group_sizes(self) -> np.ndarray:
        return np.bincount(self.groups, minlength=len(self.schema.groups))

    def batches(
        self, size: int, seed: int, device: torch.device | str = "cpu", *, shuffle: bool = False
    ) -> Iterator[Batch]:
        """One pass. The seed fixes the order and the sensor's noise."""
        generator = torch.Generator().manual_seed(seed)
        order = np.random.default_rng(seed).permutation(len(self)) if shuffle else np.arange(len(self))
        per_channel = (-1, *[1] * (len(self.schema.shape) - 1))
        mean = torch.tensor(self.schema.mean, device=device).view(per_channel)
        std = torch.tensor(self.schema.std, device=device).view(per_channel)
        # A lone last example joins the batch before it: BatchNorm cannot train on one.
        cuts = range(size, len(self) - (size > 1), size)
        for chosen in np.split(order, cuts) if len(self) else ():
            yield Batch(
                (self.sensed(chosen, generator).to(device) - mean) / std,
                torch.from_numpy(self.labels[chosen]).to(device),
                torch.from_numpy(self.groups[chosen]).to(device),
            )

    def sensed(self, chosen: np.ndarray, generator: torch.Generator) -> torch.Tensor:
        """The chosen examples as the site's sensor delivers them, before scaling."""
        pixels = torch.from_numpy(self.data.source.inputs[self.rows[chosen]]) / 255
        return sense(pixels, self.data.sensor, generator)
