"""The data of a site with a privacy budget: read by its own file alone, and only then narrowed for a run."""

from dataclasses import replace

import numpy as np
import pandas as pd

from fairfl_flower.config.clients import Sensor
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.targets import FINDINGS, LABEL
from fairfl_flower.datasets.names import columns_named, fold, in_order, places
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.layout import SPLITS
from fairfl_flower.datasets.splitting.roles import attribute_of
from fairfl_flower.datasets.splitting.splits import SiteData, layout_of
from fairfl_flower.datasets.summaries import Attribute
from fairfl_flower.deploy.bundle import SiteFile
from fairfl_flower.tasks.finding_names import UNKNOWN

Coding = tuple[Attribute, np.ndarray]


def as_the_site_holds(source: Source, site: SiteFile) -> SiteData:
    """Not yet split. Where the site lists its classes or values, a record with another is left out."""
    layout, limits = layout_of(source, site.dataset), site.privacy
    if (classes := in_order(limits.classes)) and source.task == FINDINGS:
        # A listed finding that no record has must not read differently once one has it.
        unlisted = np.where((source.truth == UNKNOWN).all(axis=1) | (not source.names_findings), UNKNOWN, 0)
        entries = np.column_stack([source.truth, unlisted.astype(np.int8)])
        source = replace(source, classes=classes, targets=entries[:, places(classes, source.classes)])
    elif classes and source.task == LABEL:
        labels = np.array(places(source.classes, classes))[source.labels]
        source = replace(source, classes=classes, labels=labels)
    kept, attributes = source.labels >= 0, []
    listed = {fold(name): values for name, values in limits.values.items()}
    for (attribute, codes), (name, edges) in zip(layout.attributes, site.dataset.group_columns, strict=True):
        if (values := listed.get(fold(name))) is not None:
            levels = attribute.levels if edges else in_order(filter(None, values))
            codes = np.array([*places(attribute.levels, levels), -1])[codes]
            attribute = Attribute(name=attribute.name, levels=levels, missing=None in values)
            kept &= (codes >= 0) | attribute.missing
        attributes.append((attribute, codes))
    pool = np.flatnonzero(kept)
    layout, rows = replace(layout, attributes=tuple(attributes)), dict.fromkeys(SPLITS, pool[:0])
    return SiteData(site.name, source, layout, rows, Sensor(), shares_test_set=False, seed=0, pool=pool)


def narrowed(data: SiteData, own: DatasetSettings, asked: DatasetSettings) -> SiteData:
    """With fewer columns and wider bins. It goes by names alone, so no record can make it fail."""
    offered = zip(own.group_columns, data.layout.attributes, strict=True)
    by_name = {fold(name): (coding, edges) for (name, edges), coding in offered}
    attributes = tuple(_in_bins(*by_name[fold(name)], edges) for name, edges in asked.group_columns)
    source = data.source
    if source.kind == "table":
        held = source.inputs.columns
        chosen = set(columns_named(asked.features, held) if asked.features else held)
        chosen -= set(columns_named(asked.drop, held))
        source = replace(source, inputs=source.inputs[[name for name in held if name in chosen]])
    return replace(data, source=source, layout=replace(data.layout, attributes=attributes))


def _in_bins(coding: Coding, own_edges: list[float], edges: list[float]) -> Coding:
    if not edges:
        return coding
    attribute, codes = coding
    values = [np.nextafter(own_edges[0], -np.inf), *own_edges] if own_edges else attribute.levels
    binned, bins = attribute_of(pd.Series(values, name=attribute.name), edges)
    missing = attribute.missing or binned.missing
    return binned.model_copy(update={"missing": missing}), np.append(bins, -1)[codes]
