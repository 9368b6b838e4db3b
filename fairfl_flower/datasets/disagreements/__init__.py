"""Where the sites' data contradict each other, found from their descriptions alone."""

from collections.abc import Iterator, Mapping

from fairfl_flower.config.targets import LABEL
from fairfl_flower.datasets.disagreements import measurements, vocabularies
from fairfl_flower.datasets.disagreements.columns import lined_up
from fairfl_flower.datasets.disagreements.finding import Disagreement
from fairfl_flower.datasets.names import column_key
from fairfl_flower.datasets.schema import Description

__all__ = ["Disagreement", "disagreements"]


def disagreements(descriptions: Mapping[str, Description], label: str | None) -> Iterator[Disagreement]:
    """`label` is the name of the label column, if the data has one."""
    first = next(iter(descriptions.values()))
    if len({(view.kind, view.shape, len(view.attributes)) for view in descriptions.values()}) > 1:
        return  # `agree` refuses these.
    if first.task == LABEL:
        yield from vocabularies.of_classes(label, {site: view.classes for site, view in descriptions.items()})
    columns, misnamed = lined_up(descriptions)
    yield from misnamed
    named: dict[str, str] = {}
    attributes: dict[str, dict[str, tuple[str, ...]]] = {}
    for site, view in descriptions.items():
        for attribute in (*view.attributes, *(view.profile.audited if view.profile else ())):
            named.setdefault(column_key(attribute.name), attribute.name)
            attributes.setdefault(column_key(attribute.name), {})[site] = attribute.levels
    for name, views in columns.items():
        levels = attributes.pop(column_key(name), None)
        binned = any("<" in level for own in (levels or {}).values() for level in own)
        yield from vocabularies.of_feature(name, views, None if binned else levels)
        yield from measurements.of_column(name, views, is_attribute=levels is not None)
    for key, levels in attributes.items():
        yield from vocabularies.of_levels(named[key], levels)
    if first.kind != "table":
        yield from measurements.of_channels(descriptions)
