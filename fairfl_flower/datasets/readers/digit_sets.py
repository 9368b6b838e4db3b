"""USPS (Hull 1994), and MNIST-M and SynthDigits (Ganin and Lempitsky 2015), each in its publisher's files."""

from pathlib import Path

import numpy as np
import pandas as pd

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.images.files import Listing, list_folder
from fairfl_flower.datasets.images.parquet import labelled_parquet, parquet_files
from fairfl_flower.datasets.images.sets import ImageSet, resized
from fairfl_flower.datasets.readers.published import in_published_order
from fairfl_flower.datasets.readers.unpacked import data_folder
from fairfl_flower.datasets.source import Source
from fairfl_flower.errors import UserError

CLASSES = tuple("0123456789")

# Pixels and digits.
Split = tuple[np.ndarray, np.ndarray]


def read_usps(settings: DatasetSettings) -> Source:
    """USPS (Hull 1994): 16x16 grey digits, in `usps.bz2` and `usps.t.bz2`."""
    listing = list_folder(data_folder(settings, "usps.bz2 and usps.t.bz2"))
    files = (_require(listing, f"{name}.bz2", name) for name in ("usps", "usps.t"))
    return _joined([_libsvm(file) for file in files], settings.image_size or 16)


def read_synth_digits(settings: DatasetSettings) -> Source:
    """SynthDigits (Ganin and Lempitsky 2015): `synth_train_32x32.mat` and `synth_test_32x32.mat`.

    It has been tested only on made-up files in that layout.
    """
    listing = list_folder(data_folder(settings, "synth_train_32x32.mat and synth_test_32x32.mat"))
    names = (f"synth_{split}_32x32" for split in ("train", "test"))
    files = (_require(listing, f"{name}.mat", f"{name}_small.mat") for name in names)
    return _joined([_matlab(file) for file in files], settings.image_size or 32)


def read_mnist_m(settings: DatasetSettings) -> Source:
    """MNIST-M (Ganin and Lempitsky 2015): MNIST's digits on photographs from BSDS500.

    `path` holds Parquet files, or `mnist_m_train/` and `mnist_m_test/` with their label files. Those folders
    have been tested only on made-up files.
    """
    listing = list_folder(data_folder(settings, "MNIST-M"))
    if files := parquet_files(listing):
        found = labelled_parquet(files, listing.root)
        images, (labels, test) = found.images, in_published_order(found, CLASSES, listing.root)
    else:
        rows = pd.concat(_listed(listing, split) for split in ("train", "test"))
        images, labels, test = ImageSet.of_files(list(rows.file)), rows.digit.to_numpy(), rows.test.to_numpy()
    return Source(images.decoded((3, *[settings.image_size or 32] * 2)), labels, CLASSES, test=test)


def _require(listing: Listing, *names: str) -> Path:
    if file := next(filter(None, map(listing.named, names)), None):
        return file
    raise UserError(f"dataset.path: there is no {names[0]} under {listing.root}.")


def _joined(splits: list[Split], size: int) -> Source:
    train, test = splits
    pixels, labels = (np.concatenate(parts) for parts in zip(train, test, strict=True))
    is_test = np.arange(len(labels)) >= len(train[1])
    return Source(resized(pixels, (pixels.shape[1], size, size)), labels, CLASSES, test=is_test)


def _damaged(file: Path, reason: object) -> UserError:
    return UserError(f"{file} is damaged, or is not the published file ({reason}). Download it again.")


def _libsvm(file: Path) -> Split:
    """A line an image: the digit plus one, then 256 values from -1 to 1."""
    from sklearn.datasets import load_svmlight_file

    try:
        sparse, labels = load_svmlight_file(str(file), n_features=256, zero_based=False)
    except (OSError, EOFError, ValueError) as error:
        raise _damaged(file, error) from error
    values = sparse.toarray()
    if not (len(labels) and np.isin(labels, range(1, 11)).all() and (np.abs(values) <= 1).all()):
        raise _damaged(file, "labels should run from 1 to 10, and values from -1 to 1")
    return np.rint((values + 1) * 127.5).astype(np.uint8).reshape(-1, 1, 16, 16), labels.astype(np.int64) - 1


def _matlab(file: Path) -> Split:
    """SVHN's layout: X is height x width x channels x images, and a 10 in y is the digit 0."""
    from scipy.io import loadmat

    try:
        arrays = loadmat(file, variable_names=("X", "y"))
    except Exception as error:  # SciPy raises errors of many types on damaged files.
        raise _damaged(file, error) from error
    pixels, labels = arrays.get("X", np.empty(0)), arrays.get("y", np.empty(0)).ravel()
    if (pixels.dtype, pixels.shape) != (np.uint8, (32, 32, 3, len(labels))):
        raise _damaged(file, "X should hold 32 x 32 x 3 bytes for each label in y")
    if not np.isin(labels, range(11)).all():
        raise _damaged(file, "y should hold digits")
    return pixels.transpose(3, 2, 0, 1), labels.astype(np.int64) % 10


def _listed(listing: Listing, split: str) -> pd.DataFrame:
    """mnist_m_train_labels.txt has a line for each file in mnist_m_train: its name and digit."""
    file = _require(listing, f"mnist_m_{split}_labels.txt")
    try:
        rows = pd.read_csv(file, sep=r"\s+", names=["file", "digit"], dtype={"file": str, "digit": np.int64})
    except (OSError, ValueError) as error:
        raise _damaged(file, error) from error
    if rows.empty or not rows.digit.between(0, 9).all():
        raise _damaged(file, "each line should hold a file name and a digit")
    folder = file.parent / f"mnist_m_{split}"
    return rows.assign(file=[folder / name for name in rows.file], test=split == "test")
