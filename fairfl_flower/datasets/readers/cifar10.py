"""CIFAR-10 (Krizhevsky 2009): the publisher's Python batches, or Parquet files."""

from pathlib import Path

import numpy as np

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.cache import cache_root
from fairfl_flower.datasets.images.files import list_folder
from fairfl_flower.datasets.images.parquet import labelled_parquet, parquet_files
from fairfl_flower.datasets.images.sets import resized
from fairfl_flower.datasets.readers.published import in_published_order
from fairfl_flower.datasets.readers.unpacked import data_folder
from fairfl_flower.datasets.source import Source
from fairfl_flower.errors import UserError

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
MEAN, STD = (0.4914, 0.4822, 0.4465), (0.247, 0.2435, 0.2616)
BATCHES = "cifar-10-batches-py"


def read(settings: DatasetSettings) -> Source:
    """CIFAR-10 (Krizhevsky 2009): `cifar-10-batches-py/`, or Parquet files. Without `path`, it is downloaded.

    The batches are pickles, so they are opened only if their checksums are the publisher's. That layout has
    been tested only on made-up files, and the download has not been run.
    """
    shape = (3, *[settings.image_size or 32] * 2)
    if settings.path is None:
        return _from_batches(cache_root(), shape, download=True)
    folder = data_folder(settings, "CIFAR-10")
    for root in (folder, folder.parent) if folder.name == BATCHES else (folder,):
        if (root / BATCHES).is_dir():
            return _from_batches(root, shape, download=False)
    if not (files := parquet_files(list_folder(folder))):
        raise UserError(
            f"dataset.path: {folder} holds neither {BATCHES} nor Parquet files. "
            "Unpack cifar-10-python.tar.gz there."
        )
    found = labelled_parquet(files, folder)
    labels, test = in_published_order(found, CLASSES, folder)
    return Source(found.images.decoded(shape), labels, CLASSES, MEAN, STD, test)


def _from_batches(root: Path, shape: tuple[int, ...], download: bool) -> Source:
    """The batches are pickles. torchvision opens them only if their checksums are the publisher's."""
    from torchvision.datasets import CIFAR10

    try:
        train, test = (CIFAR10(root, train=is_train, download=download) for is_train in (True, False))
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Could not download CIFAR-10 into {root} ({' '.join(str(error).split())}). Set dataset.path."
            if download
            else f"{root / BATCHES} lacks a file, or one is not as published. Download it again."
        ) from error
    pixels = np.concatenate([part.data.transpose(0, 3, 1, 2) for part in (train, test)])
    labels = np.array(train.targets + test.targets, np.int64)
    return Source(resized(pixels, shape), labels, CLASSES, MEAN, STD, np.arange(len(labels)) >= len(train))
