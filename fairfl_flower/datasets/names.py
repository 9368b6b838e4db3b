"""Names as people type them: letter case and padding make no difference."""

import re
import unicodedata
from collections.abc import Collection, Iterable, Sequence
from functools import lru_cache

NUMBER = r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?|[+-]?[iI]nf(inity)?"
# Full-width forms, as East Asian keyboards type them -> ASCII.
_NARROW = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


def fold(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


@lru_cache(maxsize=1 << 15)
def column_key(name: str) -> str:
    """Alike for patient_id, Patient Id and PatientID."""
    return re.sub(r"(?<=[^\W\d])[ ._-]+(?=\w)|(?<=\w)[ ._-]+(?=[^\W\d])", "", fold(name))


def columns_named(names: Iterable[str | None], columns: Collection[str]) -> list[str]:
    """The columns that the names mean, in the names' order. A name that means none, or two, is left out."""
    index = _index(tuple(columns))
    found = (index.get((True, fold(name)), index.get((False, column_key(name)))) for name in names if name)
    return [column for column in found if column is not None]


@lru_cache(maxsize=8)
def _index(columns: tuple[str, ...]) -> dict[tuple[bool, str], str | None]:
    """By (whether the spelling is exact, key)."""
    index: dict[tuple[bool, str], str | None] = {}
    for column in columns:
        index.setdefault((True, fold(str(column))), column)
        loose = (False, column_key(str(column)))
        index[loose] = None if loose in index else column
    return index


def distinct(names: Iterable[str]) -> tuple[str, ...]:
    """The first spelling of each name, in the order given."""
    first: dict[str, str] = {}
    for name in names:
        first.setdefault(fold(name), name)
    return tuple(first.values())


def in_order(names: Iterable[str]) -> tuple[str, ...]:
    """The distinct names, alphabetically, with 2 before 10."""

    def key(name: str) -> list[tuple[int, str]]:
        parts = re.split(r"([0-9]+)", fold(name))
        return [(len(part) * (place % 2), part) for place, part in enumerate(parts)]

    return tuple(sorted(distinct(names), key=key))


def united(lists: Sequence[tuple[str, ...]]) -> tuple[str, ...]:
    """The names in any of the lists: in their own order if all are alike, and otherwise sorted."""
    if len({tuple(map(fold, names)) for names in lists}) == 1:
        return lists[0]
    return in_order(name for names in lists for name in names)


def places(names: Iterable[str], among: Sequence[str]) -> list[int]:
    """Each name's index in `among`, or -1."""
    index = {fold(name): place for place, name in enumerate(among)}
    return [index.get(fold(name), -1) for name in names]


def look_alikes(names: Iterable[str]) -> list[tuple[str, str]]:
    """Pairs that differ only in closing punctuation, the letters' width, or a space, _ or - between words."""
    first: dict[str, str] = {}
    pairs = []
    for name in names:
        narrow = fold(name).translate(_NARROW)
        key = re.sub(r"(?<=\w)[ _-]+(?=\w)", " ", narrow).rstrip(".,;: ")
        if first.setdefault(key, name) != name:
            pairs.append((first[key], name))
    return pairs


def some(items: Iterable[object], most: int = 5) -> str:
    """The first few, for a message."""
    texts = [str(item) for item in items]
    return ", ".join(texts[:most]) + (f" and {len(texts) - most:,} more" if len(texts) > most else "")
