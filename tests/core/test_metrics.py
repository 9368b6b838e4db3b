import numpy as np
import pytest
from fairlearn.metrics import MetricFrame
from hypothesis import given
from hypothesis import strategies as st
from scipy.special import softmax
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score, balanced_accuracy_score, roc_auc_score

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.fairness import METRICS, metric_intervals, site_metrics, site_summary
from fairfl_flower.metrics.intervals import least_fall, wilson
from fairfl_flower.metrics.scores import ScoreCounts


def counts(n, correct):
    return GroupCounts(np.array(n), np.array(correct), np.zeros(len(n)))


@pytest.fixture
def predictions():
    """Three classes in two strata, from a model that is surer in stratum 0."""
    rng = np.random.default_rng(0)
    labels, strata = rng.choice(3, 3000, p=[0.6, 0.3, 0.1]), rng.integers(2, size=3000)
    logits = rng.normal(size=(3000, 3)) + np.eye(3)[labels] * (2 - strata)[:, None]
    return labels, strata, logits


def summarise(labels, strata, logits):
    groups, right = labels * 2 + strata, logits.argmax(1) == labels
    halves = np.split(np.arange(len(labels)), 2)
    tallies = [
        GroupCounts.tally(groups[half], right[half], np.ones(len(half)), group_count=6) for half in halves
    ]
    scores = [ScoreCounts.tally(logits[half], groups[half], strata=2) for half in halves]
    return site_summary(tallies[0] + tallies[1], scores[0] + scores[1], list("012345"), classes=3)


def test_metrics_agree_with_fairlearn(predictions):
    labels, strata, logits = predictions
    frame = MetricFrame(
        metrics=accuracy_score, y_true=labels, y_pred=logits.argmax(1), sensitive_features=labels * 2 + strata
    )
    ours = summarise(*predictions)
    assert [cell["tpr"] for cell in ours["groups"].values()] == pytest.approx(frame.by_group.tolist())
    expected = [
        frame.overall,
        frame.group_min(),
        frame.group_max(),
        frame.difference(),
        frame.by_group.std(ddof=0),
    ]
    assert [ours[metric] for metric in METRICS] == pytest.approx(expected)
    assert ours["worst_group"] == str(frame.by_group.idxmin())
    assert ours["balanced_accuracy"] == pytest.approx(balanced_accuracy_score(labels, logits.argmax(1)))


def test_binned_auc_and_fpr_agree_with_the_exact_ones(predictions):
    labels, strata, logits = predictions
    for group, cell in enumerate(summarise(*predictions)["groups"].values()):
        label, within = group // 2, strata == group % 2
        exact = roc_auc_score(labels[within] == label, softmax(logits, axis=1)[within, label])
        assert cell["auc"] == pytest.approx(exact, abs=1e-4)
        assert cell["fpr"] == pytest.approx(np.mean(logits.argmax(1)[within & (labels != label)] == label))


def test_auc_is_undefined_in_a_stratum_with_one_class():
    scores = ScoreCounts.tally(np.array([[2.0, 0], [0, 1]]), groups=np.array([0, 0]), strata=1)
    cells = site_summary(counts([2, 0], [1, 0]), scores, ["a", "b"], classes=2)["groups"].values()
    assert [(cell["auc"], cell["fpr"]) for cell in cells] == [(None, None), (None, 0.5)]


def test_a_group_that_a_site_lacks_is_undefined_and_enters_no_figure():
    summary = site_summary(counts([10, 0, 10], [9, 0, 5]), None, ["a", "b", "c"], classes=3)
    cell = summary["groups"]["b"]
    assert [cell[key] for key in ("n", "correct", "tpr", "ci", "auc", "fpr")] == [0, 0, *[None] * 4]
    assert [summary[metric] for metric in METRICS] == pytest.approx([0.7, 0.5, 0.9, 0.4, 0.2])
    assert summary["worst_group"] == "c"
    assert set(site_metrics(counts([0, 0], [0, 0])).values()) == {None}


@given(st.integers(1, 5000).flatmap(lambda n: st.tuples(st.integers(0, n), st.just(n))))
def test_wilson_agrees_with_scipy(cell):
    expected = binomtest(*cell).proportion_ci(method="wilson")
    assert wilson(*cell) == pytest.approx((expected.low, expected.high), abs=1e-9)


def test_least_fall_worked_example():
    # 95% Wilson bounds: 56/70 -> 0.6918 below, 48/80 -> 0.7004 above. 0.2 - hypot(0.1082, 0.1004).
    assert least_fall((56, 70), (48, 80)) == pytest.approx(0.0524, abs=2e-4)


def test_intervals_cover_the_truth():
    rng, n, true = np.random.default_rng(0), np.array([40, 100, 100, 400]), np.array([0.6, 0.62, 0.9, 0.97])
    truth = {"wtpr": true.min(), "btpr": true.max(), "tprd": np.ptp(true), "tprsd": true.std()}
    draws = [metric_intervals(counts(n, rng.binomial(n, true))) for _ in range(400)]
    for metric, value in truth.items():
        assert np.mean([each[metric][0] <= value <= each[metric][1] for each in draws]) >= 0.95
        assert np.mean([each[metric][1] - each[metric][0] for each in draws]) < 0.4


@pytest.mark.parametrize(
    "tree", [{"n": [1], "correct": [1], "loss": [0]}, {"n": [1, 1], "correct": [2, 0], "loss": [0, 0]}]
)
def test_impossible_counts_are_refused(tree):
    with pytest.raises(ValueError, match="its counts"):
        GroupCounts.from_tree(tree, group_count=2)


@pytest.mark.parametrize("form", [list, np.array, np.uint8, np.float32, lambda hits: np.array(hits, bool)])
def test_hits_count_alike_in_any_form(form):
    tally = GroupCounts.tally([0, 0, 1, 1], form([1, 1, 0, 1]), [1, 1, 2, 4], group_count=2)
    assert (tally.accuracy, tally.tpr.tolist(), tally.group_loss.tolist()) == (0.75, [1, 0.5], [1, 3])


@pytest.mark.parametrize(("groups", "correct"), [([0, 1], [2, 1]), ([0, 1], [0.7, 0.2]), ([0, 2], [1, 1])])
def test_a_tally_refuses_scores_for_hits_and_unknown_groups(groups, correct):
    with pytest.raises(ValueError, match="should"):
        GroupCounts.tally(np.array(groups), np.array(correct), np.zeros(2), group_count=2)
