import hashlib
import tarfile

import numpy as np
import pytest

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.errors import UserError
from tests.images.made import read, save_all, shades
from tests.support import DATA, ROOT, require

HEADER = (
    "Image Index,Finding Labels,Follow-up #,Patient ID,Patient Age,Patient Gender,View Position,"
    "OriginalImage[Width,Height],OriginalImagePixelSpacing[x,y],"
)
FINDINGS = ("No Finding", "Effusion|Pneumonia", "Pleural_Thickening|Effusion", "Pneumothorax")


def made(folder, ages=(50,) * 4, findings=FINDINGS, header=HEADER, name="Data_Entry_2017.csv"):
    save_all(folder, *(f"images_00{k // 2 + 1}/images/{k}.png" for k in range(4)))
    rows = [f"{k}.png,{findings[k]},0,{k // 2},{ages[k]},M,PA,2500,2048,0.1,0.1" for k in range(4)]
    (folder / name).write_text("\n".join([header, *rows]))
    return folder


@pytest.fixture(scope="module")
def subset(tmp_path_factory):
    with tarfile.open(require(DATA / "nih_chestxray14" / "nih-chestxray14-subset.tar.gz")) as archive:
        archive.extractall(folder := tmp_path_factory.mktemp("nih"), filter="data")
    return folder


@pytest.mark.parametrize(
    ("task", "labels", "last"),
    [
        (None, [0, 2, 1, 1], "pneumonia"),
        ("Effusion", [0, 1, 1, 0], "effusion"),
        ("pleural thickening", [0, 0, 1, 0], "pleural-thickening"),
    ],
)
def test_tasks(tmp_path, task, labels, last):
    source = read(made(tmp_path), "nih-chest-xray", task=task)
    assert (shades(source.inputs), source.labels.tolist(), source.classes[-1]) == ([0, 1, 2, 3], labels, last)


def test_the_first_releases_ages_and_the_tables_hash(tmp_path):
    source = read(made(tmp_path, ages=("058Y", "018M", "001D", "411Y")), "nih-chest-xray")
    np.testing.assert_allclose(source.details.age, [58, 1.5, 1 / 365.25, np.nan])
    digest = hashlib.sha256((tmp_path / "Data_Entry_2017.csv").read_bytes()).hexdigest()
    assert source.notes[0] == f"Labels: Data_Entry_2017.csv, SHA-256 {digest}."
    assert source.notes[1].endswith("over 110 count as unknown: 1.")


def test_the_newer_table_and_the_published_test_list_are_used(tmp_path):
    made(tmp_path, (7,) * 4, header=HEADER.replace("Gender", "Sex"), name="Data_Entry_2017_v2020.csv")
    (tmp_path / "test_list.txt").write_bytes(b"2.png\r\n3.png\r\n")
    source = read(made(tmp_path), "nih-chest-xray")
    assert source.details.iloc[3].to_dict() == {"patient": "1", "sex": "M", "view": "PA", "age": 7}
    assert source.test.tolist() == [False, False, True, True]


def test_faults_are_named_together(tmp_path):
    made(tmp_path, findings=("Mass", "Pnuemonia", "", "Mass"))
    (tmp_path / "images_002/images/3.png").unlink()
    with pytest.raises(UserError, match=r"(?s)finding in row 3, 4.*row 5: there is no image 3\.png"):
        read(tmp_path, "nih-chest-xray")
    with pytest.raises(UserError, match="Did you mean 'effusion'"):
        read(tmp_path, "nih-chest-xray", task="efusion")


def test_no_real_patient_crosses_a_split_or_a_site(subset):
    experiment = Experiment(dataset={"name": "nih-chest-xray", "path": subset, "image_size": 16})
    sites = simulated_sites(experiment, fresh=True).values()
    source = next(iter(sites)).source
    assert np.bincount(source.labels).tolist() == [1078, 1229, 160]
    parts = [source.details.patient[rows] for site in sites for rows in site.rows.values()]
    assert (sum(map(len, parts)), sum(part.nunique() for part in parts)) == (2467, 1681)


def test_the_recipe_runs_on_real_images(subset, tmp_path, quick_run):
    lines = (subset / "nih" / "Data_Entry_2017_v2020.csv").read_text().splitlines()
    (table := tmp_path / "few.csv").write_text("\n".join(lines[::40]))
    dataset = {"dataset.path": str(subset), "dataset.table": str(table), "dataset.image_size": 8}
    short = {"clients.count": 1, "training.rounds": 1}
    summary = quick_run(dataset | short, ROOT / "datasets" / "nih-chest-xray.yaml")
    assert (summary["model"], summary["rounds_completed"]) == ("resnet34", 1)
    assert "pneumonia/F" in summary["sites"]["site-0"]["groups"]
    assert "few.csv, SHA-256" in str(summary["notes"])
