"""Calibration and thresholds: how they are fitted, and that every use of the model applies them."""

import numpy as np
import onnxruntime
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, ndtr
from sklearn import metrics
from sklearn.calibration import _sigmoid_calibration

import fairfl_flower as fairfl
from fairfl_flower.config.decision import DecisionSettings
from fairfl_flower.federation.decision import fit_rules
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.protocol.rule import Rule
from tests.clinical.wards import patients, predicted, study
from tests.report.pages import Page
from tests.support import assert_same_weights


def scores(odds, labels):
    return ScoreCounts.tally(np.c_[0 * odds, odds], np.asarray(labels, int), 1)


def fitted(sites, **keys):
    warnings = []
    settings = DecisionSettings(positive="1", **keys)
    return *fit_rules(settings, Rule(positive=1), sites, warnings.append), warnings


@settings(max_examples=15)
@given(st.integers(0, 1000), st.floats(0.5, 3), st.floats(-2, 2))
def test_calibration_is_scikit_learns_platt_scaling(seed, slope, intercept):
    rng = np.random.default_rng(seed)
    odds = rng.normal(0, 1.5, 500)
    labels = rng.random(500) < expit(slope * odds + intercept)
    rule, _, _ = fitted(
        {"a": scores(odds[:99], labels[:99]), "b": scores(odds[99:], labels[99:])}, calibrate=True
    )
    assert (-rule.slope, -rule.intercept) == pytest.approx(_sigmoid_calibration(odds, labels), abs=0.01)


@pytest.mark.parametrize("aim", ["sensitivity", "specificity"])
def test_new_cases_meet_the_aim_on_average_even_from_a_few(aim):
    rng, labels, reached = np.random.default_rng(0), np.repeat([0, 1], 19), []
    for _ in range(500):
        rule, _, _ = fitted({"a": scores(rng.normal(labels, 1), labels)}, **{aim: 0.8})
        cut = np.log(rule.threshold / (1 - rule.threshold))
        reached.append(ndtr(1 - cut) if aim == "sensitivity" else ndtr(cut))
    assert np.mean(reached) == pytest.approx(0.8, abs=0.012)


def test_a_site_with_few_cases_keeps_the_shared_threshold_and_says_so():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    sites = {"a": scores(rng.normal(labels, 1), labels), "b": scores(rng.normal(labels + 3, 1), labels)}
    sites["c"] = scores(np.array([0.0, 1]), [0, 1])
    shared, own, (warning,) = fitted(sites, sensitivity=0.9, by="site")
    assert own["a"].threshold < shared.threshold == own["c"].threshold < own["b"].threshold
    assert warning.startswith("decision: c had too few positive")


def test_without_cases_of_both_kinds_nothing_is_fitted():
    rule, own, (warning,) = fitted({"a": scores(np.arange(50.0), [0] * 50)}, calibrate=True)
    assert (rule, own, "was not applied" in warning) == (None, {}, True)


def test_among_more_classes_the_others_keep_their_proportions():
    logits = torch.tensor([[0.2, 0.2, 0.6], [0.1, 0.05, 0.85], [0.6, 0.1, 0.3]]).double().log()
    rule = Rule(positive=1, intercept=np.log(4), threshold=0.4)
    assert rule.calibrated(logits).softmax(dim=1)[0].tolist() == pytest.approx([0.125, 0.5, 0.375])
    assert rule.predicted(logits).tolist() == [1, 2, 0]
    assert rule.model_copy(update={"threshold": None}).predicted(logits).tolist() == [2, 2, 0]


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    folder, frame = tmp_path_factory.mktemp("decision"), patients(8000)
    settings = study(frame, folder)
    decision = {"positive": 1, "sensitivity": 0.9, "calibrate": True, "by": "site"}
    plain = fairfl.run(settings=settings, out=folder / "plain")
    return frame, plain, fairfl.run(settings=settings | {"decision": decision}, out=folder / "decided")


