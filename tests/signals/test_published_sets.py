"""On parts of the real PTB, PTB-XL and LGG sets, whose counts come from their tables."""

import shutil
import tarfile

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from fairfl_flower import check
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.errors import UserError
from tests.support import DATA, ROOT, require


def unpack(archive, tmp_path_factory):
    folder = tmp_path_factory.mktemp("published")
    with tarfile.open(require(DATA / archive)) as file:
        file.extractall(folder, filter="data")
    return folder


@pytest.fixture(scope="module")
def ptb(tmp_path_factory):
    return unpack("ptb/ptbdb-sample.tar.xz", tmp_path_factory)


@pytest.fixture(scope="module")
def ptb_xl(tmp_path_factory):
    """The first 300 records."""
    folder = unpack("ptb/ptb-xl-subset.tar.xz", tmp_path_factory)
    table = folder / "ptb-xl" / "ptbxl_database.csv"
    table.write_bytes(b"".join(table.read_bytes().splitlines(keepends=True)[:301]))
    return folder


@pytest.fixture(scope="module")
def lgg(tmp_path_factory):
    return unpack("brain_mri/lgg-segmentation-subset.tar.xz", tmp_path_factory)


def read(name, path, **keys):
    return read_source(DatasetSettings(name=name, path=path, **keys))


def class_names(source):
    return [source.classes[label] for label in source.labels]


def test_ptb_reads_twelve_leads_and_the_header_comments(ptb):
    source = read("ptb", ptb, sample_rate=1000, seconds=2)
    assert source.inputs.shape == (4, 12, 2000)
    # The headers' first values over their gain.
    np.testing.assert_allclose(source.inputs[0, :3, 0], np.array([-489, -458, 31]) / 2000)
    assert class_names(source) == ["Myocardial infarction"] * 4
    assert source.details["age"].tolist() == [81, 58, 63, 67]
    assert source.details["sex"].tolist() == ["female", "female", "male", "male"]
    assert source.details[source.patient].nunique() == 4


def test_ptb_class_rule(ptb, tmp_path):
    shutil.copytree(ptb, tmp_path, dirs_exist_ok=True)
    reasons = ["Heart failure (NYHA 3)", "n/a", "Stable angina", "Healthy control"]
    for header, reason in zip(sorted(tmp_path.rglob("*.hea")), reasons, strict=True):
        header.write_text(header.read_text().replace(": Myocardial infarction", f": {reason}"))
    source = read("ptb", tmp_path)
    assert class_names(source) == ["Heart failure", "Other", "Healthy control"]
    assert source.details["age"].tolist() == [81, 63, 67]
    assert source.notes[0] == "1 of 4 records give no reason for admission and were left out."
    assert class_names(read("ptb", tmp_path, task="Infarction")) == ["Healthy control"]


def test_the_ptb_recipe_runs(ptb, quick_run):
    """All four records are infarctions, so this shows that a run completes, and nothing of learning."""
    settings = {
        "dataset.path": str(ptb),
        "clients.count": 1,
        "clients.partition.min_size": 2,
        "training.rounds": 1,
    }
    summary = quick_run(settings, ROOT / "datasets" / "ptb.yaml")
    groups = summary["sites"]["site-0"]["groups"]
    assert groups["Myocardial infarction"]["n"] == 1
    assert groups["Healthy control"]["tpr"] is None


def test_ptb_xl_tasks_folds_and_details(ptb_xl):
    source = read("ptb-xl", ptb_xl)
    assert source.inputs.shape[1:] == (12, 1000)
    np.testing.assert_allclose(source.inputs[0, :3, 0], [-0.119, -0.055, 0.064])
    first = source.details.iloc[0]
    assert (first[source.patient], first["sex"], first["age"]) == (15709, "female", 56)
    assert source.details["age"].max() == 90
    assert set(source.details["strat_fold"][source.test]) == {10}
    assert set(source.details["strat_fold"][source.validation]) == {9}
    single = dict(zip(source.details["ecg_id"], class_names(source), strict=True))
    binary = read("ptb-xl", ptb_xl, task="mi")
    against_rest = dict(zip(binary.details["ecg_id"], class_names(binary), strict=True))
    # NORM; IMI; AFLT and AFIB, neither diagnostic; NDT; IMI and NST_.
    records = (1, 8, 17, 22, 39)
    assert [single.get(record) for record in records] == ["NORM", "MI", None, "STTC", None]
    assert [against_rest.get(record) for record in records] == ["not MI", "MI", None, "not MI", "MI"]
    assert sum(int(note.split()[0]) for note in source.notes) == 300 - len(single)


