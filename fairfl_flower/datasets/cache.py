"""Images and records, decoded once into a file that every process then maps into memory."""

import hashlib
import json
import mmap
import os
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from filelock import FileLock

from fairfl_flower.errors import UserError

# Raise it when a decoder's output changes.
CACHE_VERSION = 2
# Entries hold patients' data, so they do not stay for ever.
KEPT_DAYS = 30
# A mapped file up to this size may stay in a process's memory.
RESIDENT_BYTES = 256 << 20
# Few, because Linux may map 2 MiB around each.
ROWS_A_READ = 32
PIECE_BYTES = 16 << 20

Decode = Callable[[int], np.ndarray]


def cache_root() -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fairfl-flower"


def decode_once(
    names: Sequence[str], decode: Decode, *, files: Iterable[Path], settings: Mapping[str, Any]
) -> np.ndarray:
    """`decode(0)`, `decode(1)`, ... stacked, as a read-only memory map.

    There is one item for each of `names`, which is what an error calls it; all have one shape and dtype.
    They are decoded again when the names, the `settings` (plain JSON) or any of the `files` change.
    Whatever `decode` raises marks that item as unreadable, but a UserError stops at once.
    """
    if not names:
        raise UserError("There is nothing to read. Check dataset.path.")
    folder = cache_root() / "decoded"
    entry = folder / f"v{CACHE_VERSION}-{_key(names, files, settings)}.npy"
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder.chmod(0o700)
        with FileLock(entry.with_suffix(".lock")):
            # Absent or cut short: build it.
            with suppress(FileNotFoundError, ValueError, EOFError):
                os.utime(entry)
                return np.load(entry, mmap_mode="r")
            _remove_unused(folder)
            _build(entry, names, decode)
            return np.load(entry, mmap_mode="r")
    except OSError as error:
        raise UserError(
            f"Cannot write the cache in {folder}: {error.strerror}. "
            "Set XDG_CACHE_HOME to a folder that is yours and has room."
        ) from error


def rows_of(inputs: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """`inputs[rows]`. A large map then gives back the pages read, which would add up to all of it."""
    pages: Any = inputs.base if isinstance(inputs, np.memmap) and inputs.mode == "r" else None
    if inputs.nbytes <= RESIDENT_BYTES or not hasattr(pages, "madvise"):
        return inputs[rows]
    chosen = np.empty((len(rows), *inputs.shape[1:]), inputs.dtype)
    for start in range(0, len(rows), ROWS_A_READ):
        chosen[start : start + ROWS_A_READ] = inputs[rows[start : start + ROWS_A_READ]]
        pages.madvise(mmap.MADV_DONTNEED)
    return chosen


def in_pieces(inputs: np.ndarray) -> Iterator[np.ndarray]:
    """All the rows in order, a few megabytes at a time."""
    for rows in np.array_split(np.arange(len(inputs)), inputs.nbytes // PIECE_BYTES + 1):
        yield np.ascontiguousarray(rows_of(inputs, rows))


def decode_each(names: Sequence[str], decode: Decode, keep: Callable[[np.ndarray], object]) -> None:
    """Hands each item to `keep` in turn, or names all that cannot be read in one error."""
    problems = []
    first = None
    for index, name in enumerate(names):
        try:
            item = np.asarray(decode(index))
        except UserError:
            raise
        except Exception as error:  # Decoders raise errors of every type on damaged files.
            reason = getattr(error, "strerror", None) or str(error) or type(error).__name__
            problems.append(f"  {name}: {' '.join(reason.split())}")
            continue
        first = item if first is None else first
        if (item.shape, item.dtype) != (first.shape, first.dtype):
            problems.append(f"  {name}: {item.dtype} {item.shape}, but others {first.dtype} {first.shape}")
        elif not problems:
            keep(item)
    if problems:
        heading = f"{len(problems):,} of {len(names):,} inputs cannot be read. Repair or remove them:"
        raise UserError("\n".join([heading, *problems]))


def _key(names: Sequence[str], files: Iterable[Path], settings: Mapping[str, Any]) -> str:
    digest = hashlib.sha256(json.dumps([settings, list(names)], sort_keys=True).encode())
    for file in files:
        try:
            status = file.stat()
            stamp = [status.st_size, status.st_mtime_ns, status.st_ctime_ns]
        except OSError:
            stamp = []  # Its decoder names it, together with the other faults.
        digest.update(json.dumps([str(file.absolute()), stamp]).encode())
    return digest.hexdigest()[:32]


def _build(entry: Path, names: Sequence[str], decode: Decode) -> None:
    partial = entry.with_suffix(".partial")
    try:
        partial.touch(mode=0o600)
        # Written in order, not through a map, so that building needs the memory of one item.
        with partial.open("wb") as file:
            decode_each(names, decode, lambda item: _append(file, item, len(names)))
            file.flush()
            os.fsync(file.fileno())
        partial.replace(entry)
    finally:
        partial.unlink(missing_ok=True)


def _append(file: BinaryIO, item: np.ndarray, count: int) -> None:
    if not file.tell():
        descr = np.lib.format.dtype_to_descr(item.dtype)
        header = {"descr": descr, "fortran_order": False, "shape": (count, *item.shape)}
        np.lib.format.write_array_header_1_0(file, header)
    file.write(item.tobytes())


def _remove_unused(folder: Path) -> None:
    oldest = time.time() - KEPT_DAYS * 24 * 3600
    for file in (*folder.glob("v*.npy"), *folder.glob("v*.partial")):
        with suppress(OSError):
            if file.stat().st_mtime < oldest:
                file.unlink()
