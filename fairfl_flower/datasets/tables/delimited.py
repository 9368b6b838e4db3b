"""A text file's rows of cells."""

import bz2
import codecs
import csv
import gzip
import io
import lzma
import zlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any

from fairfl_flower.errors import UserError

MAX_BYTES = 256 << 20
# The header must be among this many rows.
HEAD = 50
SEPARATORS = ",;\t|"
COMPRESSED: dict[str, Callable[..., Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}

# Row number in the file -> its cells.
Rows = dict[int, list[str]]
# The same, one at a time: as Python strings, a whole file would take fifteen times its size.
RowStream = Iterator[tuple[int, list[str]]]


class NeedsKey(UserError):
    """A file cannot be read until the user gives this key of `dataset`."""

    def __init__(self, message: str, key: str = "", choices: Sequence[str] = ()) -> None:
        super().__init__(message)
        self.key, self.choices = key, choices


@contextmanager
def delimited_rows(
    path: Path, encoding: str | None = None, separator: str | None = None
) -> Iterator[tuple[RowStream, str]]:
    """The rows that are not empty, and the separator between their cells."""
    codec = "utf-8-sig" if codecs.lookup(encoding or "utf-8").name == "utf-8" else encoding
    try:
        with io.TextIOWrapper(io.BytesIO(_content(path)), codec, newline="") as file:
            head = list(islice((text for text in file if text.strip()), HEAD))
            if any("\0" in text for text in head):
                raise UnicodeError
            separator = separator or max(SEPARATORS, key=lambda each: _regularity(head, each))
            file.seek(0)
            yield _filled_rows(file, separator, path), separator
    except UnicodeError:
        raise NeedsKey(
            f"{path} is not {encoding or 'UTF-8'} text. Name its encoding, as in encoding: cp1252 (western "
            "Windows) or encoding: utf-16, or save it as 'CSV UTF-8'.",
            "encoding",
        ) from None


def _filled_rows(file: io.TextIOWrapper, separator: str, path: Path) -> RowStream:
    reader = csv.reader(file, delimiter=separator, skipinitialspace=True, strict=True)
    line = 1
    try:
        for row in reader:
            if any(map(str.strip, row)):
                yield line, row
            line = reader.line_num + 1
    except csv.Error as error:
        raise UserError(f"{path}, row {line}: {error}. Check its quotation marks.") from error


def require_small(path: Path, size: int) -> None:
    if size > MAX_BYTES:
        raise UserError(f"{path} is over the limit of {MAX_BYTES >> 20} MiB. Save it as Parquet.")


def _content(path: Path) -> bytes:
    require_small(path, path.stat().st_size)
    try:
        with COMPRESSED.get(path.suffix.lower(), open)(path, "rb") as file:
            content = file.read(MAX_BYTES + 1)
    except (EOFError, zlib.error, lzma.LZMAError) as error:
        raise UserError(f"{path} is damaged or cut short ({error}). Copy it again.") from error
    require_small(path, len(content))
    return content


def _regularity(lines: list[str], separator: str) -> tuple[int, int]:
    """How many of the lines a separator cuts into the same number of cells, and that number."""
    widths: Counter[int] = Counter()
    # A cell that never ends is named, with its row, when the rows are read.
    with suppress(csv.Error):
        widths.update(len(row) for row in csv.reader(lines, delimiter=separator, skipinitialspace=True))
    return max(((count, width) for width, count in widths.items() if width > 1), default=(0, 0))
