"""One split at one site, as batches ready for a model."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import NamedTuple, Self

import numpy as np
import torch

from fairfl_flower.datasets.cache import rows_of
from fairfl_flower.datasets.inputs import per_channel, scaled, unscaled
from fairfl_flower.datasets.names import places
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.sensors import sense
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.datasets.summaries import Feature
from fairfl_flower.errors import UserError
from fairfl_flower.randomness import keyed_seed
from fairfl_flower.tasks import task_of

# In rows.
SMALL_SITE = 2000


class Batch(NamedTuple):
    inputs: torch.Tensor
    labels: torch.Tensor
    groups: torch.Tensor


@dataclass(frozen=True)
class Examples:
    data: SiteData
    schema: Schema
    rows: np.ndarray
    # For each row, the task's targets and its place among the schema's groups.
    labels: np.ndarray
    groups: np.ndarray
    # For passes whose sensor noise must not change between rounds.
    fixed_seed: int

    @classmethod
    def of(cls, data: SiteData, split: str, schema: Schema) -> Self:
        rows, task = data.rows[split], task_of(schema)
        if data.source.task != schema.task:
            raise UserError(
                f"The data of {data.name} has {data.source.task}, and the run is for {schema.task}."
            )
        gained = UserError(f"The data of {data.name} has gained a class or a group since the run began.")
        try:
            labels = task.targets(
                data.source.truth[rows], np.array(places(data.source.classes, schema.classes))
            )
        except LookupError:
            raise gained from None
        strata = np.zeros(len(rows), np.int64)
        for (own, codes), agreed in zip(data.layout.attributes, schema.attributes, strict=True):
            missing = len(agreed.levels) if agreed.missing else -1
            levels = np.array([*places(own.levels, agreed.levels), missing])[codes[rows]]
            if (levels < 0).any():
                raise gained
            strata = strata * len(agreed.titles) + levels
        groups = task.groups_of(labels, strata)
        return cls(data, schema, rows, labels, groups, fixed_seed=keyed_seed(data.seed, data.name, split))

    def __len__(self) -> int:
        return len(self.rows)

    @property
    def group_sizes(self) -> np.ndarray:
        return task_of(self.schema).group_sizes(self.groups)

    def batches(
        self, size: int, seed: int, device: torch.device | str = "cpu", *, shuffle: bool = False
    ) -> Iterator[Batch]:
        """One pass. The seed fixes the order and the sensor's noise."""
        generator = torch.Generator(device).manual_seed(seed)
        order = np.random.default_rng(seed).permutation(len(self)) if shuffle else np.arange(len(self))
        labels, groups = (torch.from_numpy(each[order]).to(device) for each in (self.labels, self.groups))
        # A lone last example joins the batch before it: BatchNorm cannot train on one.
        cuts = [0, *range(size, len(self) - (size > 1), size), len(self)] if len(self) else []
        for start, end in pairwise(cuts):
            inputs = scaled(self.schema, self.sensed(order[start:end], generator))
            yield Batch(inputs, labels[start:end], groups[start:end])

    def sensed(self, chosen: np.ndarray, generator: torch.Generator) -> torch.Tensor:
        """The chosen examples as the site's sensor delivers them, unscaled, on the generator's device."""
        schema, sensor, device = self.schema, self.data.sensor, generator.device
        if schema.kind == "table" or _stays_on(device, self.data.source.inputs.nbytes):
            values = self._resident(device).index_select(0, torch.from_numpy(chosen).to(device))
            in_bytes = schema.kind == "image" and values.dtype == torch.uint8
            values = values.float().div_(255) if in_bytes else values.float()
        else:
            values = unscaled(schema, rows_of(self.data.source.inputs, self.rows[chosen])).to(device)
        if schema.kind == "image":
            return sense(values, sensor, generator)
        if sensor.noise_std:
            noise = torch.randn(values.shape, generator=generator, device=device)
            values += noise * sensor.noise_std * per_channel(schema.std, values)
        return values

    def _resident(self, device: torch.device) -> torch.Tensor:
        """The whole split on the device, kept for all rounds: raw images or signals, or encoded rows."""
        kept, inputs = self.data.resident, self.data.source.inputs
        key = (device.type, *self._identity)
        if key not in kept:
            if len(kept) >= 2 * len(self.data.rows):
                kept.clear()
            whole = self._encoded() if self.schema.kind == "table" else torch.tensor(inputs[self.rows])
            kept[key] = whole.to(device)
        return kept[key]

    def _encoded(self) -> torch.Tensor:
        """Many small sites share one encoding of their table: it costs by the column, hardly by the row."""
        source, features = self.data.source, _named(self.schema.features)
        if len(self.data.pool) < min(SMALL_SITE, len(source.inputs) / 2):
            if features not in source.encoded:
                source.encoded.clear()
                source.encoded[features] = None
                # A bad cell is for the site that holds it to find.
                with suppress(UserError):
                    source.encoded[features] = unscaled(self.schema, source.inputs)
            if (table := source.encoded[features]) is not None:
                return table[torch.from_numpy(self.rows)]
        return unscaled(self.schema, source.inputs.iloc[self.rows])

    @cached_property
    def _identity(self) -> tuple[object, ...]:
        return _named(self.schema.features), self.rows.tobytes()


_last_named: tuple[object, str] = (None, "")


def _named(features: tuple[Feature, ...]) -> str:
    """Text keeps its hash. The features' would be worked out again for each batch."""
    global _last_named
    if (last := _last_named)[0] is not features:
        last = _last_named = features, repr(features)
    return last[1]


def _stays_on(device: torch.device, source_bytes: int) -> bool:
    """On a GPU, if the whole source takes under a tenth of its memory. Otherwise it is read by batch."""
    return device.type == "cuda" and source_bytes < torch.cuda.get_device_properties(device).total_memory / 10
