"""The figures from counts and histograms, against scikit-learn's from the rows."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.special import expit, ndtr, softmax
from sklearn import metrics
from sklearn.calibration import calibration_curve

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.diagnostic import positive_class
from fairfl_flower.metrics.histograms import COARSE
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.tasks.classification import Classification

ATTRIBUTES = {"sex": ["F", "M"], "age": ["young", "middle", "old"]}
STRATA = tuple(f"{sex}/{age}" for sex in ATTRIBUTES["sex"] for age in ATTRIBUTES["age"])


def patients(seed, rows, shift=-1.0, spread=1.5):
    rng = np.random.default_rng(seed)
    odds = rng.normal(shift, spread, rows)
    labels = (rng.random(rows) < expit(odds)).astype(int)
    labels[:2] = 0, 1
    return labels, rng.integers(len(STRATA), size=rows), np.c_[np.zeros(rows), odds]


def summarised(labels, strata, logits, *, withheld=(), width=1):
    """Through two sites' replies."""
    task, found = Classification(tuple(map(str, range(logits.shape[1]))), STRATA), []
    groups, hidden = task.groups_of(labels, strata), np.isin(np.arange(task.group_count), withheld)
    for half in np.array_split(np.arange(len(labels)), 2):
        counts = task.tally(torch.tensor(logits[half]), labels[half], groups[half]).withholding(hidden)
        shown = half[~hidden[groups[half]]]
        tree = ScoreCounts.tally(logits[shown], groups[shown], len(STRATA), width=width).to_tree()
        found.append(SiteResults(counts, ScoreCounts.from_tree(tree, task.group_count)))
    pooled = found[0] + found[1]
    return task.summary(pooled, ATTRIBUTES, task.positive_class(pooled.counts))


def assert_as_scikit_learn(ours, labels, risks, called):
    assert ours["auc"] == pytest.approx(metrics.roc_auc_score(labels, risks), abs=0.002)
    assert ours["brier"] == pytest.approx(metrics.brier_score_loss(labels, risks), abs=0.002)
    precision, recall, *_ = metrics.precision_recall_fscore_support(labels, called, zero_division=np.nan)
    rates = np.array([ours[key] for key in ("specificity", "sensitivity", "npv", "ppv")], float)
    np.testing.assert_allclose(rates, [*recall, *precision])


@settings(max_examples=30)
@given(st.integers(0, 10_000), st.integers(40, 3000), st.floats(-1.5, 1.5), st.floats(0.5, 6))
def test_two_classes_agree_with_scikit_learn(seed, rows, shift, spread):
    labels, _, logits = found = patients(seed, rows, shift, spread)
    assert_as_scikit_learn(summarised(*found), labels, expit(logits[:, 1]), logits.argmax(1))


@pytest.mark.parametrize("width", [1, COARSE])
def test_each_level_and_the_crossing_agree_with_scikit_learn(width):
    labels, strata, logits = found = patients(0, 4000)
    summary = summarised(*found, width=width)
    for ours, rows in [
        (summary["attributes"]["sex"]["M"], strata >= 3),
        (summary["attributes"]["age"]["middle"], strata % 3 == 1),
        (summary["strata"]["F/old"], strata == 2),
    ]:
        assert_as_scikit_learn(ours, labels[rows], expit(logits[rows, 1]), logits[rows].argmax(1))
        assert (ours["n"], ours["classes"]["1"]["n"]) == (rows.sum(), labels[rows].sum())


def test_the_calibration_curve_is_scikit_learns():
    labels, strata, logits = patients(0, 20_000)
    ours = summarised(labels, strata, logits + np.array([0, 1]))["calibration"]
    observed, predicted = calibration_curve(labels, expit(logits[:, 1] + 1), n_bins=10, strategy="quantile")
    curve = [(point["observed"], point["predicted"]) for point in ours["bins"]]
    np.testing.assert_allclose(curve, np.c_[observed, predicted], atol=0.003)
    assert ours["error"] == pytest.approx(np.abs(observed - predicted).mean(), abs=0.001)
    assert ours["observed"] == labels.mean()


