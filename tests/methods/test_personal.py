"""What a site keeps for itself stays there, is what it is judged on, and reaches predict and export."""

import json
import shutil

import numpy as np
import onnxruntime
import pytest
import safetensors.numpy

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.federation.method import Method
from tests.deploy.in_process import InProcess
from tests.methods.runs import history, with_parts
from tests.support import ROOT, assert_same_weights, weights_of

NORMALISED = {"model.name": "tests.methods.plugins:normalised", "training.rounds": 2}
PERSONAL = [with_parts("alone"), with_parts("mwr", "ditto"), with_parts("mwr", "fedbn") | NORMALISED]


def own_weights(summary, site):
    return safetensors.numpy.load_file(summary["folder"] / "site-models" / f"{site}.safetensors")


@pytest.fixture
def opposed(table, tmp_path):
    """`x` is high in the ill at one ward, and low at the other."""
    rows, settings = table
    rows["ill"] = ((rows["x"] > 0.2) == (rows["ward"] == "a")).astype(int)
    rows.to_csv(tmp_path / "t.csv", index=False)
    return rows, settings | {"training.rounds": 12}


@pytest.fixture
def received(monkeypatch):
    """The names of all the arrays that reach the server in updates."""
    names, check = set(), Method._checked_update

    def watched(self, site, validation, sent, spool):
        names.update(sent.model)
        return check(self, site, validation, sent, spool)

    monkeypatch.setattr(Method, "_checked_update", watched)
    return names


def accuracy(rows, folder, inputs, **options):
    predicted = np.array([int(row["prediction"]) for row in fairfl_flower.predict(folder, inputs, **options)])
    return (predicted[rows.index] == rows["ill"]).mean()


def test_fedbn_worked_example(quick_run, table, received):
    rows, settings = table
    summary = quick_run(settings | NORMALISED | with_parts("fedavg", "fedbn"))
    train = rows[rows["part"] == "train"]
    scaled = (train[["x", "z"]] - train[["x", "z"]].mean()) / train[["x", "z"]].std(ddof=0)
    for ward, own in scaled.groupby(train["ward"]):
        found = own_weights(summary, ward)
        # Two full batches at momentum 0.1 leave 1 - 0.9^2 of the ward's own mean.
        assert found["0.running_mean"] == pytest.approx(0.19 * own.mean(), abs=1e-4)
        assert np.array_equal(found["1.weight"], weights_of(summary)["1.weight"])
    assert not np.allclose(*(own_weights(summary, ward)["0.weight"] for ward in "ab"))
    assert received == {"1.weight", "1.bias"}


@pytest.mark.parametrize("method", PERSONAL, ids=["alone", "ditto", "fedbn"])
def test_validation_the_test_and_predict_use_the_sites_own_model(quick_run, opposed, tmp_path, method):
    rows, settings = opposed
    summary = quick_run(settings | method | {"training.rounds": 12})
    for ward in "ab":
        assert history(summary).loc[(11, ward), "accuracy"] > 0.8
        test = rows[(rows["part"] == "test") & (rows["ward"] == ward)]
        predicted = accuracy(test, summary["folder"], tmp_path / "new.csv", site=ward)
        assert summary["sites"][ward]["accuracy"] == pytest.approx(predicted)
        assert predicted > 0.8


def test_a_method_that_keeps_nothing_has_only_the_global_model(quick_run, table):
    summary = quick_run(table[1] | {"training.rounds": 1} | with_parts("mwr", "fedprox"))
    assert (summary["personal"], summary["has_global_model"]) == (False, True)
    assert not (summary["folder"] / "site-models").exists()


def test_ditto_leaves_the_global_model_alone_and_without_its_pull_is_alone(quick_run, opposed, tmp_path):
    settings = opposed[1] | {"training.rounds": 3}
    ditto = quick_run(settings | with_parts("fedavg", {"ditto": {"mu": 0}}))
    assert_same_weights(ditto, quick_run(settings | with_parts("fedavg")))
    alone = quick_run(settings | with_parts("alone"))
    for name, array in own_weights(alone, "b").items():
        assert own_weights(ditto, "b")[name] == pytest.approx(array, abs=1e-6)
    assert fairfl_flower.predict(ditto["folder"], tmp_path / "new.csv")
    with pytest.raises(UserError, match=r"no global model.*--site"):
        fairfl_flower.predict(alone["folder"], tmp_path / "new.csv")


def test_a_site_that_is_too_small_to_train_alone_is_said_to_be_untrained(quick_run, table, tmp_path):
    rows, settings = table
    rows.loc[0, "ward"] = "tiny"
    rows.drop(columns="part").to_csv(tmp_path / "t.csv", index=False)
    dataset = settings["dataset"] | {"split": None, "folds": 2}
    summary = quick_run(settings | with_parts("alone") | {"dataset": dataset, "training.rounds": 1})
    assert {event["site"] for event in summary["events"] if "untrained" in event["text"]} == {"tiny"}
    assert own_weights(summary, "a").keys() == weights_of(summary).keys()


