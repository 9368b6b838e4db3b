"""Compressed DICOM, and columns from its headers."""

from pathlib import Path

import imagecodecs
import numpy as np
import pydicom
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pydicom import uid
from pydicom.encaps import encapsulate

import fairfl_flower
from fairfl_flower.datasets.images.decoding import decode_image
from fairfl_flower.errors import UserError
from tests.images.made import RAMP, flat, read, save, save_dicom
from tests.support import require

# Read by path: pydicom's own look-up downloads the files that it lacks.
SHIPPED = Path(pydicom.__file__).parent / "data" / "test_files"
LOSSLESS = {
    uid.JPEGLosslessSV1: lambda words: imagecodecs.jpeg8_encode(words, lossless=True, bitspersample=16),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEG2000Lossless: lambda words: imagecodecs.jpeg2k_encode(words, codecformat="j2k", reversible=True),
}


def compressed(path, values, syntax, encoded, **elements):
    scan = pydicom.dcmread(save_dicom(path, values, **elements))
    scan.file_meta.TransferSyntaxUID, scan.PixelData = syntax, encapsulate([bytes(encoded)])
    scan.save_as(path)
    return path


@settings(max_examples=15)
@given(arrays(np.uint16, (9, 7)), st.sampled_from(list(LOSSLESS)), st.sampled_from([np.uint16, np.int16]))
def test_lossless_compression_changes_no_pixel(tmp_path_factory, words, syntax, kind):
    folder, values = tmp_path_factory.mktemp("scans"), words.view(kind)
    packed = compressed(folder / "packed", values, syntax, LOSSLESS[syntax](words))
    np.testing.assert_array_equal(
        decode_image(packed, (1, 9, 7)), decode_image(save_dicom(folder / "plain", values), (1, 9, 7))
    )


def test_twelve_bit_jpeg(tmp_path):
    values = RAMP * np.uint16(16)
    encoded = imagecodecs.jpeg8_encode(values, level=100, bitspersample=12)
    file = compressed(tmp_path / "a", values, uid.JPEGExtended12Bit, encoded, BitsStored=12, HighBit=11)
    np.testing.assert_allclose(decode_image(file, (1, 16, 16))[0], RAMP, atol=1)


@pytest.mark.parametrize("name", ["jpeg_gdcm", "jls_lossy_line", "jls_lossy_sample", "gdcm_KY"])
def test_other_encoders_colour_bands_match_their_original(name):
    original, ours = (
        decode_image(require(SHIPPED / f"SC_rgb_{each}.dcm"), (3, 100, 100)) for each in ("rle", name)
    )
    np.testing.assert_allclose(ours[:, 5::10].astype(int), original[:, 5::10], atol=4)


@pytest.mark.parametrize("name", ["JPGExtended", "JPEG-lossy"])
def test_a_real_twelve_bit_scan_looks_like_its_copy_in_jpeg_2000(name):
    scans = [decode_image(require(SHIPPED / f"{each}.dcm"), (1, 64, 16)) for each in (name, "JPEG2000")]
    assert np.corrcoef(*(scan.ravel() for scan in scans))[0, 1] > 0.9


@pytest.mark.parametrize("syntax", LOSSLESS)
def test_compressed_data_that_is_cut_short_or_too_large_is_named(tmp_path, syntax):
    words = np.random.default_rng(0).integers(0, 2**16, (32, 32), np.uint16)
    encoded = LOSSLESS[syntax](words)
    compressed(tmp_path / "a" / "cut.dcm", words, syntax, encoded[: len(encoded) // 2])
    compressed(tmp_path / "a" / "large.dcm", words[:4, :4], syntax, encoded)
    with pytest.raises(UserError, match=r"(?s)2 of 2 inputs cannot be read.*cut.dcm.*large.dcm"):
        read(tmp_path)


@pytest.fixture
def scans(tmp_path):
    """Each of 24 patients has two images. Women were scanned by one maker's device, and men by another's."""
    for number in range(48):
        patient = number // 2
        header = {
            "PatientID": f"00{patient}",
            "PatientSex": "FM"[patient % 2],
            "PatientAge": f"0{30 + patient}Y",
        }
        header |= {"Manufacturer": ("Acme", "Zenith")[patient % 2], "ManufacturerModelName": "One"}
        save_dicom(tmp_path / "ab"[patient // 2 % 2] / f"{number:02}.dcm", flat(number), **header)
    return tmp_path


def test_headers_give_patients_sites_and_groups(scans):
    roles = {"patient": "Patient ID", "site": "manufacturer", "groups": ["sex", {"PatientAge": [40]}]}
    dataset = {"name": "image-folder", "path": str(scans), **roles}
    counts = fairfl_flower.check(settings={"dataset": dataset, "model.name": "mlp"})["counts"]
    assert list(counts["train"]) == ["Acme", "Zenith"]
    assert sum(split["Acme"]["a/F/PatientAge<40"] for split in counts.values()) == 6
    assert sum(split["Zenith"]["b/M/PatientAge>=40"] for split in counts.values()) == 8
    assert all(n % 2 == 0 for split in counts.values() for site in split.values() for n in site.values())


def test_a_tables_column_comes_before_the_header(scans):
    (scans / "labels.csv").write_text("file,label,Sex\n03.dcm,x,woman\n00.dcm,y,man\n")
    details = read(scans, table="labels.csv", patient="patient_id", groups=["sex", "model"]).details
    assert details[["patient_id", "Sex", "model"]].values.tolist() == [
        ["001", "woman", "One"],
        ["000", "man", "One"],
    ]


def test_ages_are_whole_years(tmp_path):
    dates = {"PatientBirthDate": "19600302", "StudyDate": "20200301"}
    headers = [{"PatientAge": age} for age in ("045Y", "018M", "003W", "000D", "000Y", "")]
    for number, header in enumerate([*headers, dates, dates | {"PatientAge": "000Y"}]):
        save_dicom(tmp_path / "a" / f"{number}.dcm", flat(0), **header)
    ages = read(tmp_path, groups=[{"age": [40]}]).details["age"]
    np.testing.assert_array_equal(ages, [45, 1, 0, 0, np.nan, np.nan, 59, 59])


def test_an_image_without_a_patient_is_named(scans):
    save(scans / "a" / "photo.png", flat(0))
    with pytest.raises(UserError, match=r"no PatientID in the header of \S*photo.png\."):
        read(scans, patient="PatientID")


@pytest.mark.parametrize("role", [{"groups": ["PatientID"]}, {"site": "patient"}])
def test_ids_never_name_a_group_or_a_site(scans, role):
    with pytest.raises(UserError, match="each patient's id"):
        read(scans, **role)
