"""The columns that `dataset.groups`, `audit`, `comparator`, `patient`, `site` and `split` name."""

from dataclasses import replace
from itertools import pairwise

import numpy as np
import pandas as pd

from fairfl_flower.config.clients import MAX_SITES
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.limits import MAX_LEVELS
from fairfl_flower.datasets.names import fold, look_alikes, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.splitting.layout import TEST, TRAIN, VALIDATION, Coded, Layout
from fairfl_flower.datasets.summaries import Attribute
from fairfl_flower.datasets.tables.columns import find_column, is_numeric, levels_of
from fairfl_flower.datasets.tables.encoding import numbers_in, numbers_to_bin
from fairfl_flower.errors import UserError
from fairfl_flower.metrics.histograms import ANY_SCALE

SPLIT_WORDS = {
    **dict.fromkeys(("train", "training"), TRAIN),
    **dict.fromkeys(("validation", "valid", "val", "dev"), VALIDATION),
    **dict.fromkeys(("test", "testing"), TEST),
}


def check_roles(details: pd.DataFrame, settings: DatasetSettings) -> None:
    """For a reader to tell these mistakes with its own, and before it decodes anything."""
    with_roles(Layout(np.full(len(details), TRAIN, np.int8)), details, settings)


def with_roles(layout: Layout, details: pd.DataFrame, settings: DatasetSettings) -> Layout:
    with Problems() as problems:
        seen: dict[object, str] = {}
        found: dict[str, list[tuple[Attribute, np.ndarray]]] = {"groups": [], "audit": []}
        for role, columns in (("groups", settings.group_columns), ("audit", settings.audit_columns)):
            for name, edges in columns:
                with problems.noting():
                    column = details[find_column(details, name, key := f"dataset.{role}")]
                    if fold(name) == fold(settings.label or ""):
                        raise UserError(f"{key}: remove '{name}'. Groups are always split by the label.")
                    if earlier := seen.get(column.name):
                        where = "twice" if earlier == key else f"as {earlier} does"
                        raise UserError(f"{key} lists '{name}' {where}. Remove one.")
                    seen[column.name] = key
                    found[role].append(attribute_of(column, edges, key))
        layout = replace(layout, attributes=tuple(found["groups"]), audited=tuple(found["audit"]))
        if settings.comparator:
            with problems.noting():
                layout = replace(layout, comparator=_comparator(details, settings.comparator, settings.label))
        if settings.patient:
            with problems.noting():
                layout = replace(layout, patients=_owners(details, settings.patient, "patient"))
        if settings.site:
            with problems.noting():
                layout = replace(layout, sites=_sites(details, settings.site))
        if settings.split:
            with problems.noting():
                layout = replace(layout, given=_splits(details, settings.split))
    return layout


def attribute_of(
    column: pd.Series, edges: list[float], key: str = "dataset.groups"
) -> tuple[Attribute, np.ndarray]:
    name = str(column.name)
    if edges:
        values = numbers_to_bin(column)
        codes = np.where(np.isnan(values), -1, np.searchsorted(edges, values, side="right"))
        texts = [f"{edge:.12g}" for edge in edges]
        between = (f"{low}<={name}<{high}" for low, high in pairwise(texts))
        levels = (f"{name}<{texts[0]}", *between, f"{name}>={texts[-1]}")
    else:
        codes, levels = levels_of(column)
    if len(levels) > MAX_LEVELS:
        remedy = f"Give bins, as in {{{name}: [40, 65]}}" if is_numeric(column) else "Merge some of them"
        raise UserError(
            f"{key}: '{name}' has {len(levels):,} values, and the limit is {MAX_LEVELS}. {remedy}."
        )
    return Attribute(name=name, levels=levels, missing=bool((codes < 0).any())), codes


def _comparator(details: pd.DataFrame, name: str, label: str | None) -> np.ndarray:
    column = details[find_column(details, name, "dataset.comparator")]
    if fold(name) == fold(label or ""):
        raise UserError(f"dataset.comparator: '{name}' is the label. Name a column with an existing score.")
    with Problems() as problems, problems.noting("dataset.comparator: "):
        scores = numbers_in(column)
    if (np.abs(scores) > ANY_SCALE[-1]).any():
        raise UserError(
            f"dataset.comparator: '{name}' passes {ANY_SCALE[-1]:,.0f}, beyond which scores are not told "
            "apart. Scale it down with dataset.multiply, or list a mark in dataset.missing."
        )
    return scores


def _complete(details: pd.DataFrame, name: str, key: str) -> Coded:
    coded = Coded(*levels_of(details[find_column(details, name, key)]))
    if (empty := coded.codes < 0).any():
        raise UserError(
            f"{key}: '{name}' is empty in row {some(details.index[empty])}. Fill in or remove those rows."
        )
    return coded


def _owners(details: pd.DataFrame, name: str, role: str) -> Coded:
    coded = _complete(details, name, f"dataset.{role}")
    if pairs := look_alikes(coded.names):
        one, other = pairs[0]
        raise UserError(
            f"dataset.{role}: '{one}' and '{other}' would be two {role}s. Write them alike, or name them "
            "more distinctly."
        )
    return coded


def _sites(details: pd.DataFrame, name: str) -> Coded:
    sites = _owners(details, name, "site")
    if len(sites.names) > MAX_SITES:
        raise UserError(
            f"dataset.site: '{name}' names {len(sites.names):,} sites, and the limit is {MAX_SITES:,}."
        )
    return sites


def _splits(details: pd.DataFrame, name: str) -> np.ndarray:
    codes, words = _complete(details, name, "dataset.split")
    splits = np.array([SPLIT_WORDS.get(fold(word), -1) for word in words])[codes]
    if (unknown := splits < 0).any():
        raise UserError(
            f"dataset.split: '{name}' has '{words[codes[unknown][0]]}' in row "
            f"{some(details.index[unknown])}. Write train, validation or test."
        )
    return splits