def test_personal_layers_survive_a_resume(quick_run, table, tmp_path):
    def stop(finished, planned):
        if finished == 2:
            raise KeyboardInterrupt

    settings = table[1] | NORMALISED | with_parts("mwr", ["fedbn", "scaffold"]) | {"training.rounds": 4}
    with pytest.raises(KeyboardInterrupt):
        quick_run(settings, out=tmp_path / "stopped", on_round=stop)
    resumed, whole = fairfl_flower.resume(tmp_path / "stopped"), quick_run(settings)
    np.testing.assert_equal(own_weights(resumed, "a"), own_weights(whole, "a"))


@pytest.fixture
def federation(opposed, tmp_path, monkeypatch):
    rows, settings = opposed
    fleet = InProcess(tmp_path, monkeypatch, ["a", "b"])
    dataset = {"name": "csv", "label": "ill", "split": "part"}
    for ward, own in rows.groupby("ward"):
        own.drop(columns="ward").to_csv(fleet.bundle(ward) / "t.csv", index=False)
        fleet.edit(ward, dataset=dataset | {"path": "t.csv"})
    return fleet, rows, settings | {"dataset": dataset}


def test_deployed_alone_sends_no_weights_and_leaves_each_site_its_model(federation, received, tmp_path):
    fleet, rows, settings = federation
    summary = fleet.submit(settings | with_parts("alone"))
    assert received == set()
    assert not (summary["folder"] / "site-models").exists()
    with pytest.raises(UserError, match="A deployed site keeps its own"):
        fairfl_flower.predict(summary["folder"], tmp_path / "new.csv", site="b")

    (own,) = fleet.bundle("b").glob("state/*/personal-model")
    assert any(f"{own.parent.name}/{own.name}" in note for note in summary["notes"])
    test = rows[(rows["part"] == "test") & (rows["ward"] == "b")]
    assert summary["sites"]["b"]["accuracy"] == pytest.approx(accuracy(test, own, tmp_path / "new.csv"))
    assert summary["sites"]["b"]["accuracy"] > 0.8
    with pytest.raises(UserError, match="holds the model of b"):
        fairfl_flower.predict(own, tmp_path / "new.csv", site="a")

    session = onnxruntime.InferenceSession(fairfl_flower.export(own))
    (exported,) = session.run(None, {"inputs": rows[["x", "z"]].to_numpy(np.float32)})
    predicted = [row["p_1"] for row in fairfl_flower.predict(own, tmp_path / "new.csv")]
    assert exported[:, 1] == pytest.approx(predicted, abs=1e-4)


def test_an_adapted_model_is_the_one_that_is_tested_used_and_evaluated(quick_run, opposed, tmp_path, caplog):
    rows, settings = opposed
    settings |= with_parts("mwr-plus") | {"decision": {"calibrate": True, "positive": 1}}
    summary = quick_run(settings)
    again = fairfl_flower.evaluate(summary["folder"], out=tmp_path / "again")
    test = rows[(rows["part"] == "test") & (rows["ward"] == "a")]
    own = accuracy(test, summary["folder"], tmp_path / "new.csv", site="a")
    assert summary["sites"]["a"]["adapted"]
    assert summary["sites"]["a"]["accuracy"] == again["sites"]["a"]["accuracy"] == pytest.approx(own)
    assert "are those of the site's own model" in again["notes"][0]
    assert "This is the shared model" not in caplog.text
    assert accuracy(test, summary["folder"], tmp_path / "new.csv") + 0.2 < own > 0.8
    assert "This is the shared model" in caplog.text
    assert "fine-tuned copy" in (summary["folder"] / "report.html").read_text()

    shared = quick_run(settings | {"strategy.adapt": False})
    assert_same_weights(summary, shared)
    assert not (shared["folder"] / "site-models").exists()


def test_a_deployed_site_keeps_the_model_that_it_adapted(federation, tmp_path):
    fleet, rows, settings = federation
    summary = fleet.submit(settings | with_parts("mwr-plus") | {"training.rounds": 6})
    with pytest.raises(UserError, match="A deployed site keeps its own"):
        fairfl_flower.predict(summary["folder"], tmp_path / "new.csv", site="a")
    (own,) = fleet.bundle("a").glob("state/*/personal-model")
    test = rows[(rows["part"] == "test") & (rows["ward"] == "a")]
    assert 0.8 < accuracy(test, own, tmp_path / "new.csv") == pytest.approx(summary["sites"]["a"]["accuracy"])
    assert fairfl_flower.export(own).exists()


def test_real_sites_refuse_pooling_and_parts_that_they_do_not_import(federation):
    fleet, _, settings = federation
    with pytest.raises(UserError, match="only in simulation"):
        fleet.submit(settings | with_parts("pooled"))
    with pytest.raises(UserError, match=r"strategy.with .* is not among the imports"):
        fleet.submit(settings | with_parts("mwr", "tests.methods.plugins:AFLFromSizes"))


def test_a_stored_personal_model_opens_and_a_newer_one_is_refused(tmp_path):
    folder = shutil.copytree(ROOT / "tests/fixtures/personal-model-v1", tmp_path / "own")
    (inputs := tmp_path / "new.csv").write_text("x,z\n-2,0\n2,0\n")
    assert [row["prediction"] for row in fairfl_flower.predict(folder, inputs)] == ["1", "0"]
    mark = json.loads((folder / "site.json").read_text())
    (folder / "site.json").write_text(json.dumps(mark | {"format_version": 2}))
    with pytest.raises(UserError, match="Upgrade"):
        fairfl_flower.predict(folder, inputs)
