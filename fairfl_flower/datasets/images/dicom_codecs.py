"""A decoder plug-in for pydicom, over imagecodecs.

Of pydicom's own plug-ins only pylibjpeg-libjpeg decodes 12-bit JPEG, and it is under the GPL.
"""

import struct
from functools import cache
from importlib.util import find_spec
from typing import Any

from pydicom import uid
from pydicom.pixels import get_decoder

from fairfl_flower.plugins import optional

LABEL = "fairfl-imagecodecs"
_MISMATCH = "its pixels do not match its header"
# Baseline JPEG is left to Pillow.
_JPEG = (uid.JPEGExtended12Bit, uid.JPEGLossless, uid.JPEGLosslessSV1)
# This name and `is_available` are pydicom's.
DECODER_DEPENDENCIES = dict.fromkeys(
    (*_JPEG, *uid.JPEGLSTransferSyntaxes, *uid.JPEG2000TransferSyntaxes), ("imagecodecs",)
)


def is_available(syntax: str) -> bool:
    return syntax in DECODER_DEPENDENCIES and find_spec("imagecodecs") is not None


@cache
def plugin_for(syntax: str) -> str:
    """The plug-in to ask for, or "" for any. With ours, the pixels do not depend on what is installed."""
    if syntax not in DECODER_DEPENDENCIES:
        return ""
    decoder = get_decoder(syntax)
    if not is_available(syntax) and decoder.is_available:
        return ""
    optional("imagecodecs", "medical")
    decoder.add_plugin(LABEL, (__name__, "decode_frame"))
    return LABEL


def decode_frame(encoded: bytes, runner: Any) -> bytearray:
    """The frame's samples, pixel by pixel. pydicom then corrects their sign and colour space."""
    import imagecodecs

    syntax, is_colour = runner.transfer_syntax, runner.samples_per_pixel > 1
    # No more is decoded than the header, which is within the limits, has room for.
    room: Any = bytearray(2 * runner.rows * runner.columns * runner.samples_per_pixel)
    if syntax in _JPEG:
        # libjpeg would fill in what is missing with grey.
        if b"\xff\xd9" not in encoded[encoded.rfind(b"\xff\xda") :]:
            raise ValueError("its JPEG data is cut short")
        # The same space in and out: libjpeg's guess at it is not the header's.
        spaces: dict[str, Any] = {"colorspace": "RGB", "outcolorspace": "RGB"} if is_colour else {}
        samples = imagecodecs.jpeg8_decode(encoded, out=room, **spaces)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        samples = imagecodecs.jpegls_decode(encoded, out=room)
    else:
        right, bottom, left, top = struct.unpack_from(">4I", encoded, encoded.find(b"\xff\x4f\xff\x51") + 8)
        if (bottom - top, right - left) != (runner.rows, runner.columns):
            raise ValueError(_MISMATCH)
        samples = imagecodecs.jpeg2k_decode(encoded)
        if runner.photometric_interpretation in ("YBR_ICT", "YBR_RCT"):
            runner.set_option("photometric_interpretation", "RGB")
    if samples.shape[:2] != (runner.rows, runner.columns):
        raise ValueError(_MISMATCH)
    runner.set_option("bits_allocated", 8 * samples.itemsize)
    if is_colour:
        runner.set_option("planar_configuration", 0)
    return bytearray(samples.tobytes())
