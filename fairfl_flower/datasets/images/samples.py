"""What Pillow's own conversion to 8-bit grey or RGB would lose: deep samples, and transparency."""

import sys

import numpy as np
from PIL import Image, ImageOps

# Pillow's name for a layout of 16-bit samples, of which it keeps the upper bytes -> one that keeps the lower.
_LOWER_BYTES = {
    f"{channels};16{order}": f"{channels};16{other}"
    for channels in ("RGB", "RGBA", "RGBX")
    for order, other in (("B", "L"), ("L", "B"), ("N", "B" if sys.byteorder == "little" else "L"))
} | {"LA;16B": "ARGB"}


def is_deep_colour(image: Image.Image) -> bool:
    """Whether an image that is not yet loaded has 16 bits in each of several channels."""
    tiles = getattr(image, "tile", [])
    return bool(tiles) and all(_layout(tile.args) in _LOWER_BYTES for tile in tiles)


def deep_colours(image: Image.Image, again: Image.Image) -> np.ndarray:
    """uint16, height x width x 3, upright. `again` is the same image, not yet loaded, for the lower bytes."""
    tiles = again.tile  # type: ignore[attr-defined]
    is_grey = _layout(tiles[0].args) == "LA;16B"
    for place, tile in enumerate(tiles):
        lower = _LOWER_BYTES[_layout(tile.args)]
        tiles[place] = tile._replace(args=lower if isinstance(tile.args, str) else (lower, *tile.args[1:]))
    ImageOps.exif_transpose(again, in_place=True)
    lower_bytes = np.asarray(again)[..., : 1 if is_grey else 3]
    return np.asarray(image)[..., :3].astype(np.uint16) << 8 | lower_bytes


def shades_of(values: np.ndarray, bit_depth: int) -> np.ndarray:
    """From 0 to 1. Values past white are refused: clipping them would erase the picture unnoticed."""
    is_float = values.dtype.kind == "f"
    white = 1 if is_float else 2**bit_depth - 1
    low, high = values.min(), values.max()
    if not 0 <= low <= high <= white:
        deeper = not is_float and low >= 0 and high < 2**16
        advice = f"that is more than dataset.bit_depth: {bit_depth}" if deeper else "rescale it"
        raise ValueError(f"its values run from {low:g} to {high:g}, outside 0 to {white}; {advice}")
    return values.astype(np.float32) / white


def opacity_of(image: Image.Image) -> Image.Image | None:
    """None if no part is more transparent than another: an alpha channel that is all 0 is an unused one."""
    if not image.has_transparency_data:
        return None
    opacity = image.convert("RGBA").getchannel("A")
    return opacity if np.ptp(np.asarray(opacity)) else None


def ground_for_ink(image: Image.Image) -> str | None:
    """If all pixels have one colour, only the opacity holds the picture: the ground that shows it best."""
    if not (colours := image.convert("RGBA").convert("RGB").getcolors(1)):
        return None
    return "white" if np.mean(colours[0][1]) < 128 else "black"


def laid_on(ground: str, image: Image.Image, opacity: Image.Image) -> Image.Image:
    return Image.composite(
        image.convert("RGBA").convert("RGB"), Image.new("RGB", image.size, ground), opacity
    )


def _layout(arguments: object) -> str:
    return str(arguments[0] if isinstance(arguments, tuple) else arguments)
