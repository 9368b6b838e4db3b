"""What a site without a privacy budget adds to its description, so that the sites can be compared."""

from typing import Self

import numpy as np
from pydantic import Field

from fairfl_flower.datasets.limits import MAX_MAGNITUDE
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.datasets.spreads import Spread
from fairfl_flower.datasets.summaries import Attribute, Frozen, Moments

# What exports write for "not measured". A site tells of no other value.
MARKS = (-9999, -999, -99, -9, -1, 0, 9, 99, 999, 9999, 99999)


class Piles(Frozen):
    """The marks that stand apart from a column's other numbers."""

    # Mark -> training rows.
    counts: dict[str, int] = Field(min_length=1, max_length=len(MARKS))
    others: Moments

    @property
    def marks(self) -> list[int]:
        return [mark for mark in MARKS if str(mark) in self.counts]


class Profile(Frozen):
    # The text columns with a category that too few training rows hold for the site to tell it.
    with_rare: tuple[str, ...] = ()
    piles: dict[str, Piles] = Field(default_factory=dict)
    # The columns of `dataset.audit`.
    audited: tuple[Attribute, ...] = ()
    # Older runs have none.
    spread: Spread | None = None

    @classmethod
    def of(cls, data: SiteData, fewest: int) -> Self:
        audited = tuple(attribute for attribute, _ in data.layout.audited)
        spread = Spread.of(data, fewest)
        if data.source.kind != "table":
            return cls(audited=audited, spread=spread)
        from fairfl_flower.datasets.tables.cuts import Numbers

        piles = {
            column.name: found
            for column in data.source.columns.cut(data.rows["train"])
            if isinstance(column, Numbers) and (found := piles_in(column.values, fewest))
        }
        return cls(
            with_rare=tuple(rare_categories(data, fewest, ())), piles=piles, audited=audited, spread=spread
        )


def piles_in(values: np.ndarray, fewest: int) -> Piles | None:
    """Each mark, and what remains without them, takes `fewest` values."""
    if len(values) < 2 * fewest:
        return None
    is_mark = values == np.array(MARKS, float)[:, None]
    present = dict(zip(MARKS, is_mark.sum(axis=1).tolist(), strict=True))
    if max(present.values()) < fewest:
        return None
    ordinary = values[~is_mark.any(axis=0)]
    if len(ordinary) < fewest or np.abs(ordinary).max() > MAX_MAGNITUDE:
        return None
    others = values[~np.isin(values, [mark for mark in MARKS if _stands_apart(mark, ordinary)])]
    apart = [
        mark
        for mark, count in present.items()
        if count >= fewest and _stands_apart(mark, ordinary) and _is_no_code(mark, values, others)
    ]
    if not apart:
        return None
    counts = {str(mark): present[mark] for mark in apart}
    return Piles(counts=counts, others=Moments.of(values[~np.isin(values, apart)]))


def _stands_apart(mark: int, ordinary: np.ndarray) -> bool:
    low, high = ordinary.min(), ordinary.max()
    if mark == 0:
        # A count or a dose runs down to 0. A measurement of the body stops well short of it.
        return bool(low > 0 and np.quantile(ordinary, 0.05) > 0.3 * np.median(ordinary))
    if mark < 0:
        return bool(low >= 0 or low - mark > high - low)
    return bool(mark - high > max(high - low, high, 2) / 2)


def _is_no_code(mark: int, values: np.ndarray, others: np.ndarray) -> bool:
    """-1 and 0 are ordinary among a few codes, such as -1, 0 and 1."""
    if mark == 0:
        return len(np.unique(others)) >= 5 and not (others == 1).any()
    return mark != -1 or len(np.unique(values)) > 3


def rare_categories(
    data: SiteData, fewest: int, held_out: tuple[str, ...] = ("validation", "test")
) -> dict[str, list[str]]:
    """By column, those that under `fewest` training rows hold. The names stay at the site."""
    if data.source.kind != "table":
        return {}
    from fairfl_flower.datasets.tables.cuts import Categories

    rare, rows = {}, np.concatenate([data.rows[split] for split in ("train", *held_out)])
    for column in data.source.columns.cut(rows):
        if isinstance(column, Categories):
            name, codes, levels, _ = column
            counts = np.bincount(codes[: len(data.rows["train"])] + 1, minlength=len(levels) + 1)[1:]
            if few := [level for level, count in zip(levels, counts, strict=True) if count < fewest]:
                rare[name] = few
    return rare
