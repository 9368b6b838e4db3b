"""One split at one site, as batches ready for a model."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch

from fairfl_flower.datasets.inputs import per_channel, scaled, unscaled
from fairfl_flower.datasets.names import places
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.sensors import sense
from fairfl_flower.datasets.splits import SiteData
from fairfl_flower.errors import UserError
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
        labels = np.array(places(data.source.classes, schema.classes))[data.source.labels[rows]]
        groups, unknown = labels, labels < 0
        for (own, codes), agreed in zip(data.layout.attributes, schema.attributes, strict=True):
            missing = len(agreed.levels) if agreed.missing else -1
            levels = np.array([*places(own.levels, agreed.levels), missing])[codes[rows]]
            groups, unknown = groups * len(agreed.titles) + levels, unknown | (levels < 0)
        if unknown.any():
            raise UserError(f"The data of {data.name} has gained a class or a group since the run began.")
        return cls(data, schema, rows, labels, groups, fixed_seed=keyed_seed(data.seed, data.name, split))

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
        # A lone last example joins the batch before it: BatchNorm cannot train on one.
        cuts = range(size, len(self) - (size > 1), size)
        for chosen in np.split(order, cuts) if len(self) else ():
            yield Batch(
                scaled(self.schema, self.sensed(chosen, generator).to(device)),
                torch.from_numpy(self.labels[chosen]).to(device),
                torch.from_numpy(self.groups[chosen]).to(device),
            )

    def sensed(self, chosen: np.ndarray, generator: torch.Generator) -> torch.Tensor:
        """The chosen examples as the site's sensor delivers them, before scaling."""
        schema, sensor = self.schema, self.data.sensor
        if schema.kind == "table":
            values = self._encoded[chosen]
        else:
            values = unscaled(schema, self.data.source.inputs[self.rows[chosen]])
        if schema.kind == "image":
            return sense(values, sensor, generator)
        if sensor.noise_std:
            noise = torch.randn(values.shape, generator=generator)
            values += noise * sensor.noise_std * per_channel(schema.std, values)
        return values

    @cached_property
    def _encoded(self) -> torch.Tensor:
        data, key = self.data, (self.schema.features, self.rows.tobytes())
        if key not in data.encoded:
            if len(data.encoded) >= len(data.rows):
                data.encoded.clear()
            data.encoded[key] = unscaled(self.schema, data.source.inputs.iloc[self.rows])
        return data.encoded[key]
