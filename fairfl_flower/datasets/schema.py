"""What all sites agree on before round 1: classes, groups, and the form of an input."""

import json
import math
from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import replace
from itertools import product
from typing import Any, Self

import numpy as np
from pydantic import Field

from fairfl_flower.config.reading import if_given
from fairfl_flower.config.targets import FINDINGS, LABEL, MASKS, TaskName
from fairfl_flower.datasets.cache import rows_of
from fairfl_flower.datasets.history import History
from fairfl_flower.datasets.limits import MAX_CLASSES, MAX_MAGNITUDE, MIN_ROWS_TOLD
from fairfl_flower.datasets.names import column_key, look_alikes, some, united
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.profiles import Profile
from fairfl_flower.datasets.source import Kind
from fairfl_flower.datasets.splitting.splits import SiteData, require_few_groups
from fairfl_flower.datasets.summaries import (
    Attribute,
    Column,
    Feature,
    Frozen,
    Moments,
    agreed_attribute,
    agreed_features,
    pooled,
)
from fairfl_flower.errors import UserError
from fairfl_flower.protocol.receipt import Receipt
from fairfl_flower.randomness import keyed_rng
from fairfl_flower.tasks import outcomes_of

# A site's channel scaling comes from about this many values, read so many at a time.
SAMPLED_VALUES, CHUNK_VALUES = 1 << 24, 1 << 20
MIN_SAMPLED_EXAMPLES = 64


class Description(Frozen):
    """What a site tells the server about its data."""

    examples: int
    shares_test_set: bool
    kind: Kind
    task: TaskName = if_given(LABEL)
    classes: tuple[str, ...]
    attributes: tuple[Attribute, ...] = ()
    # Of images and signals.
    shape: tuple[int, ...] = ()
    channels: tuple[Moments, ...] = ()
    # Of a table.
    columns: tuple[Column, ...] = ()
    preprocessing: dict[str, Any] = Field(default_factory=dict)
    notes: tuple[str, ...] = ()
    # What this cost a private site.
    privacy: Receipt | None = None
    # Private sites and older runs have none.
    profile: Profile | None = None
    history: History | None = if_given(None)

    def of_same_data(self, other: "Description") -> bool:
        """Notes, profiles and histories only inform, and may differ between versions of this package."""
        informative = {"notes", "profile", "history"}
        return self.model_dump(exclude=informative) == other.model_dump(exclude=informative)


class Schema(Frozen):
    kind: Kind = "image"
    task: TaskName = if_given(LABEL)
    # Or the findings, or what a pixel can be.
    classes: tuple[str, ...]
    # Each outcome of the task crossed with each stratum: group = outcome * len(strata) + stratum.
    groups: tuple[str, ...]
    # The combinations of the attributes' levels, the last varying fastest; without any, one with no name.
    strata: tuple[str, ...] = ("",)
    attributes: tuple[Attribute, ...] = ()
    # Whether the strata are instead each attribute's levels in turn. Only a method ever sees them so.
    apart: bool = if_given(False)
    # Of one model input.
    shape: tuple[int, ...]
    # For each channel, or each of a table's inputs. A model sees (input - mean) / std.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    # A table's columns, in the order of the model's inputs.
    features: tuple[Feature, ...] = ()
    # The reader's choices, which new inputs must be read with.
    preprocessing: dict[str, Any] = Field(default_factory=dict)

    def by_attribute(self) -> Self:
        if len(self.attributes) < 2:
            return self
        titles = Counter(title for each in self.attributes for title in each.titles)
        strata = tuple(
            title if titles[title] == 1 else f"{each.name}={title}"
            for each in self.attributes
            for title in each.titles
        )
        groups = tuple(map("/".join, product(self.classes, strata)))
        return self.model_copy(update={"apart": True, "strata": strata, "groups": groups})

    def with_classes(self, classes: tuple[str, ...]) -> Self:
        """For one of those classes an example, in the same strata."""
        groups = tuple(f"{name}/{each}" if each else name for name, each in product(classes, self.strata))
        return self.model_copy(update={"task": LABEL, "classes": classes, "groups": groups})

    def crossed(self) -> Self:
        """As test results are counted and reported."""
        if not self.apart:
            return self
        return self.model_copy(update={"apart": False, **_crossing(self.classes, self.attributes)})


def describe(data: SiteData, min_count: int = 0) -> Description:
    """Of the training examples or, where a finished model is only tested, of the test examples."""
    history = History.of(data, min_count)
    if data.only_tests:
        data = replace(data, rows=data.rows | {"train": data.rows["test"], "test": data.rows["train"]})
    source, train, fewest = data.source, data.rows["train"], max(min_count, MIN_ROWS_TOLD)
    notes = data.notes
    form: dict[str, Any]
    if not len(train):
        form = {} if source.kind == "table" else {"shape": source.inputs.shape[1:]}
    elif source.kind == "table":
        from fairfl_flower.datasets.tables.encoding import summarise

        form = {"columns": [summarise(column, fewest) for column in source.columns.cut(train)]}
        untold = [each.name for each in form["columns"] if not (each.categories or each.moments.count)]
        if untold and not data.only_tests:
            notes += (
                f"A site has under {fewest} training rows with a number, or with any one category, in "
                f"{some(untold)}. A column is left out if that is so at every site.",
            )
    else:
        form = {"shape": source.inputs.shape[1:], "channels": _channels(data)}
    return Description(
        examples=len(train),
        shares_test_set=data.shares_test_set,
        kind=source.kind,
        task=source.task,
        classes=source.classes,
        attributes=tuple(attribute for attribute, _ in data.layout.attributes),
        preprocessing=json.loads(json.dumps(source.preprocessing, allow_nan=False)),
        notes=notes,
        history=history,
        profile=Profile.of(data, fewest) if len(train) else None,
        **form,
    )


