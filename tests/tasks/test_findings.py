"""Several findings an example: reading them, the figures, and every way of running."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.metrics import recall_score, roc_auc_score
from torch.nn.functional import binary_cross_entropy_with_logits

import fairfl_flower
from fairfl_flower import UserError
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import read_source
from fairfl_flower.tasks.findings import Findings
from tests.methods.runs import strategy
from tests.support import QUICK, assert_same_weights
from tests.tasks.made import BRIEF, FINDINGS, METHODS, findings_settings, patients, save


@pytest.fixture
def rows():
    return patients()


@pytest.fixture
def settings(rows, tmp_path):
    rows.to_csv(tmp_path / "rows.csv", index=False)
    return findings_settings(tmp_path / "rows.csv")


@pytest.fixture(scope="module")
def finished(tmp_path_factory):
    """A run, and its test rows with what `predict` makes of them."""
    folder, rows = tmp_path_factory.mktemp("findings"), patients()
    rows.assign(region=np.where(rows.y > 0, "east", "west")).to_csv(folder / "rows.csv", index=False)
    settings = findings_settings(folder / "rows.csv") | {"dataset.audit": ["region"]}
    summary = fairfl_flower.run(settings=QUICK | settings, out=folder / "run")
    predicted = pd.DataFrame(fairfl_flower.predict(folder / "run", folder / "rows.csv"))
    return summary, rows.join(predicted).query("part == 'test'")


def read(tmp_path, text, **keys):
    (tmp_path / "t.csv").write_text(text)
    return read_source(DatasetSettings(name="csv", path=tmp_path / "t.csv", **keys))


def test_unknown_entries_enter_neither_the_loss_nor_its_gradient():
    outputs = torch.tensor([[2.0, -1, 0.5], [0.3, 4, -2]], requires_grad=True)
    targets = torch.tensor([[1, 0, -1], [-1, -1, -1]], dtype=torch.int8)
    losses = Findings(tuple(FINDINGS), ("",)).losses(outputs, targets)
    expected = binary_cross_entropy_with_logits(outputs[0, :2], torch.tensor([1.0, 0]), reduction="sum") / 3
    assert losses.tolist() == pytest.approx([expected.item(), 0])
    losses.sum().backward()
    assert ((outputs.grad == 0) == (targets == -1)).all()


def test_figures_agree_with_scikit_learn(finished):
    summary, test = finished
    overall, aucs = summary["overall"], []
    for name in FINDINGS:
        known, found = test[test[name] >= 0], overall["findings"][name]
        truth, chances = known[name], known[f"p_{name}"]
        aucs.append(roc_auc_score(truth, chances))
        assert (found["n"], found["auc"]) == (len(known), pytest.approx(aucs[-1], abs=1e-3))
        assert found["sensitivity"] == pytest.approx(recall_score(truth, chances > 0.5))
        assert found["specificity"] == pytest.approx(recall_score(truth, chances > 0.5, pos_label=0))
        women, east = known[known.sex == "F"], known[known.y > 0]
        cell = overall["groups"][f"{name}/F"]
        assert cell["n"] == women[name].sum()
        assert cell["auc"] == pytest.approx(roc_auc_score(women[name], women[f"p_{name}"]), abs=2e-3)
        assert found["attributes"]["region"]["east"]["n"] == len(east)
    assert overall["auc"] == pytest.approx(np.mean(aucs), abs=1e-3)
    assert overall["auc"] > 0.8


def test_underdiagnosis_is_the_ill_called_free_of_all(finished):
    summary, test = finished
    ill, found = test[(test[FINDINGS] == 1).any(axis=1)], summary["overall"]["underdiagnosis"]
    missed = ill.prediction == "no finding"
    assert (found["n"], found["missed"]) == (len(ill), missed.sum())
    for sex, rate in missed.groupby(ill.sex).mean().items():
        assert found["attributes"]["sex"][sex]["rate"] == pytest.approx(rate)
    page = (summary["folder"] / "report.html").read_text()
    assert f"it calls {missed.sum()} of {len(ill)}" in page
    assert "effusion" in (summary["folder"] / "model-card.md").read_text()


def test_a_column_for_the_healthy_is_no_illness():
    odds, truths = Findings(("NORM", "MI"), ("",)).questions(torch.tensor([[3.0, -1]]), np.array([[1, 0]]))
    assert (odds[0, -1], truths[0, -1]) == (-1, 0)


def test_the_report_says_whose_loss_it_draws(finished):
    page = Path(finished[0]["folder"], "report.html").read_text(encoding="utf-8")
    assert "The loss is that of the examples with a finding" in page


def test_export_and_evaluate_agree_with_the_run(finished, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    summary, test = finished
    test = test.assign(region=np.where(test.y > 0, "east", "west"))
    session = onnxruntime.InferenceSession(fairfl_flower.export(summary["folder"], raw=True))
    (chances,) = session.run(None, {each.name: test[each.name].to_numpy() for each in session.get_inputs()})
    np.testing.assert_allclose(chances, test[[f"p_{name}" for name in FINDINGS]], atol=1e-4)
    test.to_csv(tmp_path / "new.csv", index=False)
    again = fairfl_flower.evaluate(
        summary["folder"], settings={"dataset.path": str(tmp_path / "new.csv")}, out=tmp_path / "again"
    )
    assert again["overall"]["auc"] == pytest.approx(summary["overall"]["auc"])


def test_each_finding_gets_a_threshold_that_every_use_applies(quick_run, settings, tmp_path):
    onnxruntime = pytest.importorskip("onnxruntime")
    (rows := patients(3000)).to_csv(tmp_path / "rows.csv", index=False)
    decision = {"sensitivity": 0.9, "calibrate": True}
    summary = quick_run(settings | {"decision": decision, "training.batch_size": 256, "training.rounds": 2})
    test = rows.join(pd.DataFrame(fairfl_flower.predict(summary["folder"], tmp_path / "rows.csv")))
    test = test.query("part == 'test'")
    called = np.column_stack([test.prediction.str.contains(name) for name in FINDINGS])
    for name, own in zip(FINDINGS, called.T, strict=True):
        found = summary["overall"]["findings"][name]
        assert found["sensitivity"] == pytest.approx(own[test[name] == 1].mean())
        assert found["sensitivity"] == pytest.approx(0.9, abs=0.1)
        assert found["calibration"]["predicted"] == pytest.approx(
            test[f"p_{name}"][test[name] >= 0].mean(), abs=0.01
        )
    ill = (test[FINDINGS] == 1).any(axis=1)
    assert summary["overall"]["underdiagnosis"]["missed"] == (~called[ill].any(axis=1)).sum()
    session = onnxruntime.InferenceSession(fairfl_flower.export(summary["folder"], raw=True))
    fed = {each.name: test[each.name].to_numpy() for each in session.get_inputs()}
    assert (session.run(["prediction"], fed)[0] == called).all()


def test_columns_and_names_give_the_same_findings(tmp_path):
    columns = read(tmp_path, "x,a,b\n1,1.0,yes\n2,0,No\n3,,-1\n4,0,TRUE\n5,0,1\n", findings=["a", "b"])
    names = read(tmp_path, "x,dx\n1,a | b\n2,No Finding\n3,\n4,b\n5,B|\n", findings="dx")
    for source in (columns, names):
        assert (source.classes, list(source.inputs)) == (("a", "b"), ["x"])
        assert source.targets.tolist() == [[1, 1], [0, 0], [-1, -1], [0, 1], [0, 1]]


def test_a_word_for_absent_is_no_findings_name(tmp_path):
    source = read(tmp_path, "x,dx\n1,a|b\n2,Negative\n3,no\n", findings="dx")
    assert (source.classes, source.targets.tolist()) == (("a", "b"), [[1, 1], [0, 0], [0, 0]])
    source = read(tmp_path, "x,dx\n1,0|b\n2,0\n", findings="dx", recode={"dx": {0: "a"}})
    assert (source.classes, source.targets.tolist()) == (("a", "b"), [[1, 1], [1, 0]])


def test_recode_settles_the_uncertain(tmp_path):
    source = read(tmp_path, "x,a\n1,-1.0\n2,\n3,0\n", findings="a", recode={"a": {-1: 1, "": 0}})
    assert source.targets.tolist() == [[1], [0], [0]]
    source = read(tmp_path, "x,dx\n1,edema|b\n2,edema\n", findings="dx", recode={"dx": {"edema": "oedema"}})
    assert (source.classes, source.targets.tolist()) == (("b", "oedema"), [[1, 1], [0, 1]])


@pytest.mark.parametrize(
    ("text", "findings", "message"),
    [
        ("x,a,b\n1,1,0\n2,0,2\n", ["a", "b"], "'b' has 2 in row 3"),
        ("x,a,b\n1,1,0\n2,0,1\n", ["a", "c"], "no column 'c'"),
        ("x,dx\n1,a\n2,b\n3,a;b\n", ["dx"], "has 'a;b'. Join findings with"),
        ("x,dx\n1,a\n2,a\n3,a;b\n", ["dx"], "has 'a;b'. Join findings with"),
        ("x,dx\n1,\"['a', 'b']\"\n2,['a']\n", ["dx"], "Join findings with"),
        ("x,dx\n1,0|2\n2,1\n", ["dx"], "'0' by itself means absent"),
        ("x,dx\n1,a|uncertain\n2,b\n", ["dx"], "'uncertain' by itself means"),
        ("x,dx\n1,No Finding\n2,none\n", ["dx"], "'dx' names no finding"),
    ],
)
def test_bad_columns_are_named(tmp_path, text, findings, message):
    with pytest.raises(UserError, match=message):
        read(tmp_path, text, findings=findings)


@pytest.mark.parametrize(("entry", "message"), [(0, "no positive"), (1, "no negative")])
def test_a_finding_that_cannot_be_learned_is_named(rows, settings, tmp_path, entry, message):
    rows.assign(oedema=entry).to_csv(tmp_path / "rows.csv", index=False)
    with pytest.raises(UserError, match=f"'oedema' has {message}"):
        fairfl_flower.check(settings=settings)


def test_sites_that_label_different_findings_train_together(quick_run, rows, settings, tmp_path):
    for ward, lacking in (("a", "mass"), ("b", "effusion")):
        rows[rows.ward == ward].drop(columns=[lacking, "ward"]).to_csv(tmp_path / f"{ward}.csv", index=False)
    where = {"path": str(tmp_path), "sites": {"a": "a.csv", "b": "b.csv"}, "site": None}
    summary = quick_run(settings | {"dataset": settings["dataset"] | where})
    assert summary["sites"]["a"]["findings"]["mass"]["n"] == 0
    assert min(each["auc"] for each in summary["overall"]["findings"].values()) > 0.75


def test_images_take_their_findings_from_a_table(tmp_path):
    for name in "pq":
        save(tmp_path / f"{name}.png", np.zeros((8, 8), np.uint8))
    (tmp_path / "t.csv").write_text("file,dx\nq.png,a|b\np.png,a\n")
    source = read_source(DatasetSettings(name="image-folder", path=tmp_path, table="t.csv", findings="dx"))
    assert source.targets.tolist() == [[1, 1], [1, 0]]


@pytest.mark.parametrize("name", METHODS)
def test_methods_that_use_groups_or_scores_run(quick_run, settings, name):
    summary = quick_run(settings | strategy(name) | {"strategy.name": name} | BRIEF)
    assert not [event for event in summary["events"] if event["kind"] in ("failed", "rejected")]
    assert summary["overall"]["auc"] > 0.6


@pytest.mark.parametrize(
    "more", [{"strategy.name": "fedntd"}, {"decision.positive": "mass"}, {"dataset.rare_classes.mass": 0.5}]
)
def test_what_needs_one_class_says_so(settings, more):
    with pytest.raises(UserError, match="needs one class for each example"):
        fairfl_flower.check(settings=settings | more)


def test_a_stopped_run_resumes_to_the_same_model(quick_run, settings, tmp_path):
    def stop(finished, planned):
        if finished == 2:
            raise KeyboardInterrupt

    settings |= {"strategy.name": "mwr"}
    with pytest.raises(KeyboardInterrupt):
        quick_run(settings, out=tmp_path / "stopped", on_round=stop)
    assert_same_weights(fairfl_flower.resume(tmp_path / "stopped"), quick_run(settings))


def test_folds_test_every_record(quick_run, rows, settings):
    summary = quick_run(
        settings | {"dataset": settings["dataset"] | {"split": None, "drop": "part", "folds": 2}}
    )
    assert summary["overall"]["findings"]["mass"]["n"] == (rows.mass >= 0).sum()


def test_a_small_cell_cannot_be_found_by_subtraction(quick_run, rows, settings):
    sizes = rows.query("part == 'test' and ward == 'a'").groupby("sex").oedema.sum()
    site = quick_run(settings | {"privacy.min_count": int(sizes.min()) + 1})["sites"]["a"]
    cells = site["findings"]["oedema"]["groups"]
    assert [cells[f"{answer}/{sizes.idxmin()}"]["n"] for answer in ("absent", "present")] == [None, None]
    assert site["groups"][f"oedema/{sizes.idxmin()}"]["n"] is None


def test_the_terminal_shows_each_finding(command, settings, tmp_path):
    import yaml

    (tmp_path / "e.yaml").write_text(
        yaml.safe_dump({"dataset": settings["dataset"], "model": {"name": "linear"}})
    )
    assert "effusion/F" in command("check", "e.yaml").out
    out = command("run", "e.yaml", "--set", "training.rounds=1", "--set", "runtime.workers=1").out
    assert "Under-diagnosis" in out
    assert "Each finding" in out
