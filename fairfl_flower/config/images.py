"""The `dataset` keys that image readers take."""

from typing import Literal

from pydantic import Field

from fairfl_flower.config.section import Section


class ImageOptions(Section):
    # The side of the square that every image is resized to. Each reader has its default.
    image_size: int | None = Field(default=None, ge=4, le=1024)
    # Grey or RGB. By default RGB if any image is stored in colour.
    channels: Literal[1, 3] | None = None
    # The bits in use in 16-bit PNG and TIFF files. By default the fewest that hold every image.
    bit_depth: int | None = Field(default=None, ge=8, le=16)
    # What shows through transparent parts. By default the colours that are stored there.
    background: Literal["white", "black"] | None = None
    # The one that is read of a file with several frames.
    frame: Literal["first", "middle", "last"] = "middle"
