"""Mask files, however they were saved, as each pixel's class.

A pixel's mark is its grey value or its colour, as a viewer shows it. Black is the background.
"""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image, ImageOps

from fairfl_flower.config.targets import MASKS
from fairfl_flower.datasets.cache import decode_once
from fairfl_flower.datasets.images.decoding import open_picture, size_of_image
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.targets import Targets
from fairfl_flower.errors import UserError
from fairfl_flower.tasks.lesion_sizes import lesion_shares, size_of

BACKGROUND, LESION = "background", "lesion"
MAX_CLASSES = 64
# A colour's mark is this plus 0xrrggbb. A grey's is its value.
COLOUR = 1 << 24
WHITE = 255
# Lossy compression moves a flat region's shade by no more than this.
SLACK = 32
# With more greys than this, and none of them filling a region, a mask has blurred edges.
FEW_GREYS = 8
NAME_THEM = "Name each class and its value in dataset.mask_classes, as in {liver: 1, tumour: 2}"


class _Pixels(NamedTuple):
    marks: np.ndarray
    # Of a file with a palette.
    indexes: np.ndarray | None
    is_blurred: bool


def read_masks(
    images: Sequence[Path], masks: Sequence[Path], size: int, given: Mapping[str, list[str]], frame: str
) -> Targets:
    """`given` is `dataset.mask_classes`. Without it, the classes follow from the marks that occur."""
    names, files = [str(each) for each in masks], [*images, *masks]
    surveyed = decode_once(
        names,
        lambda k: _survey(images[k], masks[k], frame, bool(given)),
        files=files,
        settings={"masks": frame, "named": bool(given)},
    )
    classes, marks = _given_classes(given) if given else _found_classes(surveyed, names)

    def decode(k: int) -> np.ndarray:
        whole = classes_of(
            _read(masks[k], frame), marks, is_binary=classes == (BACKGROUND, LESION) and not given
        )
        # The nearest pixel, since a blend of two classes would be a third.
        small = np.asarray(Image.fromarray(whole).resize((size, size), Image.Resampling.NEAREST))
        return np.array((small, whole.any()), [("mask", "u1", (size, size)), ("marked", "?")])

    settings = {"masks": frame, "size": size, "marks": sorted(marks.items()), "named": bool(given)}
    decoded = decode_once(names, decode, files=masks, settings=settings)
    shares, notes = lesion_shares(decoded["mask"]), []
    if lost := np.count_nonzero(decoded["marked"] & (shares == 0)):
        notes.append(
            f"{lost:,} masks mark so little that they are empty at {size} pixels, and count as such. Raise "
            "dataset.image_size to keep them."
        )
    if len(classes) > 2 and not given:
        notes.append(f"The masks hold the classes {some(classes[1:], 12)}. dataset.mask_classes names them.")
    return Targets(MASKS, size_of(shares), classes, decoded["mask"], tuple(notes))


def classes_of(pixels: _Pixels, marks: Mapping[int, int], is_binary: bool) -> np.ndarray:
    if pixels.is_blurred:
        return _nearest(pixels.marks, {0: 0, _only_mark(pixels.marks): 1} if is_binary else marks)
    for values in (pixels.marks, pixels.indexes):
        if values is not None and set((used := np.unique(values)).tolist()) <= marks.keys():
            return np.array([marks[each] for each in used.tolist()], np.uint8)[np.searchsorted(used, values)]
    strange = [_shown(each) for each in np.unique(pixels.marks).tolist() if each not in marks]
    raise ValueError(f"it holds {some(strange)}, which dataset.mask_classes does not list")


