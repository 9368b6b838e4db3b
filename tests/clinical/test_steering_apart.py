"""`training.steer_by: attribute`."""

import numpy as np
import pytest
import torch

import fairfl_flower as fairfl
from fairfl_flower.spreadsheet import read_csv
from fairfl_flower.tasks.by_attribute import ByAttribute
from fairfl_flower.tasks.classification import Classification
from tests.clinical.wards import patients, study
from tests.methods.runs import strategy
from tests.support import assert_same_weights, weights_of

APART = {"training.steer_by": "attribute"}
GROUPS = ["sex", {"age": [40, 65]}]
TASK = ByAttribute(("0", "1"), ("F", "M", "young", "middle", "old"), (2, 3))


def test_an_example_weighs_the_mean_of_its_attributes_groups():
    # A young woman who lived, and a middle-aged man who died.
    groups = TASK.groups_of(np.array([0, 1]), np.array([0, 4]))
    assert [[TASK.groups[k] for k in row] for row in groups] == [["0/F", "0/young"], ["1/M", "1/middle"]]
    assert TASK.example_weights(np.arange(10.0), torch.tensor(groups)).tolist() == [1, 7]


def test_counts_by_the_crossing_add_up_to_each_attributes():
    rng, crossed = np.random.default_rng(0), Classification(TASK.classes, tuple("abcdef"))
    labels, strata, logits = (
        rng.integers(2, size=99),
        rng.integers(6, size=99),
        torch.tensor(rng.random((99, 2))),
    )
    direct, summed = (each.tally(logits, labels, each.groups_of(labels, strata)) for each in (TASK, crossed))
    for key in ("n", "correct", "loss"):
        np.testing.assert_allclose(getattr(TASK.from_crossing(summed), key), getattr(direct, key))


def test_one_attributes_table_does_not_give_away_anothers_small_group():
    hidden = TASK.small_groups(np.array([50, 50, 2, 38, 60, 9, 9, 6, 6, 6]), 5)
    assert np.flatnonzero(hidden).tolist() == [2, 3]


@pytest.fixture
def settings(tmp_path):
    return study(patients(900), tmp_path, groups=GROUPS) | {"training.batch_size": 32}


def test_it_changes_what_mwr_steers_by_and_not_what_is_reported(settings, tmp_path):
    crossed, apart = (
        fairfl.run(settings=settings | {"strategy.name": "mwr"} | more, out=tmp_path / str(k))
        for k, more in enumerate([{}, APART])
    )
    sizes = [
        {name: cell["n"] for name, cell in each["overall"]["groups"].items()} for each in (crossed, apart)
    ]
    assert sizes[0] == sizes[1]
    assert any((array != weights_of(crossed)[name]).any() for name, array in weights_of(apart).items())
    steered = {row["group"] for row in read_csv(apart["folder"] / "traces.csv")} - {""}
    assert steered == {
        f"{k}/{level}" for k in "01" for level in ("F", "M", "age<40", "40<=age<65", "age>=65")
    }
    histories = [[row["n"] for row in read_csv(each["folder"] / "history.csv")] for each in (crossed, apart)]
    assert histories[0] == histories[1]


def test_fedavg_is_unmoved(settings, tmp_path):
    runs = [
        fairfl.run(settings=settings | {"strategy.name": "fedavg"} | more, out=tmp_path / str(k))
        for k, more in enumerate([{}, APART])
    ]
    assert_same_weights(*runs)
    assert runs[0]["overall"] == runs[1]["overall"]


@pytest.mark.parametrize(
    "more",
    [
        *map(
            strategy,
            ("balanced", "mwr-plus", "fedminmax", "bounded-group-loss", "fairfed", "gifair", "pooled"),
        ),
        strategy("xgboost-bagging") | {"model.name": "xgboost"},
        {"strategy.name": "mwr", "privacy.min_count": 4, "training.site_offsets": True},
        {"strategy.name": "mwr", "dataset.split": None, "dataset.drop": ["part"], "dataset.folds": 2},
    ],
    ids=lambda more: "-".join(map(str, more.values()))[:40],
)
def test_the_fair_methods_learn_with_it(settings, tmp_path, more):
    run = fairfl.run(settings=settings | APART | more, out=tmp_path / "run")
    assert len(run["overall"]["groups"]) == 12
    assert not [event for event in run["events"] if event["kind"] in ("failed", "rejected")]
    # The survivors' groups are too large to be withheld.
    assert run["overall"]["specificity" if "privacy.min_count" in more else "auc"] > 0.6
