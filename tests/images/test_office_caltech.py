import tarfile
from collections import Counter

import pytest

from fairfl_flower.errors import UserError
from tests.images.made import read, save_all, shades
from tests.support import DATA, require


def test_the_published_set(tmp_path):
    with tarfile.open(require(DATA / "office_caltech_10" / "office-caltech-10-96px.tar.gz")) as archive:
        archive.extractall(tmp_path, filter="data")
    source = read(tmp_path, "office-caltech", image_size=4)
    assert Counter(source.details[source.site]) == {
        "amazon": 958,
        "caltech": 1123,
        "dslr": 157,
        "webcam": 295,
    }
    assert len(set(zip(source.details[source.site], source.labels, strict=True))) == 40
    assert not source.notes


def test_the_shared_classes_are_taken_from_office_31_and_caltech_256(tmp_path):
    office = [f"office/{site}/images/back_pack/1.jpg" for site in ("amazon", "dslr", "webcam")]
    caltech = [f"256_ObjectCategories/{name}/1.jpg" for name in ("041.coffee-mug", "010.beer-mug")]
    save_all(tmp_path, *office, *caltech, "office/dslr/images/bike_helmet/1.jpg")
    source = read(tmp_path, "office-caltech")
    classes = [source.classes[label] for label in source.labels]
    assert sorted(zip(shades(source.inputs), source.details["source"], classes, strict=True)) == [
        (0, "amazon", "backpack"),
        (1, "dslr", "backpack"),
        (2, "webcam", "backpack"),
        (3, "caltech", "mug"),
    ]
    assert source.notes[0].endswith("left out: 2.")


def test_a_missing_source_and_a_second_copy_are_named(tmp_path):
    save_all(tmp_path, *(f"{site}/mug/1.jpg" for site in ("amazon", "caltech10", "dslr")))
    with pytest.raises(UserError, match="no images of webcam"):
        read(tmp_path, "office-caltech")
    save_all(tmp_path, "webcam/mug/1.jpg", "copy/webcam/mug/1.jpg")
    with pytest.raises(UserError, match="both copy/webcam/mug and webcam/mug"):
        read(tmp_path, "office-caltech")
