"""MNIST and Fashion-MNIST: four IDX files each, gzipped or not. The folder is only read."""

import gzip
import math
import os
import struct
import zlib
from pathlib import Path

import numpy as np

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.source import Source
from fairfl_flower.errors import UserError

FASHION_CLASSES = (
    "T-shirt/top", "Trouser", "Pullover", "Dress", "Coat", "Sandal", "Shirt", "Sneaker", "Bag", "Ankle boot",
)  # fmt: skip
MAX_BYTES = 1 << 30


def read_mnist(settings: DatasetSettings) -> Source:
    """MNIST (LeCun, Cortes and Burges 1998): the four IDX files. Without `path`, they are downloaded."""
    return _read(settings.path, "MNIST", tuple("0123456789"), mean=0.1307, std=0.3081)


def read_fashion_mnist(settings: DatasetSettings) -> Source:
    """Fashion-MNIST: the four IDX files, gzipped or not. Without `path`, they are downloaded."""
    return _read(settings.path, "FashionMNIST", FASHION_CLASSES, mean=0.286, std=0.353)


def _read(path: Path | None, name: str, classes: tuple[str, ...], mean: float, std: float) -> Source:
    root = path or _download(name)
    if not root.is_dir():
        raise UserError(f"dataset.path: there is no folder {root}. Name the folder with the {name} files.")
    # Also torchvision's layout, given at either of its levels.
    folder = next(folder for folder in (root / name / "raw", root / "raw", root) if folder.is_dir())
    train, test = (_read_split(folder, split, len(classes)) for split in ("train", "t10k"))
    if train[0].shape[1:] != test[0].shape[1:]:
        raise UserError(f"The training and test images in {folder} differ in size. Download them again.")
    images, labels = (np.concatenate(parts) for parts in zip(train, test, strict=True))
    is_test = np.arange(len(labels)) >= len(train[1])
    return Source(images[:, None], labels.astype(np.int64), classes, (mean,), (std,), is_test)


def _read_split(folder: Path, split: str, classes: int) -> tuple[np.ndarray, np.ndarray]:
    image_file = _find(folder, f"{split}-images-idx3-ubyte")
    label_file = _find(folder, f"{split}-labels-idx1-ubyte")
    images, labels = read_idx(image_file, dimensions=3), read_idx(label_file, dimensions=1)
    if len(images) != len(labels):
        raise UserError(f"{image_file} has {len(images):,} images, but {label_file} {len(labels):,} labels.")
    if labels.max(initial=0) >= classes:
        raise UserError(f"{label_file} has the label {labels.max()}, but this set has {classes} classes.")
    return images, labels


def _find(folder: Path, name: str) -> Path:
    # Some unpackers and mirrors write "train-images.idx3-ubyte".
    files = {file.name.lower().replace(".idx", "-idx"): file for file in folder.iterdir() if file.is_file()}
    if file := files.get(name) or files.get(f"{name}.gz"):
        return file
    raise UserError(f"dataset.path: {folder} has no {name}.gz. It should hold the four published files.")


def read_idx(path: Path, dimensions: int) -> np.ndarray:
    try:
        with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
            magic, *shape = struct.unpack(f">{dimensions + 1}I", file.read(4 * (dimensions + 1)))
            if magic != 0x800 + dimensions:
                raise ValueError("it does not start as an IDX file does")
            if (size := math.prod(shape)) > MAX_BYTES:
                raise ValueError("it claims more than the limit of 1 GiB")
            values = file.read(size + 1)
            if len(values) != size:
                raise ValueError(f"it has {len(values):,} values where its header says {size:,}")
    except PermissionError as error:
        raise UserError(f"Cannot read {path}: {error.strerror}.") from error
    except (OSError, EOFError, ValueError, struct.error, zlib.error) as error:
        raise UserError(f"{path} is truncated or damaged ({error}). Download it again.") from error
    return np.frombuffer(values, np.uint8).reshape(shape)


def _download(name: str) -> Path:
    import torchvision

    root = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairfl-flower"
    try:
        getattr(torchvision.datasets, name)(root, download=True)
    except (OSError, RuntimeError) as error:
        raise UserError(
            f"Could not download {name} into {root} ({' '.join(str(error).split())}). "
            "Set dataset.path to a folder with the four published files."
        ) from error
    return root