def agree(descriptions: Mapping[str, Description]) -> Schema:
    first = next(iter(descriptions.values()))
    require_alike(descriptions)
    # The masks' background must stay the first class.
    classes = (
        first.classes if first.task == MASKS else united([view.classes for view in descriptions.values()])
    )
    # In a fold, a tiny site may have only test examples.
    if not (training := {site: view for site, view in descriptions.items() if view.examples}):
        raise UserError("No site has 2 examples left to train on. Add rows, or merge sites.")
    features: tuple[Feature, ...] = ()
    with Problems() as problems:
        if not (1 if first.task == FINDINGS else 2) <= len(classes) <= MAX_CLASSES:
            problems.append(
                f"There must be 2 to {MAX_CLASSES:,} classes, but the data has {len(classes):,}: "
                f"{some(classes)}. Check the labels."
            )
        with problems.noting():
            grouping = agree_on_groups(classes, descriptions)
        if first.kind == "table":
            features = agreed_features({site: view.columns for site, view in training.items()})
    # Only a feature's first input can be a number.
    scaling = [(each.mean, each.std) if k == 0 else (0, 1) for each in features for k in range(each.width)]
    for parts in zip(*(view.channels for view in training.values()), strict=True):
        scaling.append(((channel := pooled(parts)).mean, channel.scale))
    mean, std = zip(*scaling, strict=True)
    return Schema(
        kind=first.kind,
        task=first.task,
        classes=classes,
        shape=first.shape or (len(scaling),),
        mean=mean,
        std=std,
        features=features,
        preprocessing=first.preprocessing,
        **grouping,
    )


def agree_on_groups(classes: tuple[str, ...], descriptions: Mapping[str, Description]) -> dict[str, Any]:
    """The fields of a schema that only sort the results. A finished model does not depend on them."""
    by_site = (view.attributes for view in descriptions.values())
    attributes = tuple(map(agreed_attribute, zip(*by_site, strict=True)))
    with Problems() as problems:
        for what, names in [("classes", classes), *((f"values of {a.name}", a.levels) for a in attributes)]:
            problems += [
                f"'{one}' and '{other}' would be two {what}. Write them alike, or name them more distinctly."
                for one, other in look_alikes(names)
            ]
        with problems.noting():
            grouping = _crossing(outcomes_of(next(iter(descriptions.values())).task, classes), attributes)
    return grouping


def _crossing(classes: tuple[str, ...], attributes: tuple[Attribute, ...]) -> dict[str, Any]:
    require_few_groups(len(classes), [len(attribute.titles) for attribute in attributes])
    strata = tuple(map("/".join, product(*(attribute.titles for attribute in attributes))))
    groups = tuple(f"{name}/{stratum}" if attributes else name for name in classes for stratum in strata)
    if twice := [group for group, count in Counter(groups).items() if count > 1]:
        raise UserError(f"Two groups would both be named '{twice[0]}'. Rename a class or a value.")
    return {"groups": groups, "strata": strata, "attributes": attributes}


def require_alike(descriptions: Mapping[str, Description]) -> None:
    if differences := list(_differences(descriptions)):
        raise UserError("\n".join(differences))


def _differences(descriptions: Mapping[str, Description]) -> Iterator[str]:
    def form(view: Description) -> dict[str, object]:
        return {
            "Inputs are of kind": view.kind,
            "The task is": view.task,
            "The masks' classes (dataset.mask_classes) are": view.task == MASKS and sorted(view.classes),
            "Inputs have shape": view.shape,
            "Inputs are read with": view.preprocessing,
            "The group columns are": [column_key(attribute.name) for attribute in view.attributes],
        }

    first_site, first = next(iter(descriptions.items()))
    expected = form(first)
    for site, view in descriptions.items():
        for what, value in form(view).items():
            if value != expected[what]:
                yield f"{what} {expected[what]} at {first_site}, but {value} at {site}. Make them alike."
        if view.kind != "table" and view.examples and (len(view.channels),) != view.shape[:1]:
            yield f"{site} gives a scaling for {len(view.channels)} channels, but has shape {view.shape}."


def _channels(data: SiteData) -> list[Moments]:
    """The published scaling, or that of a seeded sample of the training examples."""
    source, rows = data.source, data.rows["train"]
    if source.mean is not None and source.std is not None:
        published = zip(source.mean, source.std, strict=True)
        return [Moments(count=len(rows), mean=mean, std=std) for mean, std in published]
    size = math.prod(source.inputs.shape[1:])
    sample = keyed_rng(data.seed, data.name, "scaling").permutation(rows)
    sample = np.sort(sample[: max(SAMPLED_VALUES // size, MIN_SAMPLED_EXAMPLES)])
    step = max(CHUNK_VALUES // size, 1)
    in_bytes = source.kind == "image" and source.inputs.dtype == np.uint8
    chunks = []
    for start in range(0, len(sample), step):
        values = rows_of(source.inputs, sample[start : start + step]) / (255 if in_bytes else 1)
        if not (np.abs(values) <= MAX_MAGNITUDE).all():
            raise UserError(f"The signals of {data.name} hold NaN or an infinity. Fill or remove the gaps.")
        chunks.append([Moments.of(channel) for channel in values.swapaxes(0, 1)])
    # Each site weighs as much as its training split, whatever the size of its sample.
    return [pooled(parts).model_copy(update={"count": len(rows)}) for parts in zip(*chunks, strict=True)]
