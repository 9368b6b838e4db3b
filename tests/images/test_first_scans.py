"""The usual mistakes with a folder of scans and a spreadsheet."""

import pytest
from PIL import Image

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.errors import UserError


@pytest.fixture
def read(tmp_path):
    for folder, name in (("ill", "007"), ("well", "008")):
        (tmp_path / folder).mkdir()
        Image.new("L", (8, 8)).save(tmp_path / folder / f"{name}.png")
    return lambda **keys: read_source(DatasetSettings(name="image-folder", path=tmp_path, **keys))


def test_a_compressed_nifti_volume_is_named(read, tmp_path):
    (tmp_path / "ill" / "head.nii.gz").write_bytes(b"volume")
    with pytest.raises(UserError, match=r"head\.nii\.gz"):
        read()


def test_a_wrong_column_and_lost_zeros_are_told_together(read, tmp_path):
    (tmp_path / "labels.csv").write_text("file,label,sex\n7,ill,F\n008,well,M\n")
    with pytest.raises(UserError, match=r"(?s)no column 'gender'.*no image 7 .there is 007.*leading zeros"):
        read(table="labels.csv", groups=["gender"])
