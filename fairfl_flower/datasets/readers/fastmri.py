"""fastMRI (Zbontar et al. 2018): HDF5 volumes, whose slices are labelled from fastMRI+ (Zhao et al. 2022)."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from fairfl_flower import plugins
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.cache import decode_each, decode_once
from fairfl_flower.datasets.images.decoding import fit
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.readers.fastmri_labels import CLASSES, UNKNOWN, Annotations
from fairfl_flower.datasets.readers.unpacked import data_folder, file_below, files_below
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.source import Source
from fairfl_flower.errors import UserError

IMAGE_SIZE = 128
VOLUME = "reconstruction_rss"
MAX_VOXELS = 1 << 27
# This percentile of a volume is white: its maximum is a few bright voxels.
WHITE = 99.9
ATTRIBUTES = ("patient_id", "acquisition")

T = TypeVar("T")


def read(settings: DatasetSettings) -> Source:
    """fastMRI (Zbontar et al. 2018; NYU's data use agreement), labelled by fastMRI+ (Zhao et al. 2022; MIT).

    **No real volume has been read**, only made-up files in the documented layout. It needs the `medical`
    extra. `path` holds the `.h5` volumes, of up to 2^27 voxels, with `brain.csv` and `brain_file_list.csv`.

    Each slice of `reconstruction_rss` is an example, scaled so that its volume's 99.9th percentile is white.
    It is abnormal if it has a box around a finding; artifacts do not count. Slices of unreviewed scans are
    left out, as are unmarked slices of a scan with a whole-scan finding. Splits are drawn by patient, and
    `groups` may name `acquisition`.
    """
    folder = data_folder(settings, "the .h5 volumes and fastMRI+'s brain.csv")
    table = folder / settings.table if settings.table else file_below(folder, "brain.csv")
    annotations = Annotations.read(table)
    present = files_below(folder, "*.h5")
    files = _reviewed(present, annotations, table)
    scans = _survey(files)
    labels = np.concatenate([annotations.labels(file.stem, n) for file, n in scans["slices"].items()])
    details = scans.loc[scans.index.repeat(scans.pop("slices"))]
    details = details.assign(slice=details.groupby(level=0).cumcount())[labels != UNKNOWN]
    slices = list(zip(details.index, details["slice"], strict=True))
    size = settings.image_size or IMAGE_SIZE
    volume = lru_cache(maxsize=1)(lambda file: _read_volume(file, (1, size, size)))
    images = decode_once(
        [f"{file}, slice {number}" for file, number in slices],
        lambda index: volume(slices[index][0])[slices[index][1]],
        files=files,
        settings={"reader": "fastmri", "size": size},
    )
    counted = {
        "volumes were left out because fastMRI+ did not review them.": len(present) - len(files),
        "reviewed volumes are not in the folder.": len(annotations.reviewed) - len(files),
        "slices were left out: they have no box, but their whole scan has a finding.": len(labels)
        - len(slices),
    }
    return Source(
        images,
        labels[labels != UNKNOWN],
        CLASSES,
        details=details.reset_index(drop=True),
        patient="patient",
        notes=tuple(f"{count:,} {text}" for text, count in counted.items() if count),
    )


def read_new(settings: DatasetSettings, schema: Schema, path: Path) -> tuple[list[str], np.ndarray]:
    """Every slice of one volume, or of all below a folder. An id is `file:slice`, counted from 0."""
    folder, files = (path, files_below(path, "*.h5", "INPUT")) if path.is_dir() else (path.parent, [path])
    volumes = _for_each(files, lambda file: _read_volume(file, schema.shape))
    ids = [
        f"{file.relative_to(folder).as_posix()}:{number}"
        for file, volume in zip(files, volumes, strict=True)
        for number in range(len(volume))
    ]
    return ids, np.concatenate(volumes)


def _reviewed(present: list[Path], annotations: Annotations, table: Path) -> list[Path]:
    files = [file for file in present if file.stem in annotations.reviewed]
    if not files:
        raise UserError(f"{table} covers none of the volumes, such as {present[0].name}. See dataset.table.")
    if (again := pd.Index([file.stem for file in files]).duplicated(keep=False)).any():
        copies = some(file for file, twice in zip(files, again, strict=True) if twice)
        raise UserError(f"dataset.path holds a scan more than once: {copies}. Keep one copy.")
    return files


def _for_each(files: Sequence[Path], read: Callable[[Path], T]) -> list[T]:
    """The results, which may differ in size, or one error that names every unreadable file."""
    results = []

    def attempt(index: int) -> np.ndarray:
        results.append(read(files[index]))
        return np.empty(0)

    decode_each([str(file) for file in files], attempt, lambda _: None)
    return results


def _survey(files: Sequence[Path]) -> pd.DataFrame:
    """One row for each file."""

    def describe(file: Path) -> dict[str, Any]:
        with _open(file) as scan:
            texts = {key: np.array(scan.attrs.get(key, "")).astype(str).item() for key in ATTRIBUTES}
            return {
                "patient": texts["patient_id"] or file.stem,
                "acquisition": texts["acquisition"] or None,
                "slices": len(scan[VOLUME]),
            }

    return pd.DataFrame(_for_each(files, describe), index=files)


@contextmanager
def _open(file: Path) -> Iterator[Any]:
    with plugins.optional("h5py", "medical").File(file, "r") as scan:
        if VOLUME not in scan:
            raise ValueError(f"it has no {VOLUME}; the published test volumes have none")
        if scan[VOLUME].ndim != 3 or not 0 < scan[VOLUME].size <= MAX_VOXELS:
            raise ValueError(
                f"{VOLUME} has shape {scan[VOLUME].shape}, not slices x height x width within the limit of "
                f"{MAX_VOXELS:,} voxels"
            )
        yield scan


def _read_volume(file: Path, shape: tuple[int, ...]) -> np.ndarray:
    with _open(file) as scan:
        volume = scan[VOLUME][()]
    if not np.isfinite(volume).all() or (white := np.percentile(volume, WHITE)) <= 0:
        raise ValueError("it is blank, or has values that are not numbers")
    pixels = np.rint(255 * np.clip(volume / white, 0, 1)).astype(np.uint8)
    return np.stack([fit(picture, shape) for picture in pixels])
