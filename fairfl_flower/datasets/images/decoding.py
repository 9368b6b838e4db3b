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

from fairfl_flower.datasets.images import dicom
from fairfl_flower.datasets.images.samples import (
    deep_colours,
    ground_for_ink,
    is_deep_colour,
    laid_on,
    opacity_of,
    shades_of,
)

MAX_PIXELS = 64_000_000
# Reaching one frame of an animation means decoding all before it.
MAX_FRAMES, MAX_PIXELS_OF_FRAMES = 10_000, 2_000_000_000
FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF")
SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".tif", ".tiff", ".bmp", ".webp", ".gif", *dicom.SUFFIXES}
# Images that are not read. They count as images, so that they are named and not passed over.
SUFFIXES |= {".heic", ".heif", ".avif", ".jp2", ".pgm", ".ppm", ".nii", ".nii.gz"}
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
    frames: int = 1


def decode_image(
    file: ImageFile,
    shape: tuple[int, ...],
    bit_depth: int = 16,
    background: str | None = None,
    frame: str = "middle",
) -> np.ndarray:
    """uint8, in `shape`: channels (1 or 3) x height x width.

    `bit_depth` is how many bits of a 16-bit PNG or TIFF are in use: 2**bit_depth - 1 is white.
    """
    with stream_of(file) as stream:
        if dicom.is_dicom(file, stream):
            header = dicom.read_header(stream)
            _require_within_limits(header.size, header.frames)
            return fit(dicom.render(stream, _place(frame, header.frames)), shape)
    with open_picture(file, frame) as (image, _):
        # Pillow applies this tag to 8-bit files only.
        white_is_zero = getattr(image, "tag_v2", {}).get(PHOTOMETRIC_INTERPRETATION) == 0
        # At the full depth, the upper bytes that Pillow keeps are the picture.
        deep = is_deep_colour(image) and bit_depth < 16
        ImageOps.exif_transpose(image, in_place=True)
        opacity, picture = opacity_of(image), image
        if deep or image.mode[0] in "IF":
            values = _deep_colours(image, file, frame) if deep else np.asarray(image)
            shades = shades_of(values, bit_depth)
            picture = Image.fromarray(
                np.rint(255 * (1 - shades if white_is_zero else shades)).astype(np.uint8)
            )
        if opacity and (ground := background or ground_for_ink(picture)):
            picture = laid_on(ground, picture, opacity)
        return fit(picture, shape)


def survey_image(file: ImageFile, frame: str = "middle") -> Survey:
    with stream_of(file) as stream:
        if dicom.is_dicom(file, stream):
            header = dicom.read_header(stream)
            _require_within_limits(header.size, header.frames)
            return Survey(max(header.size), header.colour, frames=header.frames)
    with open_picture(file, frame) as (image, frames):
        bits = 0
        if (deep := is_deep_colour(image)) or image.mode[0] == "I":
            ImageOps.exif_transpose(image, in_place=True)
            values = _deep_colours(image, file, frame) if deep else np.asarray(image)
            bits = max(int(values.max()).bit_length(), 1)
        if image.format == "GIF":
            # Pillow gives later frames as RGB, and unused entries of a palette are often coloured.
            colour = bool(np.ptp(np.asarray(image.convert("RGBA"))[..., :3], axis=2).any())
        elif image.mode == "P":
            colour = bool(np.ptp(np.reshape(image.getpalette() or [], (-1, 3)), axis=1).any())
        else:
            colour = Image.getmodebase(image.mode) != "L"
        transparent = bool(opacity_of(image) and not ground_for_ink(image))
        return Survey(max(image.size), colour, bits, transparent, frames)


def size_of_image(file: ImageFile, frame: str = "middle") -> tuple[int, int]:
    """Width and height, as a viewer would show it."""
    with stream_of(file) as stream:
        if dicom.is_dicom(file, stream):
            return dicom.read_header(stream).size
    with open_picture(file, frame) as (image, _):
        ImageOps.exif_transpose(image, in_place=True)
        return image.size


def fit(image: Image.Image | np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """An 8-bit image (as an array: height x width, or x 3) stretched to `shape`. Transparency is ignored."""
    channels, height, width = shape
    picture = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    picture.info.pop("transparency", None)
    picture = picture.convert("L" if channels == 1 else "RGB")
    pixels = np.asarray(picture.resize((width, height), Image.Resampling.BILINEAR))
    return pixels[None] if channels == 1 else pixels.transpose(2, 0, 1)


def stream_of(file: ImageFile) -> BinaryIO:
    return io.BytesIO(file) if isinstance(file, bytes) else file.open("rb")


@contextmanager
def open_picture(file: ImageFile, frame: str) -> Iterator[tuple[Image.Image, int]]:
    """The image at that frame, and the number of frames. A file past a limit costs only its header."""
    with stream_of(file) as stream:
        try:
            with warnings.catch_warnings(action="ignore", category=Image.DecompressionBombWarning):
                image = Image.open(stream, formats=FORMATS)
        except Image.DecompressionBombError as error:
            raise ValueError(_TOO_LARGE) from error
        except UnidentifiedImageError as error:
            raise ValueError(
                "it is damaged, or not a PNG, JPEG, TIFF, BMP, WebP, GIF or DICOM image"
            ) from error
        with image:
            # The further frames of a camera's JPEG are previews and depth maps.
            count = 1 if image.format == "MPO" else getattr(image, "n_frames", 1)
            _require_within_limits(image.size, count)
            frames = _full_pages(image, count) if image.format == "TIFF" else range(count)
            image.seek(frames[_place(frame, len(frames))])
            yield image, len(frames)


def _full_pages(image: Image.Image, count: int) -> list[int]:
    """A page of another size than the first is a thumbnail, a label or a level of a pyramid."""
    size, pages = image.size, []
    for page in range(count):
        image.seek(page)
        if image.size == size:
            pages.append(page)
    return pages


def _place(frame: str, frames: int) -> int:
    return {"first": 0, "middle": frames // 2, "last": frames - 1}[frame]


def _deep_colours(image: Image.Image, file: ImageFile, frame: str) -> np.ndarray:
    with open_picture(file, frame) as (again, _):
        return deep_colours(image, again)


def _require_within_limits(size: tuple[int, int], frames: int) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise ValueError(_TOO_LARGE)
    if frames > MAX_FRAMES or frames * size[0] * size[1] > MAX_PIXELS_OF_FRAMES:
        raise ValueError(
            f"its {frames:,} frames pass the limit of {MAX_FRAMES:,}, or of {MAX_PIXELS_OF_FRAMES:,} "
            "pixels in all; save the one to use as a file of its own"
        )
