"""Many images as one array: the shape that they are given, and their place in the cache."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from fairfl_flower.config.images import ImageOptions
from fairfl_flower.datasets.cache import decode_each, decode_once
from fairfl_flower.datasets.images.decoding import ImageFile, decode_image, fit, survey_image
from fairfl_flower.errors import UserError

LARGEST_DEFAULT_SIZE = 128
# The options that are arguments of `decode_image`.
READING_KEYS = {"bit_depth", "background", "frame"}


@dataclass(frozen=True)
class ImageSet:
    # What an error calls each image.
    names: Sequence[str]
    fetch: Callable[[int], ImageFile]
    # Where they are stored.
    files: Sequence[Path]

    @classmethod
    def of_files(cls, files: Sequence[Path]) -> Self:
        return cls([str(file) for file in files], files.__getitem__, files)

    def decoded(self, shape: tuple[int, ...], **reading: Any) -> np.ndarray:
        """`reading` holds further arguments of `decode_image`."""
        return decode_once(
            self.names,
            lambda index: decode_image(self.fetch(index), shape, **reading),
            files=self.files,
            settings={"shape": shape, **reading},
        )


def decode_as_suits(
    images: ImageSet, options: ImageOptions
) -> tuple[np.ndarray, dict[str, Any], tuple[str, ...]]:
    """A Source's inputs, preprocessing and notes. What the options leave open is chosen from the images."""
    sides, colour, bits, transparent, frames = _survey(images, options.frame).T
    size = options.image_size or int(np.clip(sides.max(), 4, LARGEST_DEFAULT_SIZE))
    channels = options.channels or (3 if colour.any() else 1)
    # One depth for the whole set: a depth for each image would brighten the dark ones.
    deep = bits[bits > 0]
    depth = options.bit_depth or (int(np.clip(deep.max() + deep.max() % 2, 8, 16)) if len(deep) else 16)
    notes = []
    if not options.channels and 0 < colour.sum() < len(colour):
        notes.append(
            f"{colour.sum():,} of {len(colour):,} images are stored in colour, so all are read as RGB. "
            "dataset.channels: 1 reads all as grey."
        )
    if not options.bit_depth and depth < 16:
        notes.append(
            f"The {len(deep):,} 16-bit images use at most {depth} bits, so {2**depth - 1:,} is read as "
            "white. dataset.bit_depth changes that."
        )
    if dark := (deep <= depth - 4).sum():
        notes.append(
            f"{dark:,} of the 16-bit images stay under a sixteenth of white. If they come from a device "
            "with fewer bits, rescale them."
        )
    if transparent.any() and not options.background:
        notes.append(
            f"{transparent.sum():,} of {len(transparent):,} images have transparent parts, where the colours "
            "stored beneath are read. dataset.background: white or black reads them as a viewer shows them."
        )
    if several := (frames > 1).sum():
        notes.append(
            f"{several:,} of {len(frames):,} files have several frames, of which only the {options.frame} "
            "one is read (dataset.frame)."
        )
    reading = options.model_dump(include=READING_KEYS, exclude_defaults=True) | {"bit_depth": depth}
    preprocessing = {"image_size": size, "channels": channels, **reading}
    return images.decoded((channels, size, size), **reading), preprocessing, tuple(notes)


def resized(pixels: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Decoded images in another shape, exactly as their files would be read."""
    if pixels.shape[1:] == shape:
        return pixels
    result = np.empty((len(pixels), *shape), np.uint8)
    for row, image in enumerate(pixels):
        result[row] = fit(image[0] if len(image) == 1 else image.transpose(1, 2, 0), shape)
    return result


def _survey(images: ImageSet, frame: str) -> np.ndarray:
    try:
        return decode_once(
            images.names,
            lambda index: np.array(survey_image(images.fetch(index), frame), np.int32),
            files=images.files,
            settings={"survey": frame},
        )
    except UserError:
        # Headers show only some faults. Name those further in at the same time.
        decode_each(images.names, lambda index: decode_image(images.fetch(index), (1, 1, 1)), lambda _: None)
        raise
