"""A frozen backbone's outputs on disk, by the content of its input, for every run on this machine."""

import logging
import sqlite3
import time
from collections.abc import Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from functools import cache
from pathlib import Path

from fairfl_flower.datasets.cache import KEPT_DAYS, cache_root

# Raise it when an entry's key or layout changes.
STORE_VERSION = 1
# Of all backbones together. Past it, features are computed each time.
MOST_BYTES = 10 << 30
# Until then, a backbone's file does not give way to another's.
IN_USE_SECONDS = 3600


class FeatureStore:
    def __init__(self, connection: sqlite3.Connection, file: Path) -> None:
        self._connection, self._file = connection, file

    def get(self, key: bytes) -> bytes | None:
        try:
            row = self._connection.execute("select value from features where key = ?", (key,)).fetchone()
        except sqlite3.Error as error:
            give_up(self._file, error)
            return None
        return row and row[0]

    def lacks(self, key: bytes) -> bool:
        return not self._connection.execute("select 1 from features where key = ?", (key,)).fetchone()

    def add(self, entries: Mapping[bytes, bytes]) -> None:
        with self._connection:
            self._connection.executemany("insert or ignore into features values (?, ?)", entries.items())

    def make_room(self, size: int) -> bool:
        """Removes other backbones' files, the longest unused first. False if that is not enough."""
        files = sorted(
            (each.stat().st_mtime, each.stat().st_size, each) for each in self._file.parent.glob("*.db")
        )
        total = size + sum(taken for _, taken, _ in files)
        for used, taken, file in files:
            if time.time() - used > (IN_USE_SECONDS if total > MOST_BYTES else KEPT_DAYS * 24 * 3600):
                file.unlink(missing_ok=True)
                total -= taken
        return total <= MOST_BYTES


@contextmanager
def feature_store(backbone: str) -> Iterator[FeatureStore]:
    """A connection does not survive a fork, so there is one for each pass."""
    file = file_of(backbone)
    # Features can tell of a patient.
    file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    file.touch(0o600)
    with closing(sqlite3.connect(file, timeout=600)) as connection:
        connection.execute("pragma page_size = 16384")
        connection.execute("create table if not exists features (key blob primary key, value blob)")
        yield FeatureStore(connection, file)


def file_of(backbone: str) -> Path:
    return cache_root() / "features" / f"v{STORE_VERSION}-{backbone}.db"


def give_up(file: Path, error: Exception) -> None:
    """The store only saves time, so its faults stop no run. A damaged one is begun again by the next."""
    _warn_once(f"Warning: frozen features are computed again, since {file} cannot be used ({error}).")
    if type(error) is sqlite3.DatabaseError:
        with suppress(OSError):
            file.unlink()


@cache
def _warn_once(text: str) -> None:
    logging.getLogger(__name__).warning(text)
