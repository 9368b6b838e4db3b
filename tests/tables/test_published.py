"""Adult and the MIMIC-II extracts: their layouts, and short runs on the real files."""

import shutil
import tarfile

import numpy as np
import pytest

import fairfl_flower
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.datasets.inputs import model_inputs
from fairfl_flower.datasets.readers import adult, icu_stays, mimic
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.errors import UserError
from tests.support import DATA, ROOT, require

STAY = """Time,Parameter,Value
00:00,RecordID,7
00:00,HR,80
00:00,Gender,-1
00:00,Age,54
00:00,ICUType,3
01:00,pH,735
02:00,HR,110
03:00,HR,95
"""


def unpacked(archive, folder):
    with tarfile.open(require(DATA / archive)) as files:
        files.extractall(folder, filter="data")
    return folder


def short_run(recipe, path, tmp_path, rounds):
    settings = {"dataset.path": path, "training.rounds": rounds, "runtime.workers": 1}
    summary = fairfl_flower.run(ROOT / "datasets" / recipe, settings=settings, out=tmp_path / "run")
    return summary, Schema.model_validate_json((summary["folder"] / "schema.json").read_text())


def test_adult(tmp_path):
    folder = unpacked("adult/adult.tar.xz", tmp_path) / "adult"
    summary, schema = short_run("adult.yaml", folder, tmp_path, rounds=4)
    site = summary["sites"]["site-0"]
    sizes = {group: cell["n"] for group, cell in site["groups"].items()}
    assert sum(sizes.values()) == 16_281
    assert sum(n for group, n in sizes.items() if group.startswith(">50K")) == 3846
    assert sum(n for group, n in sizes.items() if "/Female/" in group) == 5421
    assert site["balanced_accuracy"] > 0.65
    first = (folder / "adult.data").read_text().splitlines()[0]
    (tmp_path / "new.data").write_text(first.rpartition(",")[0])
    ids, rows = adult.read_new(DatasetSettings(name="adult"), schema, tmp_path / "new.data")
    assert (ids, model_inputs(schema, rows).shape) == (["1"], (1, *schema.shape))


def test_the_catheter_table(tmp_path):
    folder = require(DATA / "mimic/mimic2-iaccd")
    settings = DatasetSettings(name="mimic", task="catheter", path=folder)
    source = read_source(settings)
    assert dict(zip(source.classes, np.bincount(source.labels), strict=True)) == {
        "survived": 1493,
        "died": 283,
    }
    assert not {*mimic.LEAKING, "day_28_flg"} & set(source.inputs)
    weights = source.details.groupby("sex")["weight_first"].mean()
    assert weights["M"] > weights["F"] + 10
    summary, schema = short_run("mimic-catheter.yaml", folder, tmp_path, rounds=15)
    assert summary["sites"]["site-0"]["balanced_accuracy"] > 0.55
    ids, _ = mimic.read_new(settings, schema, folder / "full_cohort_data.csv")
    assert len(ids) == 1776


def test_challenge_2012(tmp_path):
    folder = unpacked("mimic/challenge-2012/set-a.tar.xz", tmp_path / "data")
    shutil.copy(DATA / "mimic/challenge-2012/Outcomes-a.txt", folder)
    summary, schema = short_run("mimic-challenge-2012.yaml", folder, tmp_path, rounds=10)
    # 72% of the published 577, 874, 1,481 and 1,068 stays.
    sizes = {name: site["training_examples"] for name, site in summary["sites"].items()}
    assert sizes == {"coronary": 416, "cardiac-surgery": 629, "medical": 1067, "surgical": 769}
    assert summary["overall"]["balanced_accuracy"] > 0.55
    (tmp_path / "new.txt").write_text(STAY)
    settings = DatasetSettings(name="mimic", task="challenge-2012")
    ids, rows = mimic.read_new(settings, schema, tmp_path / "new.txt")
    assert ids == ["7"]
    assert model_inputs(schema, rows).isfinite().all()


def test_a_stay_is_summarised(tmp_path):
    (tmp_path / "7.txt").write_text(STAY)
    frame, notes = icu_stays.read_stays([tmp_path / "7.txt"])
    assert frame.loc["7"].dropna().to_dict() == {
        "age": 54, "icu_type": "medical", "ventilated": 0,
        "HR_min": 80, "HR_max": 110, "HR_mean": 95, "HR_last": 95,
    }  # fmt: skip
    assert notes == ("1 implausible measurements count as missing.",)


def test_bad_stays_and_missing_outcomes_are_named(tmp_path):
    (tmp_path / "set-a").mkdir()
    (tmp_path / "Outcomes-a.txt").write_text("RecordID,In-hospital_death\n8,0\n")
    (tmp_path / "set-a/7.txt").write_text(STAY)
    settings = DatasetSettings(name="mimic", task="challenge-2012", path=tmp_path)
    with pytest.raises(UserError, match="no row for stay 7"):
        read_source(settings)
    (tmp_path / "set-a/8.txt").write_text(STAY + "04:00,HR")
    (tmp_path / "set-a/9.txt").write_text("")
    with pytest.raises(UserError, match=r"8\.txt, row 10.*\n.*9\.txt is not a stay"):
        read_source(settings)
