"""Splits for a private site, in which no record's place depends on another record."""

import hashlib
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.names import places
from fairfl_flower.datasets.splitting.layout import NEW, SPLITS, TEST, TRAIN, VALIDATION
from fairfl_flower.datasets.splitting.splits import SiteData
from fairfl_flower.privacy.curator import Curator
from fairfl_flower.privacy.noise import uniform_from
from fairfl_flower.privacy.plan import Planned
from fairfl_flower.privacy.units import one_record_each
from fairfl_flower.randomness import keyed_seed

GIVEN_SIZES = (
    Planned("size of the given validation split", 0.01, split="validation"),
    Planned("size of the given test split", 0.01, split="test"),
)
# In standard deviations. Mistaking noise for a split would leave the site without one.
SURELY_GIVEN = 5


def planned_sizes(data: SiteData, settings: DatasetSettings) -> tuple[Planned, ...]:
    """Where a record can be put in a split: by a column, by its folder, or by a user's loader."""
    source = data.source
    can_mark = source.kind != "table" or source.test is not None or source.validation is not None
    marks = settings.is_own and can_mark and not data.shares_test_set
    return GIVEN_SIZES if settings.split or marks else ()


def given_splits(data: SiteData, settings: DatasetSettings, curator: Curator) -> list[str]:
    """Those that need not be drawn. Judged by a noised size, or one marked record would move all others."""
    if not (sizes := planned_sizes(data, settings)):
        return marked_splits(data)
    counts = np.bincount(
        data.layout.given[one_record_each(data, data.pool, curator.unit)], minlength=len(SPLITS)
    )
    noised = {each.split: curator.noised(each.what, counts[[SPLITS.index(each.split)]], 1) for each in sizes}
    return [split for split, (size, std) in noised.items() if size.item() > SURELY_GIVEN * std]


def marked_splits(data: SiteData) -> list[str]:
    return [SPLITS[code] for code in (VALIDATION, TEST) if (data.layout.given == code).any()]


def drawn_apart(data: SiteData, settings: DatasetSettings, secret: str, given: Collection[str]) -> SiteData:
    """Each patient, or else each record, is held out by a secret draw of its own. Marked records stay.

    The usual draw is even over the groups and follows the seed, so one more record would move many others
    in a way that the server could work out.
    """
    layout, source, rows = data.layout, data.source, data.pool
    stream = hashlib.shake_256(secret.encode()).digest(24 * len(rows))
    tested, validated, kept = uniform_from(stream).reshape(3, -1)
    units = np.unique(layout.patients.codes[rows], return_inverse=True)[1] if layout.patients else slice(None)
    split = layout.given[rows]
    if not (data.shares_test_set or "test" in given):
        split[(split == TRAIN) & (tested[units] < settings.test_share)] = TEST
    if "validation" not in given:
        split[(split == TRAIN) & (validated[units] < settings.validation_share)] = VALIDATION
    if layout.earlier:
        before = layout.earlier.splits[rows]
        split = np.where(before == NEW, split, np.where(settings.only_tests & (before != TEST), -1, before))
    for name, share in settings.rare_classes.items():
        rare = source.labels[rows] == places([name], source.classes)[0]
        split[(split == TRAIN) & rare & (kept >= share)] = -1
    drawn = {name: rows[split == code] for code, name in enumerate(SPLITS)}
    shared = {"test": data.rows["test"]} if data.shares_test_set else {}
    # A simulated sensor's noise goes by place in the split, so it must be secret too.
    return replace(data, rows=drawn | shared, seed=keyed_seed(0, secret))
