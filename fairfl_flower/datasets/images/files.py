"""Finding the image files under a folder, and those that a table names."""

import os
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from fairfl_flower.datasets.images import dicom
from fairfl_flower.datasets.images.decoding import SUFFIXES
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.tables.columns import find_column
from fairfl_flower.errors import UserError

SPLIT_NAMES = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), "validation"),
    **dict.fromkeys(("test", "testing"), "test"),
}
_SYSTEM_FILES = {
    "__macosx", "thumbs.db", "ehthumbs.db", "desktop.ini", "$recycle.bin", "system volume information",
    "@eadir", "lost+found", "dicomdir",
}  # fmt: skip

# Without `dataset.file`, the one column that has one of these names.
FILE_COLUMNS = ("file", "filename", "file_name", "file name", "path", "image")

# A file's place under a folder: ("train", "cat", "1.png").
Parts = tuple[str, ...]


@dataclass(frozen=True)
class Listing:
    """A folder's files at any depth, in order, without hidden and system files."""

    root: Path
    images: list[Parts]
    others: list[Parts]

    def paths(self, files: list[Parts]) -> list[Path]:
        return [self.root.joinpath(*parts) for parts in files]

    def named(self, name: str) -> Path | None:
        """The topmost file of this name that is not an image."""
        found = [parts for parts in self.others if fold(parts[-1]) == fold(name)]
        return self.root.joinpath(*min(found, key=len)) if found else None


def list_folder(root: Path) -> Listing:
    listing = Listing(root, [], [])
    try:
        for parts in _walk(root, (), frozenset()):
            is_image = parts[-1].lower().endswith(tuple(SUFFIXES)) or _is_dicom(root.joinpath(*parts))
            (listing.images if is_image else listing.others).append(parts)
    except OSError as error:
        raise UserError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return listing


def locate(names: pd.Series, listing: Listing, table: Path) -> list[Parts]:
    """The image that each row names, by its path, the end of its path, or either without the extension."""
    by_name = defaultdict(list)
    for parts in listing.images:
        name = fold(parts[-1])
        for key in {name, name.rpartition(".")[0] or name}:
            by_name[key].append(parts)
    padded = {key.lstrip("0") or "0": key for key in by_name if key.isdigit()}
    exact = set(listing.images)
    rows: dict[Parts, object] = {}
    problems = []
    for row, name in names.fillna("").items():
        given = tuple(part for part in name.replace("\\", "/").split("/") if part not in ("", ".", ".."))
        if not given:
            problems.append(f"  row {row} names no file")
            continue
        found = [given] if given in exact else _best_matches(given, by_name[fold(given[-1])])
        if not found:
            hint = f" (there is {padded[name]}: a spreadsheet drops leading zeros)" if name in padded else ""
            problems.append(f"  row {row}: there is no image {name}{hint}")
        elif len(found) > 1:
            problems.append(f"  row {row}: {name} could be {' or '.join(map('/'.join, found[:2]))}")
        elif rows.setdefault(found[0], row) != row:
            problems.append(f"  row {row}: {name} is also in row {rows[found[0]]}")
    if problems:
        heading = (
            f"{table}: {len(problems):,} of {len(names):,} rows do not name one image of their own under "
            f"{listing.root}. Add the files, or correct or remove the rows:"
        )
        raise UserError("\n".join([heading, *problems]))
    return list(rows)


def unlisted_note(listing: Listing, used: list[Parts]) -> tuple[str, ...]:
    count = len(listing.images) - len(used)
    return (f"Images that the table does not list are left out: {count:,}.",) if count else ()


def _best_matches(given: Parts, candidates: list[Parts]) -> list[Parts]:
    """Those whose folders agree with the given ones as far as both go, and furthest."""
    folders = [fold(part) for part in reversed(given[:-1])]
    by_depth = defaultdict(list)
    for parts in candidates:
        if all(ours == fold(theirs) for ours, theirs in zip(folders, reversed(parts[:-1]), strict=False)):
            by_depth[min(len(parts), len(given))].append(parts)
    return by_depth[max(by_depth, default=0)]


def _walk(folder: Path, above: Parts, ancestors: frozenset[Path]) -> Iterator[Parts]:
    """Follows links, except back up the tree."""
    if (real := folder.resolve()) in ancestors:
        return
    for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
        if entry.name.startswith((".", "~$")) or fold(entry.name) in _SYSTEM_FILES:
            continue
        if entry.is_dir():
            yield from _walk(folder / entry.name, (*above, entry.name), ancestors | {real})
        elif entry.is_file() or not Path(entry).exists():  # A broken link is named when it is read.
            yield (*above, entry.name)


def _is_dicom(file: Path) -> bool:
    with file.open("rb") as stream:
        return dicom.is_dicom(file, stream)


def file_column(table: pd.DataFrame, name: str | None, path: Path) -> str:
    if name:
        return find_column(table, name, "dataset.file")
    found = [column for column in table.columns if fold(column) in FILE_COLUMNS]
    if len(found) != 1:
        raise UserError(
            f"dataset.file is missing. Name the column of {path} that holds the file names: "
            f"{some(table.columns, 30)}."
        )
    return found[0]


def folder_splits(files: list[Parts]) -> list[str]:
    """Folders count only if every file is in a split's."""
    found = [next(filter(None, (SPLIT_NAMES.get(fold(part)) for part in parts[:-1])), "") for parts in files]
    return found if all(found) else ["train"] * len(files)
