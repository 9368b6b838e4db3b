"""Data: read from its publisher's layout, dealt to sites, and seen through each site's sensor."""

from fairfl_flower import plugins
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.keys import KEYS, unused_keys
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.source import Source

# A reader takes the `dataset` section and returns a Source.
BUILT_IN = {
    "toy-digits": "fairfl_flower.datasets.readers.toy_digits:read",
    "mnist": "fairfl_flower.datasets.readers.idx:read_mnist",
    "fashion-mnist": "fairfl_flower.datasets.readers.idx:read_fashion_mnist",
    "csv": "fairfl_flower.datasets.readers.table:read",
    "adult": "fairfl_flower.datasets.readers.adult:read",
    "mimic": "fairfl_flower.datasets.readers.mimic:read",
    "heart-disease": "fairfl_flower.datasets.readers.heart_disease:read",
    "eicu": "fairfl_flower.datasets.readers.eicu:read",
    "image-folder": "fairfl_flower.datasets.readers.image_folder:read",
    "cifar10": "fairfl_flower.datasets.readers.cifar10:read",
    "usps": "fairfl_flower.datasets.readers.digit_sets:read_usps",
    "mnist-m": "fairfl_flower.datasets.readers.digit_sets:read_mnist_m",
    "synth-digits": "fairfl_flower.datasets.readers.digit_sets:read_synth_digits",
    "digits": "fairfl_flower.datasets.readers.digits:read",
    "office-caltech": "fairfl_flower.datasets.readers.office_caltech:read",
    "nih-chest-xray": "fairfl_flower.datasets.readers.nih:read",
    "wfdb": "fairfl_flower.datasets.readers.wfdb_records:read",
    "ptb": "fairfl_flower.datasets.readers.ptb:read",
    "ptb-xl": "fairfl_flower.datasets.readers.ptb_xl:read",
    "fastmri": "fairfl_flower.datasets.readers.fastmri:read",
    "lgg": "fairfl_flower.datasets.readers.lgg:read",
}


def read_source(settings: DatasetSettings) -> Source:
    read = plugins.resolve("dataset.name", settings.name, BUILT_IN)
    with Problems() as problems:
        if settings.name in BUILT_IN:
            problems += unused_keys(settings, KEYS.get(settings.name, ()))
            return read(settings)
        from fairfl_flower.datasets.own import read_with

        return read_with(read, settings)
