"""Unlabelled images for a trained model, with the pixels that they would have had in training."""

from pathlib import Path

import numpy as np

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.cache import decode_each
from fairfl_flower.datasets.images.decoding import decode_image, size_of_image
from fairfl_flower.datasets.images.files import list_folder
from fairfl_flower.datasets.images.parquet import is_parquet, parquet_files, parquet_images, stored_names
from fairfl_flower.datasets.images.sets import READING_KEYS, ImageSet
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.errors import UserError


def read_new(settings: DatasetSettings, schema: Schema, path: Path) -> tuple[list[str], np.ndarray]:
    """The ids and pixels of an image file, a Parquet file, or a folder of either. Nothing is cached."""
    ids, images = _find(path, None if settings.table else settings.file)
    if not ids:
        raise UserError(f"There are no images in {path}.")
    reading = {key: value for key, value in schema.preprocessing.items() if key in READING_KEYS}
    pixels = np.empty((len(ids), *schema.shape), np.uint8)
    rows = iter(pixels)
    decode_each(
        images.names,
        lambda index: decode_image(images.fetch(index), schema.shape, **reading),
        lambda image: np.copyto(next(rows), image),
    )
    return ids, pixels


def original_sizes(settings: DatasetSettings, path: Path) -> list[tuple[int, int]]:
    """The width and height of each image that `read_new` gives."""
    ids, images = _find(path, None if settings.table else settings.file)
    return [size_of_image(images.fetch(index), settings.frame) for index in range(len(ids))]


def _find(path: Path, column: str | None) -> tuple[list[str], ImageSet]:
    if path.is_dir():
        listing = list_folder(path)
        if listing.images:
            return list(map("/".join, listing.images)), ImageSet.of_files(listing.paths(listing.images))
        files = parquet_files(listing)
    elif not path.is_file():
        raise UserError(f"There is no file or folder {path}.")
    elif is_parquet(path.name):
        files = [path]
    else:
        return [path.name], ImageSet.of_files([path])
    return stored_names(files, path if path.is_dir() else path.parent, column), parquet_images(files, column)
