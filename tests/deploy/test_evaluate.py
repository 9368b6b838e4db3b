"""`fairfl evaluate` at provisioned sites."""

import json
import time
from types import SimpleNamespace

import pytest

import fairfl_flower
from fairfl_flower import RunFailed
from fairfl_flower.deploy.oversight import waiting_grid
from tests.core.test_evaluate import cells, cells_by_predict
from tests.deploy.in_process import with_tables
from tests.tables.made import clinic

OWN = {"name": "csv", "label": "outcome", "groups": ["sex"]}
TABLES = {"north": clinic(120, 0), "east": clinic(1500, 1)}


@pytest.fixture
def federation(tmp_path, monkeypatch):
    """Has trained at north alone."""
    federation = with_tables(tmp_path, monkeypatch, TABLES, OWN)
    recipe = {"model.name": "linear", "training.rounds": 2, "training.lr": 0.3}
    federation.trained = federation.submit({"dataset": OWN, **recipe}, sites=["north"])
    return federation


def test_a_new_site_tests_all_its_records_and_an_old_one_its_test_split(federation, tmp_path):
    run = federation.trained
    new = fairfl_flower.evaluate(run["folder"], sites=["east"], out=tmp_path / "new")
    expected = cells_by_predict(run, TABLES["east"], federation.bundle("east") / "stays.csv")
    assert (cells(new["sites"]["east"]), new["warnings"]) == (expected, [])
    assert not list(federation.bundle("east").glob("state/*/memory-*"))
    old = fairfl_flower.evaluate(run["folder"], out=tmp_path / "old")
    assert old["overall"] == run["overall"]
    both = fairfl_flower.evaluate(run["folder"], federation=federation.path, out=tmp_path / "both")
    assert (cells(both["sites"]["north"]), both["warnings"]) == (cells(run["sites"]["north"]), [])


def test_a_site_with_a_budget_pays_for_it_and_keeps_its_own_split(federation, tmp_path):
    federation.edit("east", privacy={"epsilon": 10})
    folder = federation.trained["folder"]
    with pytest.raises(RunFailed, match=r"joins only runs that set privacy\.epsilon"):
        fairfl_flower.evaluate(folder, sites=["east"], out=tmp_path / "exact")
    summary = fairfl_flower.evaluate(
        folder, sites=["east"], settings={"privacy.epsilon": 4}, out=tmp_path / "out"
    )
    assert 0 < summary["privacy"]["east"]["all_runs"]["epsilon"] <= 4
    assert "test counts" in json.dumps(summary["privacy"]["east"]["covered"])
    assert summary["overall"]["count_noise"] > 0
    assert sum(n for n, _ in cells(summary["overall"]).values()) == pytest.approx(300, abs=100)
    assert any("dataset.test_share does not apply" in note for note in summary["notes"])


def test_it_resumes_once_an_absent_site_is_back(federation, tmp_path):
    federation.away = {"east"}
    with pytest.raises(RunFailed, match="east"):
        fairfl_flower.evaluate(federation.trained["folder"], sites=["east"], out=tmp_path / "out")
    federation.away = set()
    assert fairfl_flower.resume(tmp_path / "out")["sites"]["east"]["accuracy"] > 0.5


def test_approval_shows_a_test_and_the_site_then_refuses_to_train(federation, command, monkeypatch, tmp_path):
    shown = []

    def approve(_):
        shown.append(command("approve", federation.bundle("east")).out)
        command("approve", federation.bundle("east"), federation.run.experiment_id)

    federation.edit("east", approval="manual")
    monkeypatch.setattr(waiting_grid, "time", SimpleNamespace(monotonic=time.monotonic, sleep=approve))
    # As a server would that went on to send a model to train.
    monkeypatch.setattr("fairfl_flower.federation.method.MessageType", SimpleNamespace(EVALUATE="train"))
    with pytest.raises(RunFailed, match="it was asked only to test a finished model"):
        fairfl_flower.evaluate(federation.trained["folder"], sites=["east"], out=tmp_path / "out")
    assert "One test, on all the records" in shown[0]
    assert "Each round" not in shown[0]
