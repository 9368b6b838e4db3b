"""A deployed site's data as it was last read. Each request has a fresh process, so it is kept on disk."""

import hashlib
import json
import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import fields
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from filelock import FileLock
from pandas.api.types import is_object_dtype

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.datasets.cache import cache_root, in_pieces
from fairfl_flower.datasets.source import Source
from fairfl_flower.deploy.compatibility import release
from fairfl_flower.storage import Damaged, load_state, save_state, writing

KIND, INDEX = "data snapshot", "index.safetensors"
# They choose among the rows that were read.
SPLITTING_ONLY = {"test_share", "validation_share", "rare_classes", "folds", "fold"}


class Snapshot(NamedTuple):
    source: Source
    # Of every input, label and detail. Whoever has it can test guesses at a record, so it is never sent.
    digest: str


def snapshot_of(settings: DatasetSettings, site_state: Path, *, afresh: bool) -> Snapshot:
    """Reads the files only if one, or a setting, has changed. A loader may read anything, so always runs."""
    if ":" in settings.name or settings.path is None:
        return _read(settings)
    folder = cache_root() / "sites" / _sha256(str(site_state), str(settings.path))[:32]
    # Before reading, so that a file which changes meanwhile is read again.
    key = _sha256(release(), settings.model_dump_json(exclude=SPLITTING_ONLY), *_stamps(settings, site_state))
    with writing(folder):
        folder.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with FileLock(folder.with_suffix(".lock")):
        with suppress(OSError, ValueError, Damaged):
            if not afresh and (index := load_state(folder / INDEX, KIND))["key"] == key:
                return _load(folder, index)
        snapshot = _read(settings)
        with writing(folder):
            _save(folder, key, snapshot)
        return snapshot


def _stamps(settings: DatasetSettings, site_state: Path) -> Iterator[str]:
    """The time of a file's last change of status is the one that `cp -p` and `touch` cannot set back."""
    path = Path(settings.path or "")
    files = [path / settings.table] if settings.table else []
    seen: set[str] = set()
    # The data may lie in the bundle, around what the site itself writes.
    own = {os.path.realpath(each) for each in (site_state, cache_root())}
    for folder, folders, names in os.walk(path, followlinks=True):
        if (real := os.path.realpath(folder)) in seen | own:
            folders.clear()
        else:
            seen.add(real)
            files += (Path(folder, name) for name in names)
    for file in sorted(files) if seen else [path]:
        with suppress(OSError):
            status = file.stat()
            yield f"{file} {status.st_size} {status.st_mtime_ns} {status.st_ctime_ns}"


def _read(settings: DatasetSettings) -> Snapshot:
    source = read_source(settings)
    digest = hashlib.sha256(json.dumps(source.classes).encode())
    for part in (
        source.inputs,
        source.labels,
        source.test,
        source.validation,
        source.details,
        source.targets,
    ):
        if isinstance(part, pd.DataFrame):
            digest.update(json.dumps(list(map(str, part.columns))).encode())
            digest.update(pd.util.hash_pandas_object(part, index=False).to_numpy().data if part.size else b"")
        elif part is not None:
            for piece in in_pieces(part):
                digest.update(piece.tobytes())
    return Snapshot(source, digest.hexdigest())


def _save(folder: Path, key: str, snapshot: Snapshot) -> None:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    plain, objects = {}, {}
    for name in (field.name for field in fields(Source)):
        value = getattr(snapshot.source, name)
        if isinstance(value, pd.DataFrame):
            value.to_parquet(folder / f"{name}.parquet", index=True)
            # Parquet would bring them back as strings.
            objects[name] = [column for column, kind in value.dtypes.items() if is_object_dtype(kind)]
        elif decoded := _decoded_file(value):
            (folder / f"{name}.npy").symlink_to(decoded)
        elif isinstance(value, np.ndarray):
            np.save(folder / f"{name}.npy", value, allow_pickle=False)
        else:
            plain[name] = value
    # Last, so that only a whole snapshot has one.
    save_state(
        folder / INDEX, KIND, {"key": key, "digest": snapshot.digest, "plain": plain, "objects": objects}
    )


def _decoded_file(value: Any) -> Path | None:
    """The cache's file, if the array is all of it. A second copy of the images would only fill the disk."""
    if isinstance(value, np.memmap) and value.filename and value.flags.c_contiguous:
        file = Path(value.filename)
        if file.suffix == ".npy" and np.load(file, mmap_mode="r").shape == value.shape:
            return file
    return None


def _load(folder: Path, index: dict[str, Any]) -> Snapshot:
    values: dict[str, Any]
    values = {name: tuple(each) if isinstance(each, list) else each for name, each in index["plain"].items()}
    for name in {field.name for field in fields(Source)} - values.keys():
        if (objects := index["objects"].get(name)) is not None:
            values[name] = pd.read_parquet(folder / f"{name}.parquet").astype(dict.fromkeys(objects, object))
        else:
            values[name] = np.load(
                folder / f"{name}.npy", mmap_mode="r" if name in ("inputs", "targets") else None
            )
    return Snapshot(Source(**values), index["digest"])


def _sha256(*texts: str) -> str:
    return hashlib.sha256(json.dumps(texts).encode()).hexdigest()
