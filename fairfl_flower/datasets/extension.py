"""The schema of a run that continues another: the earlier one's, with what is new after it.

The earlier scaling stays, since the earlier weights mean nothing under any other.
"""

from collections.abc import Iterator, Mapping

import numpy as np

from fairfl_flower.config.targets import MASKS
from fairfl_flower.datasets.limits import MAX_CATEGORIES, MAX_CLASSES, MAX_FEATURES
from fairfl_flower.datasets.names import columns_named, distinct, fold, places, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.schema import Description, Schema, agree_on_groups
from fairfl_flower.datasets.suitability import other_form
from fairfl_flower.datasets.summaries import Column, Feature

KEY = "model.continue_from"


def extended(old: Schema, new: Schema, descriptions: Mapping[str, Description]) -> Schema:
    """`new` is what the sites would agree on by themselves. Raises one UserError for all that misfits."""
    classes = distinct([*old.classes, *new.classes])
    with Problems() as problems:
        problems += [f"{KEY}: {text}" for text in other_form(old, next(iter(descriptions.values())))]
    with Problems() as problems:
        shared = len(old.classes) + len(new.classes) - len(classes)
        if not shared or (old.task == MASKS and fold(old.classes[0]) != fold(new.classes[0])):
            problems.append(
                f"{KEY}: The model knows the classes {some(old.classes)}, but this data has "
                f"{some(new.classes)}. Name them alike (in a table, with dataset.recode)."
            )
        features = tuple(_features(old, new, descriptions, problems))
        widest = max((len(each.categories or ()) for each in features), default=0)
        width = sum(each.width for each in features)
        if len(classes) > MAX_CLASSES or widest > MAX_CATEGORIES or width > MAX_FEATURES:
            problems.append(
                f"{KEY}: Old and new together pass a limit: {MAX_CLASSES:,} classes, {MAX_CATEGORIES} "
                f"categories in a column, or {MAX_FEATURES:,} inputs. Train afresh."
            )
    changes = {"classes": classes, **agree_on_groups(classes, descriptions)}
    if features:
        scaling = [
            (each.mean, each.std) if k == 0 else (0, 1) for each in features for k in range(each.width)
        ]
        mean, std = zip(*scaling, strict=True)
        changes |= {"features": features, "shape": (width,), "mean": mean, "std": std}
    return Schema.model_validate(dict(old) | changes)


def _features(
    old: Schema, new: Schema, descriptions: Mapping[str, Description], problems: list[str]
) -> Iterator[Feature]:
    agreed = {feature.name: feature for feature in new.features}
    held = [{column.name: column for column in view.columns} for view in descriptions.values()]
    found_any = False
    for feature in old.features:
        views: list[Column] = [own[name] for own in held for name in columns_named([feature.name], own)]
        if not views:
            continue
        found_any, expected = True, "numbers" if feature.categories is None else "text"
        if other := next((each.holds for each in views if each.holds not in (expected, "nothing")), None):
            problems.append(
                f"{KEY}: '{feature.name}' held {expected} in the earlier run, but holds {other} now. Use "
                "dataset.recode, dataset.missing or dataset.categorical."
            )
        twins = [agreed.pop(name) for name in columns_named([feature.name], list(agreed))]
        added = [name for twin in twins for name in twin.categories or ()]
        has_gaps = len(views) < len(held) or any(each.missing for each in views)
        yield feature.model_copy(
            update={
                "categories": feature.categories and distinct([*feature.categories, *added]),
                "flags_missing": feature.flags_missing or has_gaps,
            }
        )
    if old.features and not found_any:
        problems.append(
            f"{KEY}: This data has none of the model's columns, {some(each.name for each in old.features)}. "
            "If they have other names here, use dataset.rename."
        )
    yield from agreed.values()


def input_names(schema: Schema) -> list[tuple[str, str | None]]:
    """By column, and by category; with '' for a number and None for the flag of a missing value."""
    return [
        (fold(feature.name), part and fold(part))
        for feature in schema.features
        for part in (*(feature.categories or [""]), *[None] * feature.flags_missing)
    ]


def input_places(old: Schema, new: Schema) -> tuple[np.ndarray, np.ndarray]:
    """Each new input's place among the old ones, or -1; and the scaled values of those that are gone."""
    earlier = {key: place for place, key in enumerate(input_names(old))}
    found = np.array([earlier.pop(key, -1) for key in input_names(new)])
    gone = np.zeros(old.shape[0], np.float32)
    # A column that is gone is missing in every row.
    gone[[place for (_, part), place in earlier.items() if part is None]] = 1
    return found, gone


def additions(old: Schema, new: Schema) -> Iterator[str]:
    if classes := new.classes[len(old.classes) :]:
        yield f"the class{'es' * (len(classes) > 1)} {some(classes)}"
    earlier = {feature.name: feature for feature in old.features}
    if columns := [each.name for each in new.features if each.name not in earlier]:
        yield f"the column{'s' * (len(columns) > 1)} {some(columns)}"
    for feature in new.features:
        known = earlier[feature.name].categories if feature.name in earlier else None
        if known and (added := (feature.categories or ())[len(known) :]):
            yield f"{some(added)} in '{feature.name}'"


def losses(old: Schema, new: Schema, descriptions: Mapping[str, Description]) -> Iterator[str]:
    """What the earlier model knew and this data lacks, which may only have another name now."""
    kept = {feature.name for feature in new.features}
    if gone := [each.name for each in old.features if each.name not in kept]:
        yield (
            f"No site has the earlier model's columns {some(gone)}. They leave the model, which starts "
            "as the earlier one would predict with them empty, and is compared with that. If they have other "
            "names now, use dataset.rename."
        )
    held = distinct(name for view in descriptions.values() for name in view.classes)
    if absent := [name for name, at in zip(old.classes, places(old.classes, held), strict=True) if at < 0]:
        yield (
            f"No site has the earlier model's classes {some(absent)}. It keeps them, but will unlearn them. "
            "If they have other names now, name them as before (in a table, with dataset.recode)."
        )