@pytest.mark.parametrize(
    ("keys", "message"), [({"task": "STT"}, "Did you mean 'STTC'"), ({"sample_rate": 250}, "records500")]
)
def test_ptb_xl_explains_what_it_cannot_do(ptb_xl, keys, message):
    with pytest.raises(UserError, match=message):
        read("ptb-xl", ptb_xl, **keys)


def test_the_ptb_xl_recipe_runs(ptb_xl, quick_run):
    settings = {"dataset.path": str(ptb_xl), "dataset.seconds": 1, "clients.count": 2, "training.rounds": 1}
    summary = quick_run(settings, ROOT / "datasets" / "ptb-xl.yaml")
    tested = sum(group["n"] for group in summary["overall"]["groups"].values())
    assert tested == read("ptb-xl", ptb_xl).test.sum()


def test_ptb_xl_splits_by_device_and_by_site(ptb_xl, tmp_path):
    def sites(folder, column):
        settings = {"dataset": {"name": "ptb-xl", "path": folder, "site": column, "seconds": 1}}
        found = check(settings=settings | {"model.name": "linear"})
        return {site: sum(counts.values()) for site, counts in found["counts"]["train"].items()}, found

    by_device, _ = sites(ptb_xl, "Device")
    assert {"CS-12 E", "others"} <= set(by_device)
    assert min(by_device.values()) >= 10

    table = shutil.copytree(ptb_xl, tmp_path / "copy") / "ptb-xl" / "ptbxl_database.csv"
    frame = pd.read_csv(table)
    frame.assign(site=frame["site"].mask(frame["ecg_id"] == 1)).to_csv(table, index=False)
    by_site, found = sites(table.parent, "site")
    assert set(by_site) == {"site-0", "site-1", "others"}
    assert any("1 of 300 records have no site" in note for note in found["warnings"])


def test_lgg_labels_slices_by_their_masks(lgg):
    source = read("lgg", lgg, image_size=96)
    assert np.bincount(source.labels).tolist() == [401, 369]
    institutions = source.details["institution"].value_counts().to_dict()
    assert institutions == {"DU": 315, "HT": 238, "CS": 112, "FG": 98, "EZ": 7}
    assert source.details[source.patient].nunique() == 110
    assert source.details["age_at_initial_pathologic"][0] == 67
    with Image.open(min(lgg.rglob("*.tif"))) as first:
        np.testing.assert_array_equal(source.inputs[0].transpose(1, 2, 0), first)


def test_lgg_names_a_slice_or_mask_without_its_partner(lgg, tmp_path):
    case = shutil.copytree(min(lgg.rglob("TCGA_*9")), tmp_path / "TCGA_CS_4941_19960909")
    shutil.copy(lgg / "kaggle_3m" / "data.csv", tmp_path)
    next(case.glob("*_10_mask.tif")).unlink()
    next(case.glob("*_13.tif")).unlink()
    with pytest.raises(UserError, match=r"(?s)2 of 7.*_10_mask.tif is missing.*_13.tif: No such"):
        read("lgg", tmp_path)


def test_the_lgg_recipe_runs(lgg, quick_run):
    settings = {"dataset.path": str(lgg), "dataset.image_size": 16, "training.rounds": 1}
    summary = quick_run(settings, ROOT / "datasets" / "lgg.yaml")
    assert summary["rounds_completed"] == 1
    # Whole patients, of seven slices each.
    assert sum(group["n"] for group in summary["overall"]["groups"].values()) % 7 == 0


@pytest.mark.parametrize("name", ["ptb", "ptb-xl", "lgg", "fastmri"])
def test_a_wrong_folder_is_explained(name, tmp_path):
    for path, message in ((None, "not set"), (tmp_path / "absent", "no folder"), (tmp_path, "in or below")):
        with pytest.raises(UserError, match=f"dataset.path: .*{message}"):
            read(name, path)
