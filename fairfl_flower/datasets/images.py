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
    # Of the brightest value in a 16-bit grey PNG or TIFF. 0 for any other image.
    bits: int


def decode_image(file: ImageFile, shape: tuple[int, ...], bit_depth: int = 16) -> np.ndarray:
    """uint8, in `shape`: channels (1 or 3) x height x width.

    `bit_depth` is how many bits of a 16-bit grey PNG or TIFF are in use: 2**bit_depth - 1 is white.
    """
    with _stream(file) as stream:
        if dicom.is_dicom(file, stream):
            header = dicom.read_header(stream)
            _require_one_small_frame(header.size, header.frames)
            return fit(dicom.render(stream), shape)
        with _open(stream) as image:
            # Pillow applies this tag to 8-bit files only.
            white_is_zero = getattr(image, "tag_v2", {}).get(PHOTOMETRIC_INTERPRETATION) == 0
            ImageOps.exif_transpose(image, in_place=True)
            if image.mode[0] not in "IF":
                return fit(image, shape)
            shades = _shades(np.asarray(image), bit_depth)
            return fit(np.rint(255 * (1 - shades if white_is_zero else shades)).astype(np.uint8), shape)


def survey_image(file: ImageFile) -> Survey:
    with _stream(file) as stream:
        if dicom.is_dicom(file, stream):
            header = dicom.read_header(stream)
            _require_one_small_frame(header.size, header.frames)
            return Survey(max(header.size), header.colour, 0)
        with _open(stream) as image:
            bits = max(int(np.asarray(image).max()).bit_length(), 1) if image.mode[0] == "I" else 0
            if image.mode == "P":
                colour = bool(np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any())
            else:
                colour = Image.getmodebase(image.mode) != "L"
            return Survey(max(image.size), colour, bits)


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
def _open(stream: BinaryIO) -> Iterator[Image.Image]:
    """Reads the header alone, so that a file past the limit costs nothing."""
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


def _shades(values: np.ndarray, bit_depth: int) -> np.ndarray:
    """From 0 to 1. Values past white are refused: clipping them would erase the picture unnoticed."""
    is_float = values.dtype.kind == "f"
    white = 1 if is_float else 2**bit_depth - 1
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= white:
        deeper = not is_float and low >= 0 and high < 2**16
        advice = f"that is more than dataset.bit_depth: {bit_depth}" if deeper else "rescale it"
        raise ValueError(f"its values run from {low:g} to {high:g}, outside 0 to {white}; {advice}")
    return values.astype(np.float32) / white
