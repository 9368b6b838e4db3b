"""A user's images with their masks. A table may add each image's patient, site and attributes."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.images.dicom_headers import with_header_columns
from fairfl_flower.datasets.images.files import (
    SPLIT_NAMES,
    Listing,
    file_column,
    folder_splits,
    list_folder,
    locate,
    unlisted_note,
)
from fairfl_flower.datasets.images.labelled import LabelledImages
from fairfl_flower.datasets.images.masks import read_masks
from fairfl_flower.datasets.images.pairs import Pair, paired
from fairfl_flower.datasets.images.sets import ImageSet
from fairfl_flower.datasets.names import columns_named, fold
from fairfl_flower.datasets.readers.unpacked import data_folder
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.tables.columns import as_text
from fairfl_flower.datasets.tables.own_table import read_own_table
from fairfl_flower.errors import UserError
from fairfl_flower.tasks.lesion_sizes import lesion_shares


def read(settings: DatasetSettings) -> Source:
    listing = list_folder(data_folder(settings, "the images and their masks"))
    pairs, table, notes = _listed(paired(listing, settings), listing, settings)
    files = [pair.image for pair in pairs]
    images = ImageSet.of_files(listing.paths(files))
    folders = [next((name for name in pair.folders if fold(name) not in SPLIT_NAMES), None) for pair in pairs]
    details = pd.DataFrame({"folder": folders} | dict(table.reset_index(drop=True).items()))
    splits = np.array(["train"] * len(files) if settings.split else folder_splits(files))
    details = with_header_columns(details, images, settings)
    source = LabelledImages(images, np.zeros(len(files)), (), splits, details, notes).source(settings)
    return with_masks(source, list(images.files), listing.paths([pair.mask for pair in pairs]), settings)


def with_masks(source: Source, images: list[Path], masks: list[Path], settings: DatasetSettings) -> Source:
    """The details gain `lesion_size`, the share of an image that is marked."""
    if any(columns_named([name], ["lesion_size"]) and not edges for name, edges in settings.group_columns):
        raise UserError(
            "dataset.groups: masks are always grouped by the size of the lesion, so remove lesion_size. For "
            "other sizes in the report, use audit: [{lesion_size: [0.005, 0.05]}]."
        )
    targets = read_masks(images, masks, source.inputs.shape[-1], settings.mask_classes, settings.frame)
    assert source.details is not None
    details = source.details.assign(lesion_size=lesion_shares(targets.values))
    return replace(source, details=details).with_targets(targets)


def _listed(
    pairs: list[Pair], listing: Listing, settings: DatasetSettings
) -> tuple[list[Pair], pd.DataFrame, tuple[str, ...]]:
    if not settings.table:
        return pairs, pd.DataFrame(), ()
    path = listing.root / settings.table.replace("\\", "/")
    table, notes = read_own_table(path, settings, "dataset.table")
    by_image = {pair.image: pair for pair in pairs}
    images = replace(listing, images=list(by_image))
    files = locate(as_text(table[file_column(table, settings.file, path)]), images, path)
    return [by_image[file] for file in files], table, (*notes, *unlisted_note(images, files))
