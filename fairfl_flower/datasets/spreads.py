"""What a site without a privacy budget tells of its inputs, so that later ones can be checked against them.

It tells sums over many examples, and no lowest or highest value, which would be one patient's.
"""

import math
from typing import Any, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, NonNegativeInt

from fairfl_flower.datasets.cache import rows_of
from fairfl_flower.datasets.limits import MAX_MAGNITUDE
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.datasets.summaries import Frozen, Moments
from fairfl_flower.datasets.traits import traits_of, varying_channels
from fairfl_flower.randomness import keyed_rng, keyed_seed

# Four moments of fewer values would come near to telling the values.
FEWEST_FOR_TAILS = 20
# Images and signals are sampled: about so many values, within these numbers of examples.
SAMPLED_VALUES, FEWEST_SAMPLED, MOST_SAMPLED = 1 << 22, 32, 256
SPARSEST_SHARE = 0.01


class Tails(Frozen):
    has_negatives: bool
    # The third and fourth standardised moments.
    skew: float | None = Field(default=None, ge=-1e18, le=1e18)
    kurtosis: NonNegativeFloat | None = Field(default=None, le=1e18)

    @classmethod
    def of(cls, values: np.ndarray, fewest: int) -> Self:
        has_negatives = bool(values.min() < 0)
        if len(values) < max(fewest, FEWEST_FOR_TAILS) or not (std := values.std()):
            return cls(has_negatives=has_negatives)
        z = (values - values.mean()) / std
        squares = z * z
        return cls(has_negatives=has_negatives, skew=(squares * z).mean(), kurtosis=(squares**2).mean())


class Levels(Frozen):
    # The rows of each category that the site names. Empty if a few rows would remain to be worked out.
    counts: dict[str, NonNegativeInt]
    # Both are rounded up to a multiple of the fewest rows that the site tells of.
    rare: NonNegativeInt
    gaps: NonNegativeInt


class Spread(Frozen):
    # By numeric column, or by trait of an image or signal.
    tails: dict[str, Tails] = Field(default_factory=dict)
    traits: dict[str, Moments] = Field(default_factory=dict)
    levels: dict[str, Levels] = Field(default_factory=dict)
    # The filled cells, or the varying channels, that all but the sparsest few examples have.
    filled: NonNegativeInt | None = None

    @classmethod
    def of(cls, data: SiteData, fewest: int) -> Self:
        rows = data.rows["train"]
        if len(rows) < fewest:
            return cls()
        if data.source.kind == "table":
            return cls(**_of_table(data.source, rows, fewest))
        values = _sample(data, fewest)
        traits = {
            name: known
            for name, each in traits_of(values).items()
            if len(known := each[np.abs(each) <= MAX_MAGNITUDE]) >= fewest
        }
        return cls(
            tails={name: Tails.of(each, fewest) for name, each in traits.items()},
            # Each site weighs as much as its training split, whatever the size of its sample.
            traits={
                name: Moments.of(each).model_copy(update={"count": len(rows)})
                for name, each in traits.items()
            },
            filled=_sparsest(varying_channels(values), fewest),
        )


def _of_table(source: Source, rows: np.ndarray, fewest: int) -> dict[str, Any]:
    from fairfl_flower.datasets.tables.cuts import Numbers

    tails, levels = {}, {}
    for column in source.columns.cut(rows):
        if isinstance(column, Numbers):
            if len(column.values) >= fewest:
                tails[column.name] = Tails.of(column.values, fewest)
            continue
        gaps, *counts = np.bincount(column.codes + 1, minlength=len(column.levels) + 1).tolist()
        told = {each: count for each, count in zip(column.levels, counts, strict=True) if count >= fewest}
        rest = len(rows) - sum(told.values())
        levels[column.name] = Levels(
            counts={} if 0 < rest < fewest else told,
            rare=math.ceil((rest - gaps) / fewest) * fewest,
            gaps=math.ceil(gaps / fewest) * fewest,
        )
    return {"tails": tails, "levels": levels, "filled": _sparsest(source.columns.filled(rows), fewest)}


def _sparsest(filled: np.ndarray, fewest: int) -> int:
    return int(np.sort(filled)[max(fewest, math.ceil(SPARSEST_SHARE * len(filled))) - 1])


def _sample(data: SiteData, fewest: int) -> np.ndarray:
    """As the model saw them, through any simulated sensor."""
    source = data.source
    count = np.clip(SAMPLED_VALUES // math.prod(source.inputs.shape[1:]), FEWEST_SAMPLED, MOST_SAMPLED)
    rows = keyed_rng(data.seed, data.name, "traits").permutation(data.rows["train"])[: max(count, fewest)]
    values = np.array(rows_of(source.inputs, np.sort(rows)), np.float32)
    if source.kind != "image":
        return values
    values /= 255 if source.inputs.dtype == np.uint8 else 1
    if not data.sensor.model_dump(exclude_defaults=True):
        return values
    import torch

    from fairfl_flower.datasets.sensors import sense

    generator = torch.Generator().manual_seed(keyed_seed(data.seed, data.name, "traits"))
    return sense(torch.from_numpy(values), data.sensor, generator).numpy()