def test_more_classes_agree_with_scikit_learn():
    rng = np.random.default_rng(0)
    labels, strata = rng.choice(3, 900, p=[0.6, 0.3, 0.1]), rng.integers(6, size=900)
    logits = rng.normal(size=(900, 3)) + 1.5 * np.eye(3)[labels]
    ours, risks = summarised(labels, strata, logits), softmax(logits, axis=1)
    assert ours["auc"] == pytest.approx(metrics.roc_auc_score(labels, risks, multi_class="ovr"), abs=1e-4)
    assert ours["brier"] == pytest.approx(metrics.brier_score_loss(labels, risks), abs=1e-4)
    precision = metrics.precision_score(labels[strata == 0], logits[strata == 0].argmax(1), average=None)
    assert [ours["groups"][f"{k}/F/young"]["ppv"] for k in range(3)] == pytest.approx(precision)
    assert ours["sensitivity"] is None


def test_a_withheld_group_leaves_undefined_only_what_needs_it():
    found = patients(0, 600)
    whole, ours = summarised(*found), summarised(*found, withheld=[6])
    assert [ours[key] for key in ("n", "auc", "brier", "sensitivity", "ppv", "npv", "calibration")] == [
        None
    ] * 7
    assert ours["specificity"] == whole["specificity"]
    women, men = ours["attributes"]["sex"].values()
    assert (women["auc"], women["classes"]["1"]["n"], men) == (None, None, whole["attributes"]["sex"]["M"])
    assert ours["groups"]["0/F/young"]["auc"] is None


@pytest.mark.parametrize(
    ("ill", "well", "gap", "spread"), [(8, 20, 1.2, 1), (10, 10, 2.8, 1), (25, 400, 1.5, 2), (200, 200, 1, 1)]
)
def test_intervals_cover_the_truth(ill, well, gap, spread):
    rng = np.random.default_rng(0)

    def ranking(times):
        odds = np.r_[rng.normal(gap - 1, spread, ill * times), rng.normal(-1, 1, well * times)]
        labels = np.repeat([1, 0], [ill * times, well * times])
        return ScoreCounts.tally(np.c_[0 * odds, odds], labels, 1).ranking(1)

    truths = np.array([ndtr(gap / np.hypot(1, spread)), ranking(1000).brier().value])
    found = np.array([(each.auc(), each.brier()) for each in map(ranking, [1] * 1000)])
    covered = ((found[..., 1] <= truths) & (truths <= found[..., 2])).mean(axis=0)
    assert (covered > 0.92).all()
    # Nor are they much wider than the estimates' own spread calls for.
    assert ((found[..., 2] - found[..., 1]).mean(axis=0) < 9 * found[..., 0].std(axis=0)).all()


def test_every_coarse_bin_as_once_stored_gives_the_same_figures():
    labels, _, logits = patients(0, 300)
    bins = np.searchsorted(np.sinh(np.linspace(-4, 4, 127)), logits[:, 1])
    well, ill = (np.bincount(bins[labels == k], minlength=128).tolist() for k in (0, 1))
    tree = {"positives": [well[::-1], ill], "negatives": [ill[::-1], well], "false_positives": [0, 0]}
    stored, ours = ScoreCounts.from_tree(tree, 2), ScoreCounts.tally(logits, labels, 1, width=COARSE)
    assert stored.ranking(1).calibration() == ours.ranking(1).calibration()
    assert stored.ranking(1).auc().value == pytest.approx(metrics.roc_auc_score(labels, bins))


@pytest.mark.parametrize(
    ("cells", "counts"),
    [([-1], [1]), ([10**6], [1]), ([5, 5], [1, 1]), ([5], [-1]), ([5], []), ([5], [np.nan])],
)
def test_impossible_histograms_are_refused(cells, counts):
    tree = ScoreCounts.tally(np.eye(2), np.arange(2), 1).to_tree()
    with pytest.raises(ValueError, match="score counts"):
        ScoreCounts.from_tree(tree | {"positives": {"cells": cells, "counts": counts}}, 2)


@pytest.mark.parametrize(
    ("classes", "positive"),
    [
        ("0 1", 1),
        ("No Yes", 1),
        ("Alive Dead", 1),
        ("normal pneumonia", 1),
        ("ill well", 0),
        ("a b", 0),
        ("1 2", 0),
    ],
)
def test_the_positive_class_goes_by_its_name_or_else_is_the_rarer(classes, positive):
    assert positive_class(classes.split(), GroupCounts(np.array([3, 9]), *np.zeros((2, 2)))) == positive
