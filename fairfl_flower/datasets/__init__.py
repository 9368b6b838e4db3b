"""Data: read from its publisher's layout, dealt to sites, and seen through each site's sensor."""

from fairfl_flower import plugins
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.source import Source

# A reader takes the `dataset` section and returns a Source.
BUILT_IN = {
    "toy-digits": "fairfl_flower.datasets.readers.toy_digits:read",
    "mnist": "fairfl_flower.datasets.readers.idx:read_mnist",
    "fashion-mnist": "fairfl_flower.datasets.readers.idx:read_fashion_mnist",
}


def read_source(settings: DatasetSettings) -> Source:
    return plugins.resolve("dataset.name", settings.name, BUILT_IN)(settings)
