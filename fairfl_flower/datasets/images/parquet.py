"""Images in Parquet files, as Hugging Face stores them: a column of {bytes, path}, a file or more a split."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from fairfl_flower.datasets.images.files import SPLIT_NAMES, Listing
from fairfl_flower.datasets.images.labelled import LabelledImages
from fairfl_flower.datasets.images.sets import ImageSet
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.tables.columns import find_column, labels_of
from fairfl_flower.errors import UserError


def is_parquet(name: str) -> bool:
    return name.lower().endswith((".parquet", ".pq"))


def has_images(file: Path) -> bool:
    with _opened(file) as parquet:
        return any(_holds_images(field.type) for field in parquet.schema_arrow)


def parquet_files(listing: Listing) -> list[Path]:
    return listing.paths([parts for parts in listing.others if is_parquet(parts[-1])])


def parquet_images(files: list[Path], column: str | None = None) -> ImageSet:
    names: list[str] = []
    columns = []
    for file in files:
        with _opened(file) as parquet:
            columns.append(_image_column(parquet.schema_arrow, column, file))
            names += (f"{file}, {columns[-1]} in row {row + 1}" for row in range(parquet.metadata.num_rows))
    cells: Iterator[bytes | None] = iter(())

    def fetch(index: int) -> bytes:
        """Images are asked for in order, so the files are streamed and never held whole."""
        nonlocal cells
        if index == 0:
            cells = _cells(files, columns)
        if not (content := next(cells)):
            raise ValueError("it holds no image data")
        return content

    return ImageSet(names, fetch, files)


def labelled_parquet(
    files: list[Path], root: Path, column: str | None = None, label: str | None = None
) -> LabelledImages:
    """A file's split is in its name (test-00000-of-00001.parquet), or is a folder between it and `root`."""
    images = parquet_images(files, column)
    frames, values, named, splits = [], [], [], []
    for file in files:
        with _opened(file) as parquet:
            schema = parquet.schema_arrow
            plain = [field.name for field in schema if not pa.types.is_nested(field.type)]
            plain = [name for name in plain if not _holds_images(schema.field(name).type)]
            frame = parquet.read(plain).to_pandas(ignore_metadata=True)
        frame.index += 1
        default = "labels" if "labels" in frame and "label" not in frame else "label"
        key = find_column(frame, label or default, f"{file}: dataset.label")
        class_names = _class_names(schema)
        numbers = frame[key]
        for name in class_names.keys() & set(frame):
            frame[name] = frame[name].map(dict(enumerate(class_names[name])))
        # Hugging Face marks withheld labels with -1.
        if (missing := frame[key].isna() | (numbers == -1).all()).any():
            raise UserError(
                f"{file}: '{key}' has no label in row {some(frame.index[missing])}. "
                "Label those rows, or move the file away."
            )
        frames.append(frame.drop(columns=key))
        values.append(frame[key])
        named += class_names.get(key, [])
        splits += [_split_of(file, root)] * len(frame)
    if not splits:
        raise UserError(f"dataset.path: there are no rows in {some(files)}.")
    labels, classes = labels_of(pd.concat(values), root)
    if named:  # The files' own order of classes.
        ordered = tuple(dict.fromkeys([*named, *classes]))
        labels, classes = np.array([ordered.index(name) for name in classes], int)[labels], ordered
    return LabelledImages(images, labels, classes, np.array(splits), pd.concat(frames))


def stored_names(files: list[Path], root: Path, column: str | None = None) -> list[str]:
    """Each image's original file name or, unless every row has one of its own, 'FILE:ROW'."""
    paths: list[str] = []
    rows: list[str] = []
    for file in files:
        with _opened(file) as parquet:
            name = _image_column(parquet.schema_arrow, column, file)
            kind = parquet.schema_arrow.field(name).type
            if pa.types.is_struct(kind) and kind.get_field_index("path") >= 0:
                paths += parquet.read([f"{name}.path"]).flatten().column(0).to_pylist()
            place = file.relative_to(root).as_posix()
            rows += (f"{place}:{row + 1}" for row in range(parquet.metadata.num_rows))
    return paths if all(paths) and len(set(paths)) == len(rows) else rows


@contextmanager
def _opened(file: Path) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20) as parquet:
            yield parquet
    except (pa.ArrowException, OSError) as error:
        raise UserError(f"{file} is damaged, or is not a Parquet file ({error}).") from error


def _holds_images(kind: pa.DataType) -> bool:
    if pa.types.is_struct(kind):
        return kind.get_field_index("bytes") >= 0
    return pa.types.is_binary(kind) or pa.types.is_large_binary(kind)


def _image_column(schema: pa.Schema, wanted: str | None, file: Path) -> str:
    names = [field.name for field in schema if _holds_images(field.type)]
    if not names:
        raise UserError(f"{file} has no column of images. If it lists image files, name it in dataset.table.")
    if wanted:
        return find_column(pd.DataFrame(columns=names), wanted, f"{file}: dataset.file")
    if len(names) > 1:
        raise UserError(f"{file} has several columns of images ({some(names)}). Name one in dataset.file.")
    return names[0]


def _cells(files: list[Path], columns: list[str]) -> Iterator[bytes | None]:
    for file, column in zip(files, columns, strict=True):
        with _opened(file) as parquet:
            for batch in parquet.iter_batches(32, columns=[column], use_threads=False):
                for cell in batch.column(0).to_pylist():
                    yield cell["bytes"] if isinstance(cell, dict) else cell


def _class_names(schema: pa.Schema) -> dict[str, list[str]]:
    """Column -> the names that its numbers stand for."""
    try:
        features = json.loads(schema.metadata[b"huggingface"])["info"]["features"]
        return {
            column: [str(name).strip() for name in feature["names"]]
            for column, feature in features.items()
            if "names" in feature and pa.types.is_integer(schema.field(column).type)
        }
    except (TypeError, KeyError, ValueError):
        return {}


def _split_of(file: Path, root: Path) -> str:
    words = re.split("[^a-z]+", fold(str(file.relative_to(root))))
    return next((SPLIT_NAMES[word] for word in reversed(words) if word in SPLIT_NAMES), "train")
