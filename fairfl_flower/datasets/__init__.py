"""Data: read from its publisher's layout, dealt to sites, and seen through each site's sensor."""

from fairfl_flower import plugins
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.images import ImageOptions
from fairfl_flower.config.reading import Reading
from fairfl_flower.config.signals import SignalOptions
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

_IMAGE, _SIGNAL = tuple(ImageOptions.model_fields), tuple(SignalOptions.model_fields)
TABLE_KEYS = (*Reading.model_fields, "unlabelled")
# The keys that apply to whatever is read.
COMMON_KEYS = (
    "name", "path", "sites", "validation_share", "test_share", "folds", "fold", "rare_classes",
    "groups", "patient", "site", "split",
)  # fmt: skip
# The further keys that a reader takes. Setting any other is an error.
KEYS = {
    "csv": (*TABLE_KEYS, "label", "drop", "categorical", "features"),
    "adult": ("drop", "features"),
    "mimic": ("task", "drop", "features"),
    "heart-disease": ("task", "drop", "features"),
    "eicu": ("drop", "features"),
    "image-folder": (*_IMAGE, *TABLE_KEYS, "table", "file", "label"),
    "cifar10": ("image_size",),
    "usps": ("image_size",),
    "mnist-m": ("image_size",),
    "synth-digits": ("image_size",),
    "digits": ("image_size", "task"),
    "office-caltech": ("image_size",),
    "nih-chest-xray": ("image_size", "task", "table"),
    "wfdb": (*_SIGNAL, *TABLE_KEYS, "table", "file", "label"),
    "ptb": (*_SIGNAL, "task"),
    "ptb-xl": (*_SIGNAL, "task"),
    "fastmri": ("image_size", "table"),
    "lgg": ("image_size",),
}


def read_source(settings: DatasetSettings) -> Source:
    read = plugins.resolve("dataset.name", settings.name, BUILT_IN)
    with Problems() as problems:
        if settings.name in BUILT_IN:
            problems += unused_keys(settings, KEYS.get(settings.name, ()))
            return read(settings)
        from fairfl_flower.datasets.own import read_with

        return read_with(read, settings)


def unused_keys(settings: DatasetSettings, used: tuple[str, ...]) -> list[str]:
    return [
        f"dataset.{key} does not apply to {settings.name}. Remove it."
        for key in settings.model_dump(exclude_defaults=True, exclude={*COMMON_KEYS, *used})
    ]