def test_it_mends_the_risks_of_a_reweighted_model_and_meets_the_aim_at_each_site(runs):
    _, plain, decided = runs
    assert_same_weights(plain, decided)
    assert plain["overall"]["calibration"]["error"] > 0.15
    for name, site in decided["sites"].items():
        assert site["calibration"]["predicted"] == pytest.approx(site["calibration"]["observed"], abs=0.025)
        assert site["sensitivity"] == pytest.approx(0.9, abs=0.06)
        assert site["auc"] == pytest.approx(plain["sites"][name]["auc"], abs=0.001)
    assert "for a sensitivity of 90%" in Page(decided["folder"] / "report.html").text


def test_predict_gives_the_figures_of_the_report(runs):
    frame, _, decided = runs
    rows, site = frame.query("hospital == 'south' and part == 'test'"), decided["sites"]["south"]
    risks, called = predicted(decided, rows, site="south")
    assert ((risks > site["decision"]["threshold"]) == called).all()
    tn, fp, fn, tp = metrics.confusion_matrix(rows.died, called).ravel()
    assert site["confusion"] == {"tp": tp, "fn": fn, "fp": fp, "tn": tn}
    assert site["brier"] == pytest.approx(metrics.brier_score_loss(rows.died, risks), abs=1e-4)
    risks, called = predicted(decided, rows)
    assert ((risks > decided["decision"]["rule"]["threshold"]) == called).all()


def test_an_exported_model_decides_as_predict_does(runs):
    frame, _, decided = runs
    rows = frame.dropna().head(200)
    session = onnxruntime.InferenceSession(fairfl.export(decided["folder"], site="south", raw=True))
    fed = {
        each.name: rows[each.name].to_numpy(object if "string" in each.type else float)
        for each in session.get_inputs()
    }
    probabilities, prediction = session.run(["probabilities", "prediction"], fed)
    risks, called = predicted(decided, rows, site="south")
    np.testing.assert_allclose(probabilities[:, 1], risks, atol=1e-5)
    assert prediction.astype(int).tolist() == called.tolist()


def test_evaluate_applies_it_and_fits_nothing(runs, tmp_path):
    *_, decided = runs
    again = fairfl.evaluate(decided["folder"], settings={"dataset.audit": ["origin"]}, out=tmp_path / "again")
    for name, site in decided["sites"].items():
        assert [again["sites"][name][key] for key in ("confusion", "decision")] == [
            site["confusion"],
            site["decision"],
        ]
    assert list(again["overall"]["attributes"]) == ["sex", "origin"]


def test_no_test_label_enters_the_fit(runs, tmp_path):
    frame, _, decided = runs
    flipped = frame.assign(died=frame.died.mask(frame.part == "test", 1 - frame.died))
    decision = {key: value for key, value in decided["decision"].items() if key != "rule"}
    other = fairfl.run(settings=study(flipped, tmp_path) | {"decision": decision}, out=tmp_path / "run")
    assert other["decision"] == decided["decision"]


def test_folds_and_a_sites_own_model_have_it_too(tmp_path):
    frame = patients(1500).drop(columns="part")
    keys = {"split": None, "folds": 2, "validation_share": 0.4, "comparator": "apache", "audit": ["origin"]}
    more = {"strategy.name": "alone", "decision": {"positive": 1, "specificity": 0.95, "by": "site"}}
    overall = fairfl.run(settings=study(frame, tmp_path, **keys) | more, out=tmp_path / "run")["overall"]
    assert overall["specificity"] == pytest.approx(0.95, abs=0.03)
    assert (overall["n"], overall["comparator"]["n"]) == (1500, frame.apache.count())
    assert overall["attributes"]["origin"]["c"]["n"] == (frame.origin == "c").sum()


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ({"decision": {"positive": "dead"}}, "there is no class 'dead'"),
        ({"decision": {"calibrate": True}}, "decision.positive"),
        ({"decision": {"positive": 1, "sensitivity": 90}}, "decision.sensitivity"),
        ({"decision": {"positive": 1, "sensitivity": 0.9, "specificity": 0.9}}, "not both"),
        ({"decision": {"positive": 1, "calibrate": True}, "training.site_offsets": True}, "Remove one"),
    ],
)
def test_a_mistake_is_named_before_training(tmp_path, settings, words):
    with pytest.raises(fairfl.UserError, match=words):
        fairfl.check(settings=study(patients(200), tmp_path) | settings)
