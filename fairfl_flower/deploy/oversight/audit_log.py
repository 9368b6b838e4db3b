"""A site's append-only record. A line holds the hash of the one before, and a second file the last."""

import hashlib
import json
import os
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from typing import Any, NamedTuple

from filelock import FileLock

from fairfl_flower.storage import write_atomically, writing
from fairfl_flower.trees import Tree

LOG_FILE, HEAD_FILE = "audit-v1.jsonl", "audit-v1.head"
# A text is cut to this length, so that a server cannot make a line of any size.
LONGEST_TEXT, LONGEST_LINE = 500, 1 << 16


class Link(NamedTuple):
    number: int = 0
    hash: str = ""


class Checked(NamedTuple):
    entries: list[Tree]
    # Empty if the log is as it was written.
    faults: list[str]


@dataclass(frozen=True)
class AuditLog:
    state: Path

    @property
    def file(self) -> Path:
        return self.state / LOG_FILE

    def append(self, event: str, **fields: Any) -> None:
        """On the disk when it returns. It goes on from the stored head, so a break stays visible."""
        with writing(self.file), self._lock(), self.file.open("a+b") as file:
            file.seek(max(file.tell() - LONGEST_LINE, 0))
            tail, last = file.read(), self._head()
            # The line of a writer that was killed before it had moved the head.
            newest = next(filter(None, map(_entry, reversed(tail.splitlines()))), None)
            if newest and _follows(newest, last):
                last = self._move_head(newest)
            entry = {
                "number": last.number + 1,
                "time": f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}",
                "event": event,
            }
            for name, value in fields.items():
                entry[name] = value[:LONGEST_TEXT] if isinstance(value, str) else value
            entry["previous"] = last.hash
            entry["hash"] = _hash(entry)
            cut_short = tail and not tail.endswith(b"\n")
            file.write((b"\n" if cut_short else b"") + _line(entry) + b"\n")
            file.flush()
            os.fsync(file.fileno())
            self._move_head(entry)

    def check(self) -> Checked:
        with writing(self.file), self._lock():
            head, lines = self._head(), self.file.read_bytes().splitlines() if self.file.exists() else []
        # What is no entry was cut short by a crash, or else the chain is broken there.
        entries = {place: entry for place, line in enumerate(lines, 1) if (entry := _entry(line))}
        return Checked(list(entries.values()), list(_faults(entries, head)))

    def _head(self) -> Link:
        with suppress(FileNotFoundError, ValueError, TypeError):
            number, digest = json.loads((self.state / HEAD_FILE).read_bytes())
            return Link(int(number), str(digest))
        return Link()

    def _move_head(self, entry: Tree) -> Link:
        write_atomically(self.state / HEAD_FILE, json.dumps(_link(entry)), private=True)
        return _link(entry)

    def _lock(self) -> FileLock:
        self.state.mkdir(parents=True, exist_ok=True)
        return FileLock(self.file.with_suffix(".lock"))


def _faults(entries: dict[int, Tree], head: Link) -> Iterator[str]:
    last = Link()
    for place, entry in entries.items():
        if entry["hash"] != _hash(entry):
            yield f"Line {place:,} was edited."
        elif not _follows(entry, last):
            yield f"Line {place:,} does not follow the one before: lines were removed, moved or rewritten."
        last = _link(entry)
    if head == Link() and len(entries) > 1:
        yield f"{HEAD_FILE} is missing or damaged, so lines may have been removed from the end."
    elif head != Link() and head not in map(_link, entries.values()):
        yield f"Entry {head.number:,}, the last that was written, was removed or rewritten."


def _entry(line: bytes) -> Tree | None:
    with suppress(ValueError, RecursionError):
        entry = json.loads(line)
        if isinstance(entry, dict) and isinstance(entry.get("number"), int) and "hash" in entry:
            # Even a repeated key, which JSON passes over, is an edit.
            return entry if _line(entry) == line else entry | {"edited": True}
    return None


def _follows(entry: Tree, last: Link) -> bool:
    return (entry["number"], entry.get("previous")) == (last.number + 1, last.hash)


def _link(entry: Tree) -> Link:
    return Link(entry["number"], entry["hash"])


def _hash(entry: Tree) -> str:
    return hashlib.sha256(_line({name: value for name, value in entry.items() if name != "hash"})).hexdigest()


def _line(entry: Tree) -> bytes:
    return json.dumps(entry).encode()
