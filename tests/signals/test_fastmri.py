"""On files made in fastMRI's layout: the real ones need a data use agreement."""

from types import SimpleNamespace

import h5py
import numpy as np
import pytest

from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.datasets.readers.fastmri import read_new
from fairfl_flower.errors import UserError
from tests.support import ROOT


def write_scan(folder, name, slices=3, size=(24, 24), peak=1e-3, patient=None):
    """Slice k is evenly (k + 1) / slices of the peak."""
    (folder / "multicoil_train").mkdir(exist_ok=True)
    path = folder / "multicoil_train" / f"{name}.h5"
    with h5py.File(path, "w") as scan:
        scan["kspace"] = np.zeros((slices, 2, 8, 4), np.complex64)
        levels = np.arange(1, slices + 1) / slices * peak
        scan["reconstruction_rss"] = (levels[:, None, None] * np.ones(size)).astype(np.float32)
        scan.attrs.update(acquisition="AXFLAIR", patient_id=patient or f"id-{name}", max=peak)
    return path


def annotate(folder, reviewed, *rows):
    (folder / "Annotations").mkdir(exist_ok=True)
    header = "file,slice,study_level,x,y,width,height,label"
    (folder / "Annotations" / "brain.csv").write_text("\n".join([header, *rows]))
    (folder / "Annotations" / "brain_file_list.csv").write_text("\n".join(reviewed))


def read(folder):
    return read_source(DatasetSettings(name="fastmri", path=folder, image_size=16))


def test_slices_are_labelled_by_the_stated_rule(tmp_path):
    write_scan(tmp_path, "a", patient="same")
    write_scan(tmp_path, "b", patient=np.bytes_("same"), size=(32, 20), peak=4e-5)
    for name in "cde":
        write_scan(tmp_path, name)
    annotate(
        tmp_path,
        "abcdz",
        "a,1,No,3,4,5,6,Mass",
        "a,1,No,9,9,2,2,Edema",
        "a,2,No,3,4,5,6,Possible artifact",
        "b,0,Yes,,,,,Normal for age",
        "c,0,Yes,,,,,Global ischemia",
        "c,2,No,3,4,5,6,Lacunar infarct",
    )
    source = read(tmp_path)
    assert source.classes == ("normal", "abnormal")
    assert source.labels.tolist() == [0, 1, 0, 0, 0, 0, 1, 0, 0, 0]
    assert source.details["slice"].tolist() == [0, 1, 2, 0, 1, 2, 2, 0, 1, 2]
    assert source.details[source.patient].tolist() == ["same"] * 6 + ["id-c"] + ["id-d"] * 3
    assert source.inputs.shape == (10, 1, 16, 16)
    assert source.inputs[:, 0, 8, 8].tolist() == [85, 170, 255, 85, 170, 255, 255, 85, 170, 255]
    assert [note[:16] for note in source.notes] == [
        "1 volumes were l",
        "1 reviewed volum",
        "2 slices were le",
    ]


def test_unreadable_volumes_are_all_named(tmp_path):
    write_scan(tmp_path, "a")
    write_scan(tmp_path, "b").write_bytes(b"not HDF5")
    with h5py.File(write_scan(tmp_path, "c"), "a") as scan:
        del scan["reconstruction_rss"]
    with h5py.File(write_scan(tmp_path, "d"), "w") as scan:
        scan.create_dataset("reconstruction_rss", (1000, 10_000, 10_000), "f4", chunks=(1, 100, 100))
    annotate(tmp_path, "abcd", "a,1,No,3,4,5,6,Mass")
    with pytest.raises(UserError, match=r"(?s)3 of 4.*b\.h5.*c\.h5: it has no reconstr.*d\.h5.*limit"):
        read(tmp_path)


@pytest.mark.parametrize(
    ("reviewed", "row", "message"),
    [
        ("a", "a,3,No,3,4,5,6,Mass", "slice 3 of a"),
        ("a", "a,,No,3,4,5,6,Mass", "row 2 lacks"),
        ("z", "z,0,No,3,4,5,6,Mass", "covers none"),
    ],
)
def test_annotations_that_do_not_fit_are_explained(tmp_path, reviewed, row, message):
    write_scan(tmp_path, "a")
    annotate(tmp_path, reviewed, row)
    with pytest.raises(UserError, match=message):
        read(tmp_path)


def test_new_volumes_are_read_as_in_training(tmp_path):
    first = write_scan(tmp_path, "a")
    write_scan(tmp_path, "b", slices=2)
    annotate(tmp_path, "ab", "a,1,No,3,4,5,6,Mass")
    schema = SimpleNamespace(shape=(1, 16, 16))
    ids, images = read_new(DatasetSettings(), schema, first.parent)
    assert ids == ["a.h5:0", "a.h5:1", "a.h5:2", "b.h5:0", "b.h5:1"]
    np.testing.assert_array_equal(images, read(tmp_path).inputs)
    assert read_new(DatasetSettings(), schema, first)[0] == ids[:3]


def test_the_recipe_runs(tmp_path, quick_run):
    names = [f"scan{number}" for number in range(20)]
    for name in names:
        write_scan(tmp_path, name)
    annotate(tmp_path, names, *(f"{name},2,No,3,4,5,6,Mass" for name in names))
    settings = {"dataset.path": str(tmp_path), "dataset.image_size": 16, "clients.count": 2}
    summary = quick_run(settings | {"training.rounds": 1}, ROOT / "datasets" / "fastmri.yaml")
    assert summary["rounds_completed"] == 1
    assert [group["n"] for group in summary["overall"]["groups"].values()] == [8, 4]