def _read(file: Path, frame: str) -> _Pixels:
    with open_picture(file, frame) as (image, _):
        is_lossy = image.format in ("JPEG", "MPO") or (image.format == "WEBP" and _is_lossy_webp(file))
        is_lossy |= "jpeg" in str(image.info.get("compression"))
        ImageOps.exif_transpose(image, in_place=True)
        indexes = np.asarray(image) if image.mode == "P" else None
        if image.mode[0] in "IF":
            values = np.asarray(image)
            if not ((values >= 0) & (values < 1 << 16) & (values == np.rint(values))).all():
                raise ValueError("its values are not whole numbers from 0 to 65,535")
            return _Pixels(np.where(values == 65535, WHITE, values).astype(np.int32), None, False)
        red, green, blue, opacity = np.moveaxis(np.asarray(image.convert("RGBA")).astype(np.int32), 2, 0)
    marks = np.where((red == green) & (green == blue), red, COLOUR | red << 16 | green << 8 | blue)
    # An overlay may be drawn faint, so that the image shows through it.
    if (is_clear := opacity <= opacity.max() // 2).any():
        # Black on a clear ground is a drawing too.
        marks = np.where(is_clear, 0, marks if marks[~is_clear].any() else WHITE)
    return _Pixels(marks, indexes, is_lossy or _has_soft_edges(marks))


def _is_lossy_webp(file: Path) -> bool:
    return b"VP8L" not in file.read_bytes()[:64]


def _has_soft_edges(marks: np.ndarray) -> bool:
    """As a black and white mask has after smooth resizing, or a spell as a JPEG."""
    if not WHITE - 2 * SLACK < marks.max() <= WHITE or len(np.unique(marks)) <= FEW_GREYS:
        return False
    return not (_is_flat(marks, 0) & (marks > SLACK) & (marks < WHITE - 2 * SLACK)).any()


def _is_flat(values: np.ndarray, slack: int, side: int = 3) -> np.ndarray:
    """Whether the square round each pixel varies by no more than `slack`."""
    height, width = values.shape
    padded = np.pad(values.astype(np.int32), side // 2, mode="edge")
    shifts = [padded[y : y + height, x : x + width] for y in range(side) for x in range(side)]
    return np.all([np.abs(each - values) <= slack for each in shifts], axis=0)


def _rgb(marks: np.ndarray) -> np.ndarray:
    """With a last axis of three."""
    colours = marks[..., None] >> np.array([16, 8, 0], np.int32) & 255
    return np.where(marks[..., None] >= COLOUR, colours, marks[..., None])


def _only_mark(marks: np.ndarray) -> int:
    """Of a blurred mask with one class: the mark that it had before."""
    rgb = _rgb(marks)
    brightness = rgb.max(axis=2)
    if brightness.max() <= SLACK:
        if brightness.any():
            raise ValueError("it is so dark that lossy compression has spoilt it; save the masks as PNG")
        return WHITE
    is_flat = np.all([_is_flat(rgb[..., k], SLACK // 2, side=5) for k in range(3)], axis=0)
    regions = rgb[is_flat & (brightness > SLACK)]
    if len(regions) and np.ptp(regions, axis=0).max() > 2 * SLACK:
        raise ValueError(f"it is blurred by compression, and seems to hold several classes. {NAME_THEM}")
    red, green, blue = (
        np.median(regions if len(regions) else rgb[brightness == brightness.max()], axis=0)
        .astype(int)
        .tolist()
    )
    return COLOUR | red << 16 | green << 8 | blue


def _nearest(values: np.ndarray, marks: Mapping[int, int]) -> np.ndarray:
    """A class that shows only along the edges of others is their blur, and is left out."""
    known, classes = _rgb(np.array(list(marks), np.int32)), np.array(list(marks.values()), np.uint8)
    # Against the same value in a lossless file, which 0 and 1 are not.
    usable = np.flatnonzero((known.max(axis=1) > SLACK) | (known.max(axis=1) == 0))
    if lost := set(classes.tolist()) - set(classes[usable].tolist()):
        raise ValueError(f"lossy compression cannot keep the values of {len(lost)} classes; save it as PNG")
    used, place = np.unique(values, return_inverse=True)
    differences = _rgb(used)[:, None] - known
    # JPEG keeps brightness at twice the resolution of colour.
    distances = 30 * (differences @ [0.299, 0.587, 0.114]) ** 2 + (differences**2).sum(axis=2)
    found = usable[distances[:, usable].argmin(axis=1)][place]
    if len(usable) > 2 and len(solid := np.unique(found[_is_flat(found, 0)])) > 1:
        found = solid[distances[:, solid].argmin(axis=1)][place]
    return classes[found]


def _survey(image: Path, mask: Path, frame: str, are_named: bool) -> np.ndarray:
    """The marks other than black, then zeros, and last whether there is any black."""
    pixels = _read(mask, frame)
    try:
        width, height = size_of_image(image, frame)
    except Exception as error:
        raise ValueError(f"its image {image.name} cannot be read: {error}") from error
    if pixels.marks.shape != (height, width):
        raise ValueError(
            f"it has {'x'.join(map(str, pixels.marks.shape[::-1]))} pixels, "
            f"but {image.name} has {width}x{height}"
        )
    found = np.zeros(MAX_CLASSES + 1, np.int32)
    if pixels.is_blurred and not are_named:
        found[0] = WHITE * classes_of(pixels, {}, is_binary=True).any()
    elif not are_named:
        if len(used := np.setdiff1d(pixels.marks, [0])) >= MAX_CLASSES:
            raise ValueError(f"it holds {len(used):,} values, so it is a picture and no mask of classes")
        found[: len(used)] = used
    found[-1] = -1 if pixels.is_blurred else (pixels.marks == 0).any()
    return found


def _found_classes(surveyed: np.ndarray, names: Sequence[str]) -> tuple[tuple[str, ...], dict[int, int]]:
    marks, is_blurred = np.setdiff1d(surveyed[:, :-1], [0]).tolist(), surveyed[:, -1] < 0
    if not surveyed[:, -1].any():
        raise UserError(
            f"No mask has a black background, not even {names[0]}. {NAME_THEM}, the background too."
        )
    # 1, white and one colour are the usual ways to save the same single class.
    others = [mark for mark in marks if mark not in (1, WHITE)]
    if not surveyed[:, 1].any() and (
        len(marks) < 2 or not others or (len(others) == 1 and others[0] >= COLOUR)
    ):
        return (BACKGROUND, LESION), {0: 0} | dict.fromkeys(marks, 1)
    if is_blurred.any():
        raise UserError(
            f"The masks hold several classes, and {names[int(is_blurred.argmax())]} is blurred. {NAME_THEM}."
        )
    if len(marks) >= MAX_CLASSES:
        raise UserError(f"The masks hold {len(marks):,} values, and the limit is {MAX_CLASSES}. {NAME_THEM}.")
    return (BACKGROUND, *map(_shown, marks)), {mark: k for k, mark in enumerate([0, *marks])}


def _given_classes(given: Mapping[str, list[str]]) -> tuple[tuple[str, ...], dict[int, int]]:
    classes = (BACKGROUND, *(name for name in given if fold(name) != BACKGROUND))
    if not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(f"dataset.mask_classes: name 1 to {MAX_CLASSES - 1} classes beside the background.")
    marks: dict[int, int] = {}
    for name, texts in given.items():
        number = 0 if fold(name) == BACKGROUND else classes.index(name)
        for text in texts:
            if marks.setdefault(_mark(text), number) != number:
                raise UserError(f"dataset.mask_classes: {text} stands for two classes. Keep it in one.")
    return classes, {0: 0} | marks


def _mark(text: str) -> int:
    if not text.startswith("#"):
        return int(text)
    return int(text[1:3], 16) if text[1:] == text[1:3] * 3 else COLOUR | int(text[1:], 16)


def _shown(mark: int) -> str:
    return f"#{mark - COLOUR:06x}" if mark >= COLOUR else str(mark)
