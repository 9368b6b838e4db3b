"""One image file, as a viewer would show it, in the shape that a model takes.

A file that cannot be used raises an ordinary exception, which `cache.decode_each` turns into a named fault.
"""

import io
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO, NamedTuple

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import PHOTOMETRIC_INTERPRETATION

from fairfl_flower.datasets import dicom
from fairfl_flower.datasets.image_samples import (
    deep_colours,
    ground_for_ink,
    is_deep_colour,
    laid_on,
    opacity_of,
    shades_of,
)

MAX_PIXELS = 64_000_000
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP")
SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp", *dicom.SUFFIXES}
# Images that are not read. They count as images, so that they are named and not passed over.
SUFFIXES |= {".gif", ".heic", ".heif", ".avif", ".jp2", ".pgm", ".ppm", ".nii", ".nii.gz"}
_TOO_LARGE = f"it has more than the limit of {MAX_PIXELS:,} pixels"

# A path, or a file's content.
ImageFile = Path | bytes


class Survey(NamedTuple):
    longer_side: int
    colour: bool
    # Of the brightest value in a 16-bit PNG or TIFF. 0 for any other image.
    bits: int = 0
    # Whether it has transparent parts that only a given background would show.
    transparent: bool = False


def decode_image(
    file: ImageFile, shape: tuple[int, ...], bit_depth: int = 16, background: str | None = None
) -> np.ndarray:
    """uint8, in `shape`: channels (1 or 3) x height x width.

    `bit_depth` is how many bits of a 16-bit PNG or TIFF are in use: 2**bit_depth - 1 is white.
    """
    with _stream(file) as stream:
        if dicom.is_dicom(file, stream):
            header = dicom.read_header(stream)
            _require_one_small_frame(header.size, header.frames)
            return fit(dicom.render(stream), shape)
    with _open(file) as image:
        # Pillow applies this tag to 8-bit files only.
        white_is_zero = getattr(image, "tag_v2", {}).get(PHOTOMETRIC_INTERPRETATION) == 0
        # At the full depth, the upper bytes that Pillow keeps are the picture.
        deep = is_deep_colour(image) and bit_depth < 16
        ImageOps.exif_transpose(image, in_place=True)
        opacity, picture = opacity_of(image), image
        if deep or image.mode[0] in "IF":
            values = deep_colours(image, lambda: _open(file)) if deep else np.asarray(image)
            shades = shades_of(values, bit_depth)
            picture = Image.fromarray(
                np.rint(255 * (1 - shades if white_is_zero else shades)).astype(np.uint8)
            )
        if opacity and (ground := background or ground_for_ink(picture)):
            picture = laid_on(ground, picture, opacity)
        return fit(picture, shape)


def survey_image(file: ImageFile) -> Survey:
    with _stream(file) as stream:
        if dicom.is_dicom(file, stream):
            header = dicom.read_header(stream)
            _require_one_small_frame(header.size, header.frames)
            return Survey(max(header.size), header.colour)
    with _open(file) as image:
        bits = 0
        if (deep := is_deep_colour(image)) or image.mode[0] == "I":
            ImageOps.exif_transpose(image, in_place=True)
            values = deep_colours(image, lambda: _open(file)) if deep else np.asarray(image)
            bits = max(int(values.max()).bit_length(), 1)
        if image.mode == "P":
            colour = bool(np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any())
        else:
            colour = Image.getmodebase(image.mode) != "L"
        return Survey(max(image.size), colour, bits, bool(opacity_of(image) and not ground_for_ink(image)))


def fit(image: Image.Image | np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An 8-bit image (as an array: height x width, or x 3) stretched to `shape`. Transparency is ignored."""
    channels, height, width = shape
    picture = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    picture.info.pop("transparency", None)
    picture = picture.convert("L" if channels == 1 else "RGB")
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
    return pixels[None] if channels == 1 else pixels.transpose(2, 0, 1)


def _stream(file: ImageFile) -> BinaryIO:
    return io.BytesIO(file) if isinstance(file, bytes) else file.open("rb")


@contextmanager
def _open(file: ImageFile) -> Iterator[Image.Image]:
    """Reads the header alone, so that a file past the limit costs nothing."""
    with _stream(file) as stream:
        try:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                image = Image.open(stream, formats=FORMATS)
        except Image.DecompressionBombError as error:
            raise ValueError(_TOO_LARGE) from error
        except UnidentifiedImageError as error:
            raise ValueError("it is damaged, or not a PNG, JPEG, TIFF, BMP, WebP or DICOM image") from error
        with image:
            # The further frames of a camera's JPEG are previews and depth maps.
            frames = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
            _require_one_small_frame(image.size, frames)
            yield image


def _require_one_small_frame(size: tuple[int, int], frames: int) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    if frames > 1:
        raise ValueError(f"it has {frames:,} frames; save the ones to use as one file each")
