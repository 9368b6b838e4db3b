import struct
import zlib
from pathlib import Path

import numpy as np
import pydicom
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from PIL import Image
from pydicom.pixels import apply_windowing

from fairfl_flower.datasets.images.decoding import decode_image
from tests.images.made import RAMP, png, save, save_dicom
from tests.support import require

# Read by path: pydicom's own look-up downloads the files that it lacks.
SHIPPED = Path(pydicom.__file__).parent / "data" / "test_files"


def grey(file, side=16, **options):
    return decode_image(file, (1, side, side), **options)[0].astype(int)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
@pytest.mark.parametrize("mode", ["L", "LA", "P", "RGB", "RGBA"])
def test_every_mode_gives_the_same_pixels(tmp_path, mode, suffix):
    file = save(tmp_path / f"a{suffix}", Image.fromarray(RAMP).convert(mode))
    np.testing.assert_array_equal(grey(file), RAMP)
    np.testing.assert_array_equal(decode_image(file, (3, 16, 16)), [RAMP] * 3)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".bmp", ".webp"])
def test_channels_are_red_green_blue(tmp_path, suffix):
    file = save(tmp_path / f"a{suffix}", Image.new("RGB", (30, 20), (200, 100, 10)))
    np.testing.assert_allclose(decode_image(file, (3, 4, 4))[:, 0, 0], [200, 100, 10], atol=3)


@given(arrays(np.uint8, st.tuples(st.integers(1, 12), st.integers(1, 12))), st.sampled_from([10, 12, 16]))
def test_a_deeper_copy_gives_the_same_pixels(pixels, bits):
    deep = np.rint(pixels / 255 * (2**bits - 1)).astype(np.uint16)
    np.testing.assert_array_equal(grey(png(deep), 8, bit_depth=bits), grey(png(pixels), 8))


@pytest.mark.parametrize(
    "values", [(RAMP * np.uint16(257)).astype(">u2"), RAMP * np.int32(257), RAMP / np.float32(255)]
)
def test_deep_tiffs(tmp_path, values):
    np.testing.assert_array_equal(grey(save(tmp_path / "a.tif", values)), RAMP)


def test_a_deep_tiff_in_which_zero_is_white(tmp_path):
    file = save(tmp_path / "a.tif", RAMP * np.uint16(257), tiffinfo={262: 0})
    np.testing.assert_array_equal(grey(file), 255 - RAMP)


@pytest.mark.parametrize("values", [RAMP * np.uint16(257), RAMP - np.int32(1), RAMP * np.float32(1)])
def test_values_past_white_or_black_are_refused_not_clipped(tmp_path, values):
    with pytest.raises(ValueError, match="values run from"):
        grey(save(tmp_path / "a.tif", values), bit_depth=12)


@pytest.mark.parametrize("suffix", [".png", ".jpg", ".tif"])
def test_exif_orientation(tmp_path, suffix):
    exif = Image.Exif()
    exif[0x0112] = 6  # To be turned clockwise.
    np.testing.assert_allclose(grey(save(tmp_path / f"a{suffix}", np.rot90(RAMP), exif=exif)), RAMP, atol=8)


@pytest.mark.parametrize("side", [8_001, 10_000, 60_000])
def test_the_pixel_limit_is_enforced_from_the_header(side):
    content = bytearray(png(RAMP))
    content[16:24] = struct.pack(">II", side, side)
    content[29:33] = struct.pack(">I", zlib.crc32(content[12:29]))
    with pytest.raises(ValueError, match="limit of 64,000,000 pixels"):
        grey(bytes(content))


def test_the_pixel_limit_covers_dicom(tmp_path):
    with pytest.raises(ValueError, match="limit of 64,000,000 pixels"):
        grey(save_dicom(tmp_path / "a.dcm", RAMP, Rows=9000, Columns=9000))


@pytest.mark.parametrize("window", [{}, {"WindowCenter": 2041, "WindowWidth": 4080}])
def test_both_polarities_of_a_dicom_match(tmp_path, window):
    values = RAMP * np.uint16(16)
    plain = grey(save_dicom(tmp_path / "a", values, **window))
    np.testing.assert_allclose(plain, RAMP, atol=1)
    inverted = save_dicom(tmp_path / "b", 4080 - values, "MONOCHROME1", **window)
    np.testing.assert_allclose(grey(inverted), plain, atol=1)


def test_dicom_is_rescaled_before_its_first_window(tmp_path):
    hounsfield = np.array([[-1000, -160], [40, 240]])
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -1024}
    stored = ((hounsfield + 1024) // 2).astype(np.uint16)
    file = save_dicom(tmp_path / "a", stored, WindowCenter=[40, -600], WindowWidth=[400, 1500], **rescale)
    assert grey(file, 2).tolist() == [[0, 0], [128, 255]]


def test_padding_does_not_stretch_a_dicom_without_a_window(tmp_path):
    file = save_dicom(tmp_path / "a", np.array([[-2000, 0], [20, 100]], np.int16))
    scan = pydicom.dcmread(file)
    scan.add_new("PixelPaddingValue", "SS", -2000)
    scan.save_as(file)
    assert grey(file, 2).tolist() == [[0, 0], [51, 255]]


def test_a_dicom_lookup_table(tmp_path):
    table = pydicom.Dataset()
    table.add_new("LUTDescriptor", "US", [256, 0, 16])
    table.add_new("LUTData", "US", [257 * (value // 2) for value in range(256)])
    np.testing.assert_array_equal(grey(save_dicom(tmp_path / "a", RAMP, VOILUTSequence=[table])), RAMP // 2)


@pytest.mark.parametrize("function", ["LINEAR", "LINEAR_EXACT", "SIGMOID"])
def test_windows_agree_with_pydicom(tmp_path, function):
    file = save_dicom(tmp_path / "a", RAMP, WindowCenter=90, WindowWidth=20, VOILUTFunction=function)
    np.testing.assert_allclose(grey(file), apply_windowing(RAMP, pydicom.dcmread(file)), atol=0.51)


@pytest.mark.parametrize(
    "encoding", ["", "_RLE", "_bigendian", "_implicit", "_jp2klossless", "_jpeg_ls_lossless"]
)
def test_a_real_scan_in_each_encoding(encoding):
    scan = pydicom.dcmread(require(SHIPPED / "MR_small.dcm"))
    expected = (apply_windowing(scan.pixel_array, scan) + 2**15) / 257
    np.testing.assert_allclose(grey(require(SHIPPED / f"MR_small{encoding}.dcm"), 64), expected, atol=0.51)


@pytest.mark.parametrize("name", ["SC_rgb_rle", "SC_rgb_rle_16bit", "SC_ybr_full_422_uncompressed"])
def test_a_colour_dicom_starts_with_a_red_band(name):
    pixels = decode_image(require(SHIPPED / f"{name}.dcm"), (3, 100, 100))
    np.testing.assert_allclose(pixels[:, 4, 50], [255, 0, 0], atol=3)
