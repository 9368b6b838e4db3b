"""Heart disease and eICU, from their files as published."""

import numpy as np
import pandas as pd
import pytest
import yaml

import fairfl_flower
from fairfl_flower.config import Experiment
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets.readers import eicu
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.errors import UserError
from tests.support import DATA, ROOT, require
from tests.tables.made import federation_of


def heart(**dataset):
    return federation_of({"name": "heart-disease", "path": require(DATA / "heart_disease")} | dataset)


def icu(**dataset):
    settings = {"name": "eicu", "path": require(DATA / "eicu_demo")} | dataset
    return simulated_sites(Experiment(dataset=settings), fresh=True)


def short_run(recipe, folder, tmp_path):
    settings = {"dataset.path": require(DATA / folder), "training.rounds": 4, "runtime.workers": 1}
    return fairfl_flower.run(ROOT / "datasets" / recipe, settings=settings, out=tmp_path / "run")


def test_the_heart_data_has_its_published_counts():
    sites, schema = heart(groups=["sex"])
    sizes = {name: len(data.pool) for name, data in sites.items()}
    assert sizes == {"cleveland": 303, "hungarian": 294, "switzerland": 123, "va": 200}
    source = sites["va"].source
    assert pd.crosstab(source.labels, source.inputs["sex"].array).to_numpy().tolist() == [
        [144, 267],
        [50, 459],
    ]
    assert (schema.groups[-1], len(schema.features)) == ("ill/M", 13)
    assert source.inputs["chol"].iloc[sites["switzerland"].pool].isna().all()


def test_flambys_split_is_reproduced_row_for_row():
    sites, schema = heart(task="FLamby", validation_share=0)
    found = {
        (name, line, split)
        for name, data in sites.items()
        for split, rows in data.rows.items()
        for line in data.source.inputs.index[rows]
    }
    assert found == set(
        pd.read_csv(DATA / "heart_disease/flamby_split.csv").itertuples(index=False, name=None)
    )
    assert len(schema.features) == 10


def test_a_hospital_may_hold_only_its_own_file():
    sites, _ = heart(sites={"long-beach": "processed.va.data", "ohio": "processed.cleveland.data"})
    assert [len(data.pool) for data in sites.values()] == [200, 303]


def test_the_heart_recipe_learns_and_predicts(tmp_path):
    summary = short_run("heart-disease.yaml", "heart_disease", tmp_path)
    assert summary["overall"]["balanced_accuracy"] > 0.7
    whole = DATA / "heart_disease/processed.va.data"
    (tmp_path / "new.data").write_text("\n".join(line[:-2] for line in whole.read_text().splitlines()))
    assert fairfl_flower.predict(summary["folder"], tmp_path / "new.data") == fairfl_flower.predict(
        summary["folder"], whole
    )


def test_every_eicu_hospital_is_a_site():
    sites = icu()
    source = sites["hospital-59"].source
    assert (len(sites), source.classes) == (186, ("survived", "died"))
    assert np.bincount(source.labels).tolist() == [2280, 212]
    assert any(not source.labels[data.pool].any() for data in sites.values())
    assert "Rows without a label are left out: 28." in source.notes
    assert source.inputs["age"].max() == 89
    assert source.inputs.select_dtypes("number").min().min() >= 0
    stay = source.details.set_index("patientunitstayid").loc[141765]
    assert (stay["ethnicity"], stay["apache_score"], stay["glucose"]) == ("Caucasian", 47, 61)
    assert stay["apache_prediction"] == pytest.approx(0.0358139, abs=1e-7)
    assert not {"ethnicity", "apache_score", "apache_prediction", "region"} & set(source.inputs)


def test_nothing_known_after_the_first_day_is_read_from_eicu(tmp_path):
    late = "discharge|died|actual|unabridged|los$|activetx"
    for file in require(DATA / "eicu_demo").glob("*.gz"):
        frame = pd.read_csv(file, dtype=str)
        kept = frame.loc[:, ~frame.columns.str.contains(late) | (frame.columns == eicu.OUTCOME)]
        if file.name.startswith("patient"):
            kept = kept.assign(patientunitstayid=kept["patientunitstayid"] + ".0")
        kept.rename(columns=str.upper).to_csv(tmp_path / file.stem, index=False)
    one, other = (icu(site="region", **given)["West"].source for given in ({}, {"path": tmp_path}))
    pd.testing.assert_frame_equal(one.details, other.details)
    assert eicu.OUTCOME not in icu(site="region", features=["age", eicu.OUTCOME])["West"].source.inputs


@pytest.mark.parametrize(
    ("separator", "stay", "cause"),
    [(";", "1,5", "must be as published"), (",", '"141,764"', "row 2: patientunitstayid should be plain")],
)
def test_an_eicu_table_that_could_not_be_joined_is_refused(tmp_path, separator, stay, cause):
    with pytest.raises(UserError, match=r"holds no patient\.csv\.gz"):
        eicu.read(DatasetSettings(path=tmp_path))
    names = [*eicu.PATIENT, eicu.OUTCOME]
    rows = (names, [stay, *["1"] * (len(names) - 1)])
    (tmp_path / "patient.csv").write_text("\n".join(map(separator.join, rows)))
    with pytest.raises(UserError, match=cause):
        eicu.read(DatasetSettings(path=tmp_path))


def test_hospitals_too_small_for_a_site_share_one(tmp_path):
    for file in require(DATA / "eicu_demo").glob("*.gz"):
        frame = pd.read_csv(file)
        if file.name.startswith("patient"):
            frame.loc[frame["patientunitstayid"] == 143870, "hospitalid"] = 999
        frame.to_csv(tmp_path / file.stem, index=False)
    sites = icu(path=tmp_path)
    assert (len(sites), sum(len(data.pool) for data in sites.values())) == (186, 2492)
    assert "2 hospitals share one site" in " ".join(sites["small hospitals"].notes)


def test_the_eicu_recipe_learns_and_predicts(tmp_path):
    summary = short_run("eicu.yaml", "eicu_demo", tmp_path)
    assert list(summary["sites"]) == ["Midwest", "Northeast", "South", "unknown region", "West"]
    assert summary["overall"]["balanced_accuracy"] > 0.55
    rows = fairfl_flower.predict(summary["folder"], DATA / "eicu_demo")
    assert (len(rows), rows[0]["id"]) == (2520, "141764")


def test_a_mark_that_check_finds_in_eicu_is_mended_by_the_line_that_it_prints(tmp_path):
    for file in require(DATA / "eicu_demo").glob("*.gz"):
        frame = pd.read_csv(file, dtype=str)
        if file.name.startswith("patient"):
            frame.loc[::4, "admissionweight"] = "999"
        frame.to_csv(tmp_path / file.stem, index=False)
    dataset = {"name": "eicu", "path": tmp_path, "site": "region"}
    printed = fairfl_flower.check(settings={"dataset": dataset})["warnings"]
    (mend,) = (yaml.safe_load(each.partition("\n")[2]) for each in printed if "\ndataset:" in each)
    assert mend == {"dataset": {"missing": {"admissionweight": [999]}}}
    inputs = icu(**dataset, **mend["dataset"])["West"].source.inputs
    assert inputs["admissionweight"].max() < 999
    assert inputs["glucose"].min() > 0


def test_a_users_marks_add_to_the_heart_datas_own():
    inputs = heart(missing={"oldpeak": [0]})[0]["va"].source.inputs
    assert not (inputs[["oldpeak", "chol"]] == 0).any(axis=None)
    with pytest.raises(UserError, match="oldpeek"):
        heart(missing={"oldpeek": [0]})
