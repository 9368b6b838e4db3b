"""How a deployed site's table is read: by its own file.

An experiment that could rename or rescale a column would get round the site's `drop`, `groups` and bins.
"""

from collections.abc import Iterator
from typing import Any

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.reading import FILE_KEYS, Reading
from fairfl_flower.datasets.names import columns_named, some
from fairfl_flower.deploy.bundle import SiteFile

READING = (*Reading.model_fields, "unlabelled", "features")


def own_reading(asked: DatasetSettings, site: SiteFile) -> dict[str, Any]:
    """The value of each key in READING."""
    own = site.dataset
    reading = own.over(asked) if site.simulated else own
    is_fixed = site.reads_on_own_terms or "unlabelled" in own.model_fields_set
    return {key: getattr(reading, key) for key in Reading.model_fields} | {
        "unlabelled": own.unlabelled if is_fixed else asked.unlabelled,
        "features": _features(asked, own),
    }


def reading_objections(asked: DatasetSettings, site: SiteFile) -> Iterator[str]:
    # An empty list would mean every column.
    if site.dataset.features and not _features(asked, site.dataset):
        yield f"the dataset.features that its site file offers include none of {some(asked.features)}"


def passed_over(asked: DatasetSettings, site: SiteFile) -> Iterator[str]:
    """A note on each of the experiment's keys that would have changed a name or a value here."""
    meant = asked.at_site(site.name) if site.name in asked.sites else asked
    theirs, ours = (each.over(Reading()) for each in (meant, site.dataset))
    for key, value in theirs:
        if value and value != getattr(ours, key) and key not in FILE_KEYS and not site.simulated:
            yield f"The experiment's dataset.{key} does not apply: only a site's own file gives it."


def _features(asked: DatasetSettings, own: DatasetSettings) -> list[str]:
    if asked.features and own.features:
        return columns_named(asked.features, own.features)
    return asked.features or own.features
