"""Whether the sites together have examples of each finding, or of each class of the masks."""

from collections.abc import Iterator, Mapping

import numpy as np

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.targets import FINDINGS, MASKS
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.names import columns_named, fold
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.splitting.splits import SiteData


def unlearnable(sites: Mapping[str, SiteData], schema: Schema, dataset: DatasetSettings) -> Iterator[str]:
    """One site may well lack a finding. Only a simulation can see that all do."""
    targets = (Examples.of(data, "train", schema).labels for data in sites.values())
    # A continued model keeps the outputs that this data lacks.
    held = {fold(name) for data in sites.values() for name in data.source.classes}
    if schema.task == MASKS:
        seen = {
            int(value)
            for own in targets
            for mask in own
            for value in np.flatnonzero(np.bincount(mask.ravel()))
        }
        for k, name in enumerate(schema.classes):
            if k and k not in seen and fold(name) in held:
                yield f"No training mask marks any '{name}'. Check dataset.masks and dataset.mask_classes."
    if schema.task != FINDINGS or not dataset.findings:
        return
    for name in dataset.findings if len(dataset.findings) > 1 else ():
        if not columns_named([name], schema.classes):
            yield f"dataset.findings: no site has a column '{name}'."
    entries = np.concatenate(list(targets))
    for name, column in zip(schema.classes, entries.T, strict=True):
        # A name in a list may be so rare that it falls in the test split alone. That is only warned of.
        if not (column == 1).any() and columns_named([name], dataset.findings):
            yield (
                f"dataset.findings: '{name}' has no positive training example at any site. Remove it, or "
                "translate the column's values to 1 and 0 with dataset.recode."
            )
        elif not (column == 0).any() and fold(name) in held:
            yield (
                f"dataset.findings: '{name}' has no negative training example at any site. If a blank or -1 "
                f'means absent, say so: dataset.recode: {{{name}: {{"": 0, -1: 0}}}}.'
            )
