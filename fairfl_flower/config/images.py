"""The `dataset` keys that image readers take."""

from pydantic import Field

from fairfl_flower.config.section import Section


class ImageOptions(Section):
    # The side of the square that every image is resized to. Each reader has its default.
    image_size: int | None = Field(default=None, ge=4, le=1024)
