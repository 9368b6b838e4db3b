"""The `dataset` keys that image readers take."""

from typing import Literal

from pydantic import Field

from fairfl_flower.config.section import Section


class ImageOptions(Section):
    image_size: int | None = Field(default=None, ge=4, le=1024)
    """The side of the square to which every image is stretched. For `image-folder` the default is 128, or the
    longest side in the set if that is less."""
    channels: Literal[1, 3] | None = None
    """1 for grey, 3 for RGB. By default 3 if any image is stored in colour."""
    bit_depth: int | None = Field(default=None, ge=8, le=16)
    """The bits in use in 16-bit PNG and TIFF files; a brighter value is an error. By default the least of 8,
    10, 12, 14 and 16 that holds the set's brightest value."""
    background: Literal["white", "black"] | None = None
    """What shows through transparent parts. By default the colours that are stored there."""
    frame: Literal["first", "middle", "last"] = "middle"
    """Which frame is read of a multi-frame DICOM file, a multi-page TIFF or an animation."""
