"""Whether a server's schema has a place for every record that a site's description allows."""

import math
from collections.abc import Iterator

from fairfl_flower.config.targets import LABEL
from fairfl_flower.datasets.names import columns_named, places
from fairfl_flower.datasets.schema import Description, Schema
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.tasks import outcomes_of


def require_fit(schema: Schema, told: Description) -> None:
    """A schema that failed only on the rows would tell the server, for nothing, that such a row exists."""
    if misfit := next(_misfits(schema, told), None):
        raise Refusal(f"The schema does not fit the description that the site gave: see its {misfit}.")


def _misfits(schema: Schema, told: Description) -> Iterator[str]:
    if schema.kind != told.kind or (told.kind != "table" and schema.shape != told.shape):
        yield "kind and shape"
    if schema.task != told.task or (schema.apart and told.task != LABEL):
        yield "task"
    if -1 in places(told.classes, schema.classes):
        yield "classes"
    if len(schema.attributes) != len(told.attributes):
        yield "group columns"
    for own, agreed in zip(told.attributes, schema.attributes, strict=True):
        if -1 in places(own.levels, agreed.levels) or own.missing > agreed.missing:
            yield f"values of '{own.name}'"
    strata = (sum if schema.apart else math.prod)([len(each.titles) for each in schema.attributes])
    if (len(schema.strata), len(schema.groups)) != (
        strata,
        strata * len(outcomes_of(schema.task, schema.classes)),
    ):
        yield "groups"
    holds = {column.name: column.holds for column in told.columns}
    for feature in schema.features:
        needed = "numbers" if feature.categories is None else "text"
        # As `encode` finds it. One that the site lacks is missing in every row.
        found = columns_named([feature.name], holds)
        if not (holds[found[0]] in (needed, "nothing") if found else feature.flags_missing):
            yield f"feature '{feature.name}'"
