import struct
import zlib

import numpy as np
import pytest
from PIL import Image

from fairfl_flower.datasets.images.decoding import decode_image
from tests.images.made import RAMP, png, read, save

TWELVE_BITS = np.rint(RAMP / 255 * 4095).astype(np.uint16)
OPAQUE = np.full_like(TWELVE_BITS, 65535)
STROKE = np.where(np.eye(16, dtype=bool), 255, 0).astype(np.uint8)


def deep_png(*planes):
    """Pillow writes no 16-bit PNG of several channels."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    rows = np.stack(planes, axis=-1).astype(">u2")
    header = struct.pack(">IIBBBBB", 16, 16, 16, {2: 4, 3: 2, 4: 6}[len(planes)], 0, 0, 0)
    data = zlib.compress(b"".join(b"\0" + row.tobytes() for row in rows))
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, (b"IHDR" + header, b"IDAT" + data, b"IEND")))


def deep_tiff(*planes, order, packed):
    data = np.stack(planes, axis=-1).astype(f"{order}u2").tobytes()
    data = zlib.compress(data) if packed else data
    tags = {256: 16, 257: 16, 258: 16, 259: 8 if packed else 1, 262: 2, 273: 8, 277: 3, 279: len(data)}
    entries = b"".join(struct.pack(f"{order}HHIHH", tag, 3, 1, value, 0) for tag, value in tags.items())
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(data))
    return start + data + struct.pack(f"{order}H", len(tags)) + entries + bytes(4)


COLOURS = TWELVE_BITS, TWELVE_BITS.T, TWELVE_BITS[::-1]
DEEP_COLOUR = {
    "rgb": deep_png(*COLOURS),
    "rgba": deep_png(*COLOURS, OPAQUE),
    **{
        f"tiff {order} {packed}": deep_tiff(*COLOURS, order=order, packed=packed)
        for order in "<>"
        for packed in (False, True)
    },
}


@pytest.mark.parametrize("form", DEEP_COLOUR)
def test_deep_colour_follows_the_bit_depth(form):
    pixels = decode_image(DEEP_COLOUR[form], (3, 16, 16), bit_depth=12)
    np.testing.assert_array_equal(pixels, [RAMP, RAMP.T, RAMP[::-1]])
    with pytest.raises(ValueError, match=r"to 4095.*dataset.bit_depth: 10"):
        decode_image(DEEP_COLOUR[form], (3, 16, 16), bit_depth=10)


def test_the_depth_of_grey_with_alpha_is_found(tmp_path):
    (tmp_path / "a").mkdir()
    (tmp_path / "a" / "1.png").write_bytes(deep_png(TWELVE_BITS, OPAQUE))
    source = read(tmp_path, channels=1)
    assert source.preprocessing["bit_depth"] == 12
    np.testing.assert_array_equal(source.inputs[0, 0], RAMP)


@pytest.mark.parametrize(("ink", "expected"), [(0, 255 - STROKE), (255, STROKE)])
@pytest.mark.parametrize("mode", ["LA", "RGBA", "P"])
def test_a_drawing_in_one_ink_stands_out_from_its_transparent_ground(tmp_path, mode, ink, expected):
    if mode == "P":
        image = Image.frombytes("P", (16, 16), (STROKE // 255).tobytes())
        image.putpalette([ink] * 6)
        image.info["transparency"] = 0
    else:
        image = Image.fromarray(np.dstack([np.full_like(STROKE, ink), STROKE])).convert(mode)
    np.testing.assert_array_equal(decode_image(save(tmp_path / "a.png", image), (1, 16, 16))[0], expected)


def test_other_transparency_is_named_until_a_background_is_chosen(tmp_path):
    save(tmp_path / "a" / "1.png", np.dstack([RAMP, STROKE]))
    save(tmp_path / "a" / "2.png", np.dstack([RAMP, np.full_like(RAMP, 255)]))
    source = read(tmp_path)
    np.testing.assert_array_equal(source.inputs[:, 0], [RAMP, RAMP])
    assert [note for note in source.notes if note.startswith("1 of 2") and "dataset.background" in note]
    for background, shade in (("white", 255), ("black", 0)):
        source = read(tmp_path, background=background)
        np.testing.assert_array_equal(source.inputs[:, 0], [np.where(STROKE, RAMP, shade), RAMP])
        assert not source.notes


def test_a_plain_opaque_image_stays_as_it_is():
    assert (decode_image(png(np.full((4, 4, 4), [9, 9, 9, 255], np.uint8)), (1, 4, 4)) == 9).all()
