"""Splits for a private site, in which no record's place depends on another record."""

import hashlib
from dataclasses import replace

import numpy as np

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.layout import SPLITS, TEST, TRAIN, VALIDATION
from fairfl_flower.datasets.names import places
from fairfl_flower.datasets.splits import SiteData
from fairfl_flower.privacy.noise import uniform_from
from fairfl_flower.randomness import keyed_seed


def drawn_apart(data: SiteData, settings: DatasetSettings, secret: str) -> SiteData:
    """Each patient, or else each record, is held out by a secret draw of its own. Given splits stay.

    The usual draw is even over the groups and follows the seed, so one more record would move many others
    in a way that the server could work out.
    """
    layout, source, rows = data.layout, data.source, data.pool
    stream = hashlib.shake_256(secret.encode()).digest(24 * len(rows))
    tested, validated, kept = uniform_from(stream).reshape(3, -1)
    units = np.unique(layout.patients.codes[rows], return_inverse=True)[1] if layout.patients else slice(None)
    split = layout.given[rows]
    if not (data.shares_test_set or (layout.given == TEST).any()):
        split[(split == TRAIN) & (tested[units] < settings.test_share)] = TEST
    if not (layout.given == VALIDATION).any():
        split[(split == TRAIN) & (validated[units] < settings.validation_share)] = VALIDATION
    for name, share in settings.rare_classes.items():
        rare = source.labels[rows] == places([name], source.classes)[0]
        split[(split == TRAIN) & rare & (kept >= share)] = -1
    drawn = {name: rows[split == code] for code, name in enumerate(SPLITS)}
    shared = {"test": data.rows["test"]} if data.shares_test_set else {}
    # A simulated sensor's noise goes by place in the split, so it must be secret too.
    return replace(data, rows=drawn | shared, seed=keyed_seed(0, secret))
