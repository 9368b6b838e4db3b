"""What a site without a privacy budget adds to its description, so that the sites can be compared."""

from typing import TYPE_CHECKING, Self

import numpy as np
from pydantic import Field

from fairfl_flower.datasets.splits import SiteData
from fairfl_flower.datasets.summaries import Frozen

if TYPE_CHECKING:
    import pandas as pd


class Profile(Frozen):
    # The text columns with a category that too few training rows hold for the site to tell it.
    with_rare: tuple[str, ...] = Field(default=())

    @classmethod
    def of(cls, data: SiteData, fewest: int) -> Self:
        return cls(with_rare=tuple(rare_categories(data, fewest)))


def rare_categories(data: SiteData, fewest: int) -> dict[str, list[str]]:
    """By column, those in any split that under `fewest` training rows hold. The names stay at the site."""
    if data.source.kind != "table":
        return {}
    from fairfl_flower.datasets.columns import is_numeric, levels_of

    frame: pd.DataFrame = data.source.inputs
    rare, rows = {}, np.concatenate([data.rows["train"], data.rows["validation"], data.rows["test"]])
    for name, column in frame.items():
        if not is_numeric(column):
            codes, levels = levels_of(column.iloc[rows])
            counts = np.bincount(codes[: len(data.rows["train"])] + 1, minlength=len(levels) + 1)[1:]
            if few := [level for level, count in zip(levels, counts, strict=True) if count < fewest]:
                rare[str(name)] = few
    return rare
