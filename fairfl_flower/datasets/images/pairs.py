"""Which mask belongs to which image."""

import re
from collections import defaultdict
from typing import NamedTuple

from fairfl_flower.config.targets import TargetOptions
from fairfl_flower.datasets.images.decoding import SUFFIXES
from fairfl_flower.datasets.images.files import Listing, Parts
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.errors import UserError

_WORDS = "masks?|seg|segmentation|gt|groundtruth|labels?|lesion|annotation"
# What a mask's stem may have beside its image's.
USUAL = (f"(.+?)[ ._-]?(?:{_WORDS})", f"(?:{_WORDS})[ ._-]?(.+)")
MAX_NAMED = 20
# The folders apart from that of the images or masks, and the stem.
Key = tuple[Parts, str]


class Pair(NamedTuple):
    image: Parts
    mask: Parts
    # Those above and below the folder of the images.
    folders: Parts


def paired(listing: Listing, options: TargetOptions) -> list[Pair]:
    """The two folders may lie at any depth, as in train/images and train/masks, and may be the same."""
    images, masks = (_under(listing, getattr(options, key), key) for key in ("images", "masks"))
    patterns = _patterns(options.mask_pattern)
    if _parts(options.images) == _parts(options.masks or ""):
        masks = {
            file: key for file, key in masks.items() if any(re.fullmatch(each, key[1]) for each in patterns)
        }
    else:
        patterns = patterns if options.mask_pattern else ("(.+)", *patterns)
    # One folder may lie inside the other.
    if len(_parts(options.images)) > len(_parts(options.masks or "")):
        masks = {file: key for file, key in masks.items() if file not in images}
    images = {file: key for file, key in images.items() if file not in masks}
    owners, found, faults = defaultdict(list), defaultdict(list), []
    for file, key in images.items():
        owners[key].append(file)
    for file, (folders, stem) in masks.items():
        keys = ((folders, match[1]) for each in patterns if (match := re.fullmatch(each, stem)))
        if owner := next((key for key in keys if key in owners), None):
            found[owner].append(file)
        else:
            faults.append(f"{_path(file)} has no image")
    for key, files in owners.items():
        if len(files) > 1:
            faults.append(f"{some(map(_path, files))} have the same stem")
        elif len(found[key]) != 1:
            several = f"several masks: {some(map(_path, found[key]))}"
            faults.append(f"{_path(files[0])} has {several if found[key] else 'no mask'}")
    if faults:
        more = [f"and {len(faults) - MAX_NAMED:,} more"] * (len(faults) > MAX_NAMED)
        raise UserError(
            "\n  ".join(
                [
                    f"Under {listing.root}, each image needs one mask with its stem, a black one if it shows "
                    "nothing. For names other than x.png or x_mask.png, set dataset.mask_pattern, as in "
                    '"{}_roi":',
                    *sorted(faults, key=lambda fault: fault.endswith("image"))[:MAX_NAMED],
                    *more,
                ]
            )
        )
    return [
        Pair(file, found[key][0], _without(file, _parts(options.images)) or ())
        for file, key in images.items()
    ]


def _under(listing: Listing, folder: str, key: str) -> dict[Parts, Key]:
    rests = {file: _without(file, _parts(folder)) for file in listing.images}
    found = {
        file: (tuple(map(fold, rest)), _stem(file[-1])) for file, rest in rests.items() if rest is not None
    }
    if not found:
        folders = dict.fromkeys(_path(file[:-1]) or "." for file in listing.images)
        raise UserError(
            f"dataset.{key}: there are no images in a folder '{folder}' under {listing.root}."
            + f" There are some in {some(folders)}." * bool(folders)
        )
    return found


def _without(file: Parts, folder: Parts) -> Parts | None:
    """The file's other folders, or None if it is not in that one."""
    for start in range(len(file) - len(folder)):
        if tuple(map(fold, file[start : start + len(folder)])) == folder:
            return (*file[:start], *file[start + len(folder) : -1])
    return None


def _patterns(given: str | None) -> tuple[str, ...]:
    if given is None:
        return USUAL
    return ("(.+)".join(map(re.escape, _stem(given).split("{}"))),)


def _parts(folder: str) -> Parts:
    return tuple(fold(part) for part in re.split(r"[/\\]", folder) if part not in ("", "."))


def _stem(name: str) -> str:
    stem, dot, suffix = fold(name).rpartition(".")
    return stem if dot + suffix in SUFFIXES else fold(name)


def _path(parts: Parts) -> str:
    return "/".join(parts)
