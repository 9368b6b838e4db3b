"""Checks that Parquet files hold the named data set that they are said to."""

from pathlib import Path

import numpy as np

from fairfl_flower.datasets.images.labelled import LabelledImages
from fairfl_flower.datasets.names import places, some
from fairfl_flower.errors import UserError


def in_published_order(
    found: LabelledImages, classes: tuple[str, ...], folder: Path
) -> tuple[np.ndarray, np.ndarray]:
    """The labels as indexes into `classes`, whether the files name or number them, and the test rows."""
    if set(found.splits) != {"train", "test"}:
        raise UserError(f"dataset.path: {folder} should hold train-*.parquet and test-*.parquet files.")
    for names in (classes, [str(number) for number in range(len(classes))]):
        if min(indexes := places(found.classes, names)) >= 0:
            return np.array(indexes, np.int64)[found.labels], found.splits == "test"
    raise UserError(
        f"dataset.path: the files in {folder} have the classes {some(found.classes)}, not "
        f"{some(classes)}. Read other data with dataset.name: image-folder."
    )
