"""What kind of data a file or folder holds, and which are sites."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from PIL import Image

from fairfl_flower.datasets.images.files import SPLIT_NAMES, Listing, list_folder
from fairfl_flower.datasets.images.parquet import has_images, is_parquet
from fairfl_flower.datasets.names import fold
from fairfl_flower.datasets.tables.delimited import COMPRESSED
from fairfl_flower.datasets.tables.files import PARQUET, WORKBOOK
from fairfl_flower.drafting.questions import Answers
from fairfl_flower.errors import UserError

TABLE_ENDINGS = (".csv", ".tsv", ".data", *PARQUET, *WORKBOOK)
# A file by which a publisher's folder is known -> its reader.
PUBLISHED = {
    "adult.data": "adult",
    "processed.cleveland.data": "heart-disease",
    "apacheapsvar.csv": "eicu",
    "ptbxl_database.csv": "ptb-xl",
}


@dataclass(frozen=True)
class Holding:
    reader: str
    path: Path
    # The file with the labels, unless folders give them.
    table: Path | None = None
    # Of its images or records.
    files: tuple[Path, ...] = ()
    has_subfolders: bool = False

    @property
    def examples(self) -> int:
        return len(self.files)

    @property
    def is_published(self) -> bool:
        return self.reader in PUBLISHED.values()


def holdings_of(paths: Sequence[Path], answers: Answers) -> dict[str, Holding]:
    """By site."""
    found = [each for path in dict.fromkeys(path.resolve() for path in paths) for each in _in(path, answers)]
    if other := next((each for each in found if each.reader != found[0].reader), None):
        raise UserError(
            f"{found[0].path} is read as {found[0].reader}, but {other.path} as {other.reader}. All the "
            "sites of an experiment hold one kind of data."
        )
    for names in (
        [
            Path(_uncompressed(each.path.name)).stem if each.path.is_file() else each.path.name
            for each in found
        ],
        [each.path.parent.name for each in found],
        [each.path.name for each in found],
    ):
        if len(set(map(fold, names))) == len(found):
            return dict(zip(names, found, strict=True))
    return {f"site-{number}": each for number, each in enumerate(found)}


def image_form(holdings: Sequence[Holding]) -> dict[str, int]:
    """From a sample of each site's images. Those that Pillow cannot open, such as DICOM, count as large."""
    sides, is_colour = [], False
    for file in (file for each in holdings for file in each.files[:: len(each.files) // 20 + 1]):
        with suppress(OSError, Image.DecompressionBombError), Image.open(file) as image:
            sides.append(max(image.size))
            is_colour |= Image.getmodebase(image.mode) != "L"
    return {"image_size": max(min(max(sides, default=128), 128), 4), "channels": 3 if is_colour else 1}


def _in(path: Path, answers: Answers) -> list[Holding]:
    if not path.exists():
        raise UserError(f"There is no file or folder {path}.")
    if path.is_file():
        if is_parquet(path.name) and has_images(path):
            return [Holding("image-folder", path)]
        return [Holding("csv", path, table=path)]
    listing = list_folder(path)
    top = {_uncompressed(parts[0]): path / parts[0] for parts in listing.others if len(parts) == 1}
    if known := [PUBLISHED[fold(name)] for name in top if fold(name) in PUBLISHED]:
        return [Holding(known[0], path)]
    # ~$ marks the lock file of a workbook that is open.
    tables = [file for name, file in top.items() if name.lower().endswith(TABLE_ENDINGS) and name[:2] != "~$"]
    if records := listing.paths([parts for parts in listing.others if parts[-1].lower().endswith(".hea")]):
        return [Holding("wfdb", path, _labels(path, tables, "record", answers), tuple(records))]
    if any(is_parquet(parts[-1]) and has_images(path.joinpath(*parts)) for parts in listing.others):
        return [Holding("image-folder", path)]
    if listing.images:
        return _images(listing, tables, answers)
    if not tables:
        raise UserError(f"{path} holds no table, image or WFDB record. Unpack any archives first.")
    return [Holding("csv", file, table=file) for file in tables]


def _images(listing: Listing, tables: list[Path], answers: Answers) -> list[Holding]:
    path, files = listing.root, tuple(listing.paths(listing.images))
    if tables or all(len(parts) == 1 for parts in listing.images):
        return [Holding("image-folder", path, _labels(path, tables, "image", answers), files)]
    tops = sorted({parts[0] for parts in listing.images if len(parts) > 1})
    if _are_sites(listing, tops, answers):
        return [each for top in tops for each in _in(path / top, answers)]
    depth = 2 + all(fold(top) in SPLIT_NAMES for top in tops)
    return [Holding("image-folder", path, None, files, all(len(parts) > depth for parts in listing.images))]


def _are_sites(listing: Listing, tops: list[str], answers: Answers) -> bool:
    """north/cat/1.png and cat/indoors/1.png look alike."""
    if any(len(parts) < 3 for parts in listing.images) or all(fold(top) in SPLIT_NAMES for top in tops):
        return False
    inner = Counter(name for _, name in {(parts[0], fold(parts[1])) for parts in listing.images})
    if all(name in SPLIT_NAMES for name in inner):
        return True
    if answers.folders is None and sum(count > 1 for count in inner.values()) <= len(inner) / 2:
        return False
    question = f"What are the folders in {listing.root}, such as {tops[0]}?"
    return answers.choice("folders", question, ["sites", "classes"]) == "sites"


def _labels(folder: Path, tables: list[Path], what: str, answers: Answers) -> Path:
    if not tables:
        raise UserError(f"{folder} has no labels. Put a table in it, with each {what}'s name and its label.")
    if len(tables) == 1:
        return tables[0]
    return folder / answers.choice(
        "table", f"Which table in {folder} has the labels?", [t.name for t in tables]
    )


def _uncompressed(name: str) -> str:
    return Path(name).stem if Path(name).suffix.lower() in COMPRESSED else name
