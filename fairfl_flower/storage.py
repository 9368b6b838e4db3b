"""Files that are either whole or absent, and state files that say what they are."""

import errno
import json
import os
import zlib
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

import numpy as np
import safetensors
import safetensors.numpy
from pydantic import BaseModel

from fairfl_flower.errors import UserError
from fairfl_flower.trees import Tree, flatten, unflatten

# Of a run folder, as its summary.json states it, and of each state file.
RUN_VERSION = 1
STATE_VERSION = 1
# The kinds of state file that have changed since, and how often.
_CHANGES = {"checkpoint": 1}
# Matches the files that `replacing` leaves if its process is killed.
PARTIAL_FILES = ".*.*.partial"
# An empty state file fits in this.
SMALLEST_STATE_BYTES = 256

Model = TypeVar("Model", bound=BaseModel)


class WriteFailed(OSError, UserError):
    def __str__(self) -> str:
        return f"Cannot write {self.filename}: {self.strerror}."


class Damaged(UserError):
    """A state file that is not as it was written."""


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise WriteFailed(error.errno, error.strerror, str(path)) from error


def storage_fault(error: BaseException | None) -> Exception | None:
    """The failed write or damaged file that led to `error`, if one did."""
    while error is not None:
        disk_is_full = isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)
        if isinstance(error, Exception) and (disk_is_full or isinstance(error, WriteFailed | Damaged)):
            return error
        error = error.__context__
    return None


@contextmanager
def replacing(path: Path, *, private: bool = False) -> Iterator[BinaryIO]:
    """A file that takes the path's place once it is whole. A crash or a full disk leaves the old one.

    A `private` file is its owner's alone from the first byte, and its name too outlasts a power cut.
    """
    # Cut, so that it fits wherever the name itself does.
    partial = path.with_name(f".{path.name[:56]}.{os.getpid()}.partial")
    try:
        with writing(path):
            if not path.parent.is_dir():
                path.parent.mkdir(parents=True, exist_ok=True)
            mode = 0o600 if private else 0o666
            with open(partial, "wb", opener=lambda name, flags: os.open(name, flags, mode)) as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
            if private:
                _sync_folder(path.parent)
    except BaseException:
        with suppress(OSError):
            partial.unlink()
        raise


def write_atomically(path: Path, content: bytes | str, *, private: bool = False) -> None:
    with replacing(path, private=private) as file:
        file.write(content.encode() if isinstance(content, str) else content)


def save_state(path: Path, kind: str, tree: Mapping[str, Any]) -> None:
    outline, arrays = flatten(tree)
    header = {
        "kind": kind,
        "format_version": str(_version_of(kind)),
        "outline": outline,
        "crc32": _checksum(outline, arrays),
    }
    write_atomically(path, safetensors.numpy.save({str(i): array for i, array in enumerate(arrays)}, header))


def load_state(path: Path, kind: str | None) -> Tree:
    damaged = f"{path} is damaged, or is not a {kind} file" if kind else f"{path} is damaged"
    try:
        with safetensors.safe_open(path, "numpy") as file:
            header = file.metadata() or {}
            require_version(path, int(header["format_version"]), _version_of(header.get("kind", "")))
            arrays = [file.get_tensor(str(i)) for i in range(len(file.keys()))]
        whole = kind in (None, header["kind"]) and header["crc32"] == _checksum(header["outline"], arrays)
    except (safetensors.SafetensorError, KeyError, TypeError, ValueError) as error:
        raise Damaged(f"{damaged} ({error}). Restore it from a copy.") from error
    if not whole:
        raise Damaged(f"{damaged}. Restore it from a copy.")
    return unflatten(header["outline"], arrays)


def is_empty_state(path: Path) -> bool:
    """Far quicker than loading it."""
    with path.open("rb", buffering=0) as file:
        start = file.read(SMALLEST_STATE_BYTES)
    return b'"outline":"{}"' in start and len(start) == 8 + int.from_bytes(start[:8], "little")


def read_json(path: Path, model: type[Model], newest: int) -> Model | None:
    """A file with a `format_version`, which older folders lack."""
    if not path.exists():
        return None
    try:
        content = json.loads(path.read_bytes())
        require_version(path, content["format_version"], newest)
        return model.model_validate(content)
    except (KeyError, TypeError, ValueError) as error:
        raise Damaged(f"{path} is damaged. Restore it from a copy.") from error


def require_version(path: Path, found: int, newest: int) -> None:
    if found > newest:
        raise UserError(
            f"{path} has format version {found}, and this release reads up to {newest}. "
            "Upgrade fairfl-flower."
        )


def _version_of(kind: str) -> int:
    return STATE_VERSION + _CHANGES.get(kind, 0)


def _sync_folder(folder: Path) -> None:
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def _checksum(outline: str, arrays: Sequence[np.ndarray]) -> str:
    crc = zlib.crc32(outline.encode())
    for array in arrays:
        crc = zlib.crc32(array.reshape(-1).view(np.uint8).data, crc)
    return str(crc)
