"""Which keys of `dataset` each reader takes."""

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.images import ImageOptions
from fairfl_flower.config.reading import Reading
from fairfl_flower.config.signals import SignalOptions
from fairfl_flower.config.targets import FINDINGS, MASK_KEYS, MASKS

_IMAGE, _SIGNAL = tuple(ImageOptions.model_fields), tuple(SignalOptions.model_fields)
TABLE_KEYS = (*Reading.model_fields, "unlabelled")
# The keys that apply to whatever is read.
COMMON_KEYS = (
    "name", "path", "sites", "validation_share", "test_share", "folds", "fold", "rare_classes",
    "groups", "audit", "comparator", "patient", "site", "split", "offered_as",
)  # fmt: skip
# The further keys that a reader takes. Setting any other is an error.
KEYS = {
    "csv": (*TABLE_KEYS, "label", "findings", "drop", "categorical", "features"),
    "adult": ("drop", "features"),
    "mimic": ("task", "drop", "features"),
    "heart-disease": ("task", "drop", "features", "missing"),
    "eicu": ("drop", "features", "missing"),
    "image-folder": (*_IMAGE, *TABLE_KEYS, *MASK_KEYS, "table", "file", "label", "findings"),
    "cifar10": ("image_size",),
    "usps": ("image_size",),
    "mnist-m": ("image_size",),
    "synth-digits": ("image_size",),
    "digits": ("image_size", "task"),
    "office-caltech": ("image_size",),
    "nih-chest-xray": ("image_size", "task", "table"),
    "wfdb": (*_SIGNAL, *TABLE_KEYS, "table", "file", "label", "findings"),
    "ptb": (*_SIGNAL, "task"),
    "ptb-xl": (*_SIGNAL, "task"),
    "fastmri": ("image_size", "table"),
    "lgg": ("image_size", "task"),
}


def unused_keys(settings: DatasetSettings, used: tuple[str, ...]) -> list[str]:
    by_key = settings.task in (FINDINGS, MASKS) and settings.task in used
    return [
        f"dataset.{key} does not apply to {settings.name}. "
        + (f"Give dataset.{settings.task} in its place." if key == "task" and by_key else "Remove it.")
        for key in settings.model_dump(exclude_defaults=True, exclude={*COMMON_KEYS, *used})
    ]
