"""The CSV files that we write. Users' text stays text when a spreadsheet opens them."""

import codecs
import csv
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from fairfl_flower.storage import replacing

# What a spreadsheet would evaluate, a plain negative number excepted, and our own escape mark.
_NEEDS_ESCAPE = re.compile(r"(?!-\d+(\.\d+)?\Z)\s*[=+\-@]|['\t\r]")


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    """An undefined or absent value is an empty cell."""
    with replacing(path) as file:
        writer = csv.writer(codecs.getwriter("utf-8")(file))
        writer.writerow(map(_escape, columns))
        writer.writerows([_escape(row.get(column)) for column in columns] for row in rows)


def iter_csv(path: Path) -> Iterator[dict[str, str]]:
    """The rows of a file from `write_csv`, as text."""
    with path.open(newline="", encoding="utf-8-sig") as file:
        for row in csv.DictReader(file, restval=""):
            yield {column.removeprefix("'"): cell.removeprefix("'") for column, cell in row.items()}


def read_csv(path: Path) -> list[dict[str, str]]:
    return list(iter_csv(path))


def _escape(value: Any) -> Any:
    return f"'{value}" if isinstance(value, str) and _NEEDS_ESCAPE.match(value) else value
