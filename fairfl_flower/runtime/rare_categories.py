"""Warnings of a table's categories that are too rare to become model inputs."""

from collections.abc import Iterator, Mapping
from itertools import chain

from fairfl_flower.config.privacy import PrivacySettings
from fairfl_flower.datasets.limits import MIN_ROWS_TOLD
from fairfl_flower.datasets.names import column_key, fold, in_order, some
from fairfl_flower.datasets.profiles import rare_categories
from fairfl_flower.datasets.schema import Description, Schema
from fairfl_flower.datasets.splitting.splits import SiteData

_EFFECT = "Such rows are kept, but the model cannot tell which category they are in."


def rare_as_told(descriptions: Mapping[str, Description], schema: Schema) -> Iterator[str]:
    """For the report. No site names a rare category."""
    known = {column_key(each.name): each for each in schema.features if each.categories}
    if known and any(view.privacy for view in descriptions.values()):
        yield _under_noise(schema)
    holders: dict[str, list[str]] = {}
    for site, view in descriptions.items():
        for name in view.profile.with_rare if view.profile else ():
            holders.setdefault(column_key(name), []).append(site)
    for name, sites in holders.items():
        if feature := known.get(name):
            yield (
                f"'{feature.name}' has a category too rare for {some(sites)} to name. The model knows only "
                f"{some(feature.categories or (), 12)}, and cannot tell any other categories apart."
            )


def rare_in_files(sites: Mapping[str, SiteData], schema: Schema, privacy: PrivacySettings) -> Iterator[str]:
    """For whoever holds all the files. Any privacy setting keeps the categories unnamed."""
    known = {column_key(each.name): each for each in schema.features if each.categories}
    if privacy.epsilon is not None:
        yield from [_under_noise(schema)] if known else []
        return
    fewest = max(privacy.min_count, MIN_ROWS_TOLD)
    lost: dict[str, dict[str, list[str]]] = {name: {} for name in known}
    for site, data in sites.items():
        for name, rare in rare_categories(data, fewest).items():
            if feature := known.get(column_key(name)):
                encoded = set(map(fold, feature.categories or ()))
                if left_out := [category for category in rare if fold(category) not in encoded]:
                    lost[column_key(name)][site] = left_out
    for name, by_site in lost.items():
        if by_site:
            names = "" if privacy.min_count else f": {some(in_order(chain(*by_site.values())))}"
            yield (
                f"'{known[name].name}' has categories at {some(by_site)} that are too rare to encode, with "
                f"under {fewest} training rows at every site{names}. {_EFFECT}"
            )


def _under_noise(schema: Schema) -> str:
    columns = some(f"'{each.name}'" for each in schema.features if each.categories)
    return (
        f"A category of {columns} that is too rare to stand out from the privacy noise is not encoded, and "
        f"no site may say whether it has one. {_EFFECT} The run's schema.json lists those that are encoded."
    )
