"""`model.continue_from` and `evaluate` at provisioned sites, whose lists never leave them."""

import json

import pytest

import fairfl_flower
from fairfl_flower.datasets.splitting.rosters import ROSTER
from fairfl_flower.spreadsheet import read_csv
from tests.continuing.quarters import shuffled, stays
from tests.deploy.in_process import InProcess, with_tables
from tests.tables.made import saved

OWN = {"name": "csv", "label": "outcome", "patient": "who", "drop": ["stay", "place"]}
RECIPE = {"dataset": OWN, "model.name": "linear", "training.rounds": 1, "training.lr": 0.3}
TABLES = {"north": stays(200, 0), "east": stays(100, 1)}


@pytest.fixture
def federation(tmp_path, monkeypatch):
    return with_tables(tmp_path, monkeypatch, TABLES, OWN)


def test_a_site_keeps_its_list_and_tells_only_counts_and_a_keyed_digest(federation, tmp_path):
    old = federation.submit(RECIPE, sites=["north"])
    saved(shuffled(TABLES["north"], stays(50, 2)), federation.bundle("north") / "stays.csv")
    later = fairfl_flower.evaluate(old["folder"], out=tmp_path / "later")
    assert later["overall"]["n"] == old["overall"]["n"] + 50
    assert later["evaluation"]["left_out"]["north"]["records"] == 200 - old["overall"]["n"]

    new = federation.submit(RECIPE | {"model.continue_from": old["folder"], "seed": 1})
    assert "200 records were in an earlier run" in new["notes"][1]
    assert (list(new["against_earlier"]["sites"]), new["against_earlier"]["left_out"]) == (list(TABLES), {})
    assert not list(new["folder"].rglob(ROSTER))
    then, tested, now = (
        json.loads((each["folder"] / "provenance.json").read_text())["data"]["north"]
        for each in (old, later, new)
    )
    assert then.startswith("hmac-")
    assert then != tested == now


def test_a_site_rebuilds_a_lost_list_only_from_unchanged_data(federation):
    old = federation.submit(RECIPE)
    for file in federation.path.rglob(ROSTER):
        file.unlink()
    saved(shuffled(TABLES["east"]), federation.bundle("east") / "stays.csv")
    new = federation.submit(RECIPE | {"model.continue_from": old["folder"], "seed": 1})
    assert list(new["against_earlier"]["left_out"]) == ["east"]
    for group, cell in old["sites"]["north"]["groups"].items():
        assert new["against_earlier"]["groups"][group]["old"] == cell["tpr"]


def test_a_site_with_a_budget_goes_on_counting_with_its_own_model(federation):
    saved(stays(900, 0), federation.bundle("north") / "stays.csv")
    federation.edit("north", privacy={"epsilon": 200})
    private = RECIPE | {"privacy.epsilon": 40, "strategy.name": "alone", "training.batch_size": 100}
    old = federation.submit(private, sites=["north"])
    new = federation.submit(private | {"model.continue_from": old["folder"]}, sites=["north"])
    assert new["privacy"]["north"]["all_runs"]["runs"] == 2
    compared = new["against_earlier"]["overall"]
    assert compared["old"] == pytest.approx(old["overall"]["balanced_accuracy"], abs=0.06)
    assert compared["old"] > 0.7


def test_a_site_that_withholds_its_results_compares_the_models_for_itself(tmp_path, monkeypatch):
    federation = InProcess(tmp_path, monkeypatch, ["site-0", "site-1", "site-2"], simulated=True)
    federation.edit("site-0", privacy={"secure_aggregation": True, "withhold_results": True})
    recipe = {"model.name": "linear", "training.rounds": 1, "privacy.secure_aggregation": True}
    recipe |= {"clients.count": 3, "clients.devices": None, "strategy.name": "fedavg"}
    old = federation.submit(recipe)
    (file,) = federation.bundle("site-0").glob("state/*/test-results.csv")
    new = federation.submit(recipe | {"model.continue_from": old["folder"], "training.lr": 1})
    assert new["against_earlier"]["left_out"] == {"site-0": "the test results are withheld"}
    (later,) = set(federation.bundle("site-0").glob("state/*/test-results.csv")) - {file}
    then, now = read_csv(file), read_csv(later)
    assert [row["tpr"] for row in then] == [row["earlier_tpr"] for row in now] != [row["tpr"] for row in now]
