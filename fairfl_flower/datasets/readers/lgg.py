"""LGG brain MRI (Buda et al. 2019): a folder of slices for each patient, each slice beside its mask."""

from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.targets import MASKS
from fairfl_flower.datasets.cache import decode_once
from fairfl_flower.datasets.images.decoding import decode_image
from fairfl_flower.datasets.readers.mask_folder import with_masks
from fairfl_flower.datasets.readers.unpacked import data_folder, file_below, files_below
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.tables.files import find_column, read_table
from fairfl_flower.errors import UserError, suggestion

IMAGE_SIZE = 128
TASKS = ("abnormal", MASKS)


def read(settings: DatasetSettings) -> Source:
    """LGG brain MRI (Buda, Saha and Mazurowski 2019, from TCGA-LGG; CC BY-NC-SA 4.0, **not for commercial
    use**).

    `path` holds `data.csv` and the `TCGA_...` folders. A slice has three channels, and is abnormal if any
    pixel of its mask is set. With `task: masks`, the masks themselves are learned. `groups` and `site` may
    name `institution` or a column of `data.csv`. The institution EZ has one patient, so it has nothing to
    test on.
    """
    if (task := (settings.task or TASKS[0]).lower()) not in TASKS:
        raise UserError(f"dataset.task: lgg has no task '{settings.task}'. {suggestion(task, TASKS)}")
    table = file_below(data_folder(settings, "data.csv and the TCGA_... folders"), "data.csv")
    found = files_below(table.parent, "TCGA_*_*/*.tif")
    # From masks too, so that a mask without its slice is named.
    slices = sorted({file.with_stem(file.stem.removesuffix("_mask")) for file in found})
    size = settings.image_size or IMAGE_SIZE
    details = _details(slices, table)
    decoded = decode_once(
        [str(file) for file in slices],
        lambda index: _decode(slices[index], size),
        files=found,
        settings={"reader": "lgg", "size": size},
    )
    labels = decoded["abnormal"].astype(np.int64)
    source = Source(decoded["image"], labels, ("normal", "abnormal"), details=details, patient="patient")
    return with_masks(source, slices, list(map(_mask_of, slices)), settings) if task == MASKS else source


def _mask_of(file: Path) -> Path:
    return file.with_stem(f"{file.stem}_mask")


def _decode(file: Path, size: int) -> np.ndarray:
    shape = (3, size, size)
    mask_file = _mask_of(file)
    if not mask_file.is_file():
        raise ValueError(f"its mask {mask_file.name} is missing")
    # At full size: shrinking could erase a small lesion.
    with Image.open(mask_file, formats=["TIFF"]) as mask:
        abnormal = np.asarray(mask.convert("L")).any()
    return np.array((decode_image(file, shape), abnormal), [("image", "u1", shape), ("abnormal", "?")])


def _details(slices: list[Path], path: Path) -> pd.DataFrame:
    """A folder is named TCGA_<institution>_<number>_<date>, and a patient by its first three parts."""
    table = read_table(path, text=["Patient"])
    table = table.set_index(find_column(table, "Patient", str(path)))
    if table.index.has_duplicates:
        raise UserError(f"{path} lists {table.index[table.index.duplicated()][0]} twice. Keep one row.")
    parts = [file.parent.name.split("_") for file in slices]
    details = table.reindex(["_".join(part[:3]) for part in parts]).rename_axis("patient").reset_index()
    return details.assign(institution=[part[1] for part in parts])
