"""The figures and the decision from noised histograms."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import expit, ndtr
from sklearn import metrics

import fairfl_flower as fairfl
from fairfl_flower.clients.private_release import Guarded, PrivateRelease
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.privacy.plan import DECISION_SCORES
from fairfl_flower.privacy.scores import as_score_counts, binned, summed_losses
from fairfl_flower.protocol.rule import Rule
from tests.clinical.wards import patients, predicted, study
from tests.privacy.sites import unlimited, without
from tests.privacy.test_releases import spy
from tests.tables.made import clinic, federation, saved


@pytest.fixture(scope="module")
def few(tmp_path_factory):
    sites, schema = federation(
        saved(clinic(), tmp_path_factory.mktemp("data") / "a.csv"), {"count": 1}, groups="sex"
    )
    all_ = Examples.of(sites["site-0"], "test", schema)
    return replace(all_, rows=all_.rows[:3], labels=all_.labels[:3], groups=all_.groups[:3])


@given(st.floats(width=32), st.floats(width=32), st.booleans())
def test_no_record_moves_a_histogram_by_more_than_the_sensitivity(few, one, other, decides):
    curator, rule = unlimited([DECISION_SCORES]), Rule(positive=0, slope=3, threshold=0.2)
    curator.allows = lambda *_, **__: True
    calls = spy(curator)

    def logits(part):
        return torch.tensor([[one, other]] * len(part))

    for each in (few, without(few, 0)):
        release = PrivateRelease(curator=curator, splits={"test": each, "validation": each})
        release.test_results(Guarded("test", each.schema), logits, rule if decides else None)
        release.decision_scores(Guarded("validation", each.schema), logits, rule)
    assert len(calls) == 4
    for (more, sensitivity), (fewer, _) in zip(calls[:2], calls[2:], strict=True):
        assert np.linalg.norm(more - fewer) == pytest.approx(sensitivity)


def test_without_noise_the_wide_bins_are_near_scikit_learn():
    rng = np.random.default_rng(0)
    odds = rng.normal(-1.5, 2, 5000)
    labels = 1 * (rng.random(5000) < expit(odds))
    bins = binned(odds, labels, 2)
    rankings = [as_score_counts(bins, 0).ranking(k) for k in (0, 1)]
    assert [each.auc().value for each in rankings] == pytest.approx(
        [metrics.roc_auc_score(labels, odds)] * 2, abs=0.003
    )
    assert rankings[1].brier().value == pytest.approx(
        metrics.brier_score_loss(labels, expit(odds)), abs=0.002
    )
    assert summed_losses(bins, 50).sum() / 5000 == pytest.approx(
        metrics.log_loss(labels, expit(odds)), abs=0.005
    )


def test_the_interval_allows_for_the_noise_and_too_few_cases_give_no_figure():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1], [400, 120])

    def auc(std, told):
        bins = binned(rng.normal(1.5 * labels - 1, 1), labels, 2)
        return as_score_counts(bins + rng.normal(0, std, bins.shape), told).ranking(1).auc()

    def covered(told):
        return np.mean(
            [each.low <= ndtr(1.5 / 2**0.5) <= each.high for each in (auc(3, told) for _ in range(600))]
        )

    assert covered(told=3) > 0.92 > 0.8 > covered(told=1e-9)
    assert auc(30, 30) is None


def test_a_private_run_reports_them_and_steers_apart_and_decides(tmp_path):
    frame = patients(12_000)
    decision = {"positive": 1, "specificity": 0.8, "calibrate": True}
    more = {
        "privacy.epsilon": 8,
        "decision": decision,
        "strategy.name": "mwr",
        "training.steer_by": "attribute",
    }
    settings = study(frame, tmp_path, groups=["sex", {"age": [55]}]) | more | {"training.batch_size": 600}
    run = fairfl.run(settings=settings, out=tmp_path / "run")
    rows, overall = frame[frame.part == "test"], run["overall"]
    risks, called = predicted(run, rows)
    assert overall["auc"] == pytest.approx(metrics.roc_auc_score(rows.died, risks), abs=0.05)
    assert 1 - called[rows.died == 0].mean() == pytest.approx(0.8, abs=0.04)
    assert risks.mean() == pytest.approx(rows.died.mean(), abs=0.04)
    assert "validation scores" in run["privacy"]["north"]["covered"]
    assert run["privacy"]["north"]["epsilon"] <= 8
