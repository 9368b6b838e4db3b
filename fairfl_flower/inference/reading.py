"""The keys by which a table to predict is read."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.layers import Layer, from_settings, merge, validate
from fairfl_flower.config.reading import Reading
from fairfl_flower.datasets.names import some
from fairfl_flower.errors import UserError


def as_at_site(dataset: DatasetSettings, site: str | None) -> DatasetSettings:
    """As that site's own table was read, or with no site, by the keys that hold for all."""
    if site is not None and site in dataset.sites:
        return dataset.at_site(site)
    if others := [name for name, own in dataset.site_sources.items() if own.changes_values]:
        logging.getLogger(__name__).warning(
            "Warning: the values of %s were converted for training, and these rows are not. If they come "
            "from there, add --site.",
            some(others),
        )
    return dataset.model_copy(update={"sites": {}})


@contextmanager
def suggesting_site(dataset: DatasetSettings, site: str | None) -> Iterator[None]:
    """A table that is refused may only lack its site's keys, or a column that its site never had."""
    try:
        yield
    except UserError as error:
        if site is not None or not dataset.sites or dataset.name != "csv":
            raise
        hint = f"To read it as a site's own table was, add --site with one of {some(dataset.sites)}."
        raise UserError(f"{error}\n{hint}") from error


def with_settings(dataset: DatasetSettings, settings: Mapping[str, Any]) -> DatasetSettings:
    """`settings` are dotted keys, as for a run."""
    keys = [f"dataset.{key}" for key in Reading.model_fields]
    if wrong := [key for key in settings if ".".join(key.split(".")[:2]) not in keys]:
        raise UserError(f"--set {wrong[0]}: only how a table is read can be changed: {', '.join(keys)}.")
    layers = [
        Layer("", {"dataset": dataset.model_dump(include={*Reading.model_fields})}),
        from_settings(settings),
    ]
    reading = validate(Reading, merge(layers).get("dataset", {}), layers, under=["dataset"])
    return dataset.model_copy(update=dict(reading))
