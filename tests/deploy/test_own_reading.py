"""A deployed site reads its table by its own file, and an experiment may only narrow the result."""

import json

import pytest

from fairfl_flower.deploy.terms import overruled
from fairfl_flower.runtime.experiments import load_experiment
from fairfl_flower.security.disclosure import Declined
from tests.deploy.in_process import InProcess
from tests.deploy.test_site_terms import OWN, STUDY, accepted, site_file
from tests.privacy.outside import Site
from tests.tables.made import clinic, saved

KEYS = {
    "sheet": "Other",
    "encoding": "cp1252",
    "separator": ";",
    "header": ["sex", "outcome"],
    "rename": {"hiv": "sex"},
    "missing": {"age": [47]},
    "recode": {"age": {47: 1000}},
    "multiply": {"age": 0.5},
}
BUDGET = {"privacy": {"epsilon": 8}}


@pytest.mark.parametrize("terms", [{}, BUDGET])
@pytest.mark.parametrize("under", ["dataset", "dataset.sites.north"])
def test_no_experiment_chooses_how_a_table_is_read(terms, under):
    site, plain = site_file(**terms), {"dataset.sites.north.path": "/n.csv"}
    asked = plain | {f"{under}.{key}": value for key, value in KEYS.items()}
    assert accepted(asked, site) == accepted(plain, site)
    notes = overruled(experiment := load_experiment(settings=STUDY | asked), site)
    assert [note.split()[2] for note in notes] == [f"dataset.{key}" for key in list(KEYS)[4:]]
    assert overruled(experiment, site_file(KEYS, **terms)) == ()


@pytest.mark.parametrize(
    ("own", "terms", "expected"),
    [({}, {}, "skip"), ({"unlabelled": "refuse"}, {}, "refuse"), ({}, BUDGET, "refuse")],
)
def test_an_experiment_skips_unlabelled_rows_only_where_the_site_leaves_it_open(own, terms, expected):
    assert accepted({"dataset.unlabelled": "skip"}, site_file(own, **terms)).dataset.unlabelled == expected


def test_features_are_those_that_both_list():
    site = site_file({"features": ["age", "body_weight"]})
    assert accepted({}, site).dataset.features == ["age", "body_weight"]
    assert accepted({"dataset.features": ["Body Weight", "hiv"]}, site).dataset.features == ["body_weight"]
    with pytest.raises(Declined, match="include none of hiv"):
        accepted({"dataset.features": ["hiv"]}, site)


def test_a_site_with_a_budget_narrows_by_names_alone(tmp_path):
    table = clinic(400).rename(columns={"weight": "kg", "ward": "Ward Name"})
    site = Site(tmp_path / "site", table, {"rename": {"kg": "weight"}}, epsilon=100)
    told = site.describe({"dataset.features": ["weight", "ward_name", "bed"], "dataset.drop": ["ward_name"]})
    assert [column["name"] for column in told["columns"]] == ["weight"]


def test_a_site_with_its_keys_trains_as_with_a_clean_file(tmp_path, monkeypatch):
    federation, south = InProcess(tmp_path, monkeypatch, ["north", "south"]), clinic(80, 1)
    for site, table in {"north": clinic(80), "south": south}.items():
        saved(table, federation.bundle(site) / "stays.csv")
        federation.edit(site, dataset=OWN | {"path": "stays.csv"})
    study = STUDY | {"dataset.features": ["weight", "sex"]}
    clean = federation.submit(study)
    export = south.assign(weight=south["weight"] * 2, outcome=south["outcome"] == "ill")
    export.rename(columns={"weight": "Maß"}).to_csv(
        federation.bundle("south") / "export.csv", index=False, encoding="cp1252"
    )
    own = {"path": "export.csv", "encoding": "cp1252", "rename": {"Maß": "weight"}}
    own |= {"multiply": {"weight": 0.5}, "recode": {"outcome": {"true": "ill", "false": "well"}}}
    federation.edit("south", dataset=OWN | own)
    found = federation.submit(study | {"dataset.multiply": {"weight": 3}})
    one, other = ((each["folder"] / "model.safetensors").read_bytes() for each in (clean, found))
    assert one == other
    features = json.loads((found["folder"] / "schema.json").read_text())["features"]
    assert [feature["name"] for feature in features] == ["weight", "sex"]
    assert "The experiment's dataset.multiply does not apply" in " ".join(found["notes"] + found["warnings"])
