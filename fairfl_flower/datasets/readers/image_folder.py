"""A user's images: in class folders, listed in a table, or in Parquet files."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.images.dicom_headers import named_fields, with_header_columns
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
from fairfl_flower.datasets.images.parquet import is_parquet, labelled_parquet, parquet_files
from fairfl_flower.datasets.images.sets import ImageSet, decode_as_suits
from fairfl_flower.datasets.keys import TABLE_KEYS
from fairfl_flower.datasets.names import columns_named, fold, in_order, places, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.readers import mask_folder
from fairfl_flower.datasets.readers.unpacked import data_folder
from fairfl_flower.datasets.source import Source
from fairfl_flower.datasets.splitting.roles import check_roles
from fairfl_flower.datasets.tables.files import as_text
from fairfl_flower.datasets.tables.findings import targets_in
from fairfl_flower.datasets.tables.own_table import read_own_table
from fairfl_flower.errors import UserError


def read(settings: DatasetSettings) -> Source:
    of_table = settings.model_dump(include={*TABLE_KEYS, "findings"}, exclude_defaults=True)
    if of_table and not settings.table:
        raise UserError(
            f"dataset.{next(iter(of_table))} applies to a table of labels. Name it in dataset.table."
        )
    if settings.masks:
        return mask_folder.read(settings)
    found = _find(settings)
    return replace(found, details=with_header_columns(found.details, found.images, settings)).source(settings)


def _find(settings: DatasetSettings) -> LabelledImages:
    path = settings.path
    if path and path.is_file() and is_parquet(path.name) and not settings.table:
        return labelled_parquet([path], path.parent, settings.file, settings.label)
    listing = list_folder(data_folder(settings, "the images"))
    if settings.table:
        return _from_table(listing, listing.root / settings.table.replace("\\", "/"), settings)
    # Pictures beside Parquet files belong to the data set's description.
    if (files := parquet_files(listing)) and all(len(parts) == 1 for parts in listing.images):
        return labelled_parquet(files, listing.root, settings.file, settings.label)
    if not listing.images:
        raise UserError(f"dataset.path: there are no images under {listing.root}. Unpack any archives first.")
    if settings.label or settings.file:
        raise UserError("dataset.label and dataset.file name columns of a table. Name it in dataset.table.")
    return _from_class_folders(listing)


def _from_class_folders(listing: Listing) -> LabelledImages:
    files = listing.images
    depth = int(_has_split_folders(listing))
    if loose := [parts for parts in files if len(parts) < depth + 2]:
        raise UserError(
            f"These images under {listing.root} are in no class folder: {some(map('/'.join, loose))}. "
            "Move them into one or away, or give the labels in a table and name it in dataset.table."
        )
    classes = in_order(parts[depth].strip() for parts in files)
    folders = [parts[depth + 1] if len(parts) > depth + 2 else None for parts in files]
    others = len(listing.others)
    return LabelledImages(
        ImageSet.of_files(listing.paths(files)),
        np.array(places((parts[depth] for parts in files), classes)),
        classes,
        np.array([SPLIT_NAMES[fold(parts[0])] if depth else "train" for parts in files]),
        pd.DataFrame({"folder": folders}) if any(folders) else None,
        (f"Files that are not images are left out: {others:,}.",) if others else (),
    )


def _has_split_folders(listing: Listing) -> bool:
    """A folder named `train` among others, with no folders in it, is a class."""
    tops = {parts[0] for parts in listing.images if len(parts) > 1}
    others = sorted(top for top in tops if fold(top) not in SPLIT_NAMES)
    if not others:
        return True
    for parts in listing.images:
        if len(parts) > 2 and fold(parts[0]) in SPLIT_NAMES:
            raise UserError(
                f"{listing.root} holds the split '{parts[0]}' beside {some(others)}. Move those away, or "
                "name them train, valid or test."
            )
        if len(parts) > 2 and fold(parts[1]) in SPLIT_NAMES:
            raise UserError(
                f"{listing.root / parts[0]} holds the split '{parts[1]}'. dataset.path must be the folder "
                "just above the splits, and the class folders must be inside them."
            )
    return False


def _from_table(listing: Listing, path: Path, settings: DatasetSettings) -> LabelledImages:
    label = None if settings.findings else settings.label or "label"
    labelled = settings.model_copy(update={"label": label})
    table, notes = read_own_table(path, labelled, "dataset.table")
    with Problems() as problems:
        with problems.noting():
            targets = targets_in(table, settings, path)
        with problems.noting():
            # Columns from DICOM headers are checked once they have been read.
            if not named_fields(settings, table):
                check_roles(table, settings)
        files = locate(as_text(table[file_column(table, settings.file, path)]), listing, path)
        if problems:
            # Unreadable images too, so that one round of mending is enough.
            decode_as_suits(ImageSet.of_files(listing.paths(files)), settings)
    return LabelledImages(
        ImageSet.of_files(listing.paths(files)),
        targets.labels,
        targets.classes,
        np.array(["train"] * len(files) if settings.split else folder_splits(files)),
        table.drop(columns=columns_named([label], table.columns)),
        (*notes, *unlisted_note(listing, files)),
        targets,
    )
