"""Cross-validation on provisioned sites."""

import time
from types import SimpleNamespace

import pytest

import fairfl_flower
from fairfl_flower import RunFailed
from fairfl_flower.deploy.oversight import waiting_grid
from fairfl_flower.runtime import cross_validation
from tests.deploy.in_process import InProcess
from tests.support import assert_same_weights
from tests.tables.made import clinic, saved

OWN = {"name": "csv", "label": "outcome", "path": "stays.csv"}
STUDY = {"dataset.name": "csv", "dataset.label": "outcome", "dataset.folds": 2, "training.rounds": 1}
SIZES = {"north": 60, "south": 40, "hut": 2}


@pytest.fixture
def federation(tmp_path, monkeypatch):
    federation = InProcess(tmp_path, monkeypatch, list(SIZES))
    for seed, (site, rows) in enumerate(SIZES.items()):
        saved(clinic(rows, seed), federation.bundle(site) / "stays.csv")
        federation.edit(site, dataset=OWN)
    return federation


def records_tested(summary):
    return {
        site: sum(cell["n"] for cell in each["groups"].values()) for site, each in summary["sites"].items()
    }


def test_it_gives_the_simulations_results_as_one_experiment(federation, tmp_path, monkeypatch):
    deployed = federation.submit(STUDY)
    monkeypatch.undo()
    files = {site: str(federation.bundle(site) / "stays.csv") for site in SIZES}
    simulated = fairfl_flower.run(
        settings=STUDY | {"dataset.sites": files, "runtime.workers": 1}, out=tmp_path / "simulated"
    )
    assert records_tested(deployed) == SIZES
    assert deployed["sites"] == simulated["sites"]
    assert_same_weights(deployed, simulated)
    assert len(list(federation.bundle("north").glob("state/**/experiment.json"))) == 1


def test_data_that_changes_between_folds_stops_the_run_until_it_is_restored(federation, monkeypatch):
    file, run_fold = federation.bundle("south") / "stays.csv", cross_validation._run_fold

    def run_fold_and_change(grid, fold):
        run_fold(grid, fold)
        saved(clinic(40, 9), file)

    monkeypatch.setattr(cross_validation, "_run_fold", run_fold_and_change)
    with pytest.raises(RunFailed, match="south: its data has changed"):
        federation.submit(STUDY)
    monkeypatch.setattr(cross_validation, "_run_fold", run_fold)
    saved(clinic(40, 1), file)
    assert records_tested(federation.resume()) == SIZES


def test_a_site_that_misses_a_folds_test_is_named(federation):
    def leave(finished):
        federation.away = {"south"} if finished and not federation.run.folds[0].completed else set()

    federation.after_round = leave
    # It is back in time to describe the second fold.
    online = federation._online
    federation._online = lambda: list(federation.nodes) if federation.run.folds[0].completed else online()
    summary = federation.submit(STUDY)
    assert records_tested(summary) == SIZES | {"south": 20}
    assert "south sent no results for fold 1, so those records are in no figure." in summary["warnings"]


def test_a_site_with_its_own_test_rows_declines(federation):
    saved(clinic(60).assign(part=["train", "test"] * 30), federation.bundle("north") / "stays.csv")
    federation.edit("north", dataset=OWN | {"split": "part"})
    with pytest.raises(RunFailed, match="would train on the rows"):
        federation.submit(STUDY, sites=["north"])


def test_one_approval_covers_every_fold(federation, command, monkeypatch):
    approvals = []

    def approve(_):
        approvals.append(command("approve", federation.bundle("north"), federation.run.experiment_id).status)

    federation.edit("north", approval="manual")
    monkeypatch.setattr(waiting_grid, "time", SimpleNamespace(monotonic=time.monotonic, sleep=approve))
    assert records_tested(federation.submit(STUDY)) == SIZES
    assert approvals == [0]
