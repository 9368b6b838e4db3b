"""Small cells at a site without differential privacy."""

import numpy as np
import pandas as pd
import pytest

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.strategies import BUILT_IN
from tests.methods.runs import strategy
from tests.privacy.sites import give_own_folder
from tests.privacy.test_messages import sent  # noqa: F401
from tests.privacy.test_private_runs import report_text
from tests.support import assert_same_weights
from tests.tables.made import clinic, saved


@pytest.fixture
def table(tmp_path):
    """At site a, 3 of each split's rows are in the class "rare"; at b, 60."""
    frame = clinic(1200).assign(site=["a", "b"] * 600, part=np.repeat(["train", "val", "test"], 400))
    place = frame.groupby(["site", "part"]).cumcount()
    frame.loc[place < frame.site.map({"a": 3, "b": 60}), "outcome"] = "rare"
    path = saved(frame, tmp_path / "a.csv")
    return {"dataset": {"name": "csv", "path": path, "label": "outcome", "site": "site", "split": "part"}}


def test_a_small_cell_is_in_no_message_and_its_sites_wtpr_is_marked(quick_run, table, sent):  # noqa: F811
    summary = quick_run(table | strategy("fedminmax") | {"privacy.min_count": 4})
    assert 3 not in np.concatenate([np.ravel(n) for field, n in sent if field.endswith((".n", ".sizes"))])
    a, b = summary["sites"]["a"], summary["sites"]["b"]
    assert (a["withheld_groups"], b["withheld_groups"]) == (["rare"], [])
    assert {key for key, value in a["groups"]["rare"].items() if value is not None} == {"fpr", "intervals"}
    assert a["wtpr"] is None
    assert a["reported_only"]["wtpr"] == min(a["groups"][group]["tpr"] for group in ("ill", "well"))
    scored = sum(n for field, n in sent if field == "evaluate.scores.positives.counts")
    assert scored == 397
    assert "WTPR is incomplete at a:" in report_text(summary)
    assert "too few to report" in report_text(summary)


def test_a_count_at_the_minimum_is_shown_and_changes_nothing(quick_run, table):
    settings = table | strategy("fedminmax")
    limited, plain = quick_run(settings | {"privacy.min_count": 3}), quick_run(settings)
    assert limited["sites"] == plain["sites"]
    assert_same_weights(limited, plain)


def test_a_sites_own_minimum_holds_whatever_the_experiment_says(quick_run, table, monkeypatch, tmp_path):
    by_experiment = quick_run(table | {"privacy.min_count": 10, "runtime.workers": 2})
    give_own_folder(monkeypatch, "a", tmp_path / "site", min_count=10)
    by_site = quick_run(table | {"privacy.min_count": 1})
    assert by_site["sites"] == by_experiment["sites"]
    weights = pd.read_csv(by_site["folder"] / "traces.csv").groupby("site").group.unique()
    assert (set(weights["a"]), set(weights["b"])) == ({"ill", "well"}, {"ill", "rare", "well"})


@pytest.mark.parametrize("name", [name for name in BUILT_IN if name not in ("fedbn", "trimmed-mean")])
def test_every_method_bears_a_site_that_withholds_everything(quick_run, table, monkeypatch, tmp_path, name):
    give_own_folder(monkeypatch, "a", tmp_path / "site", min_count=1000)
    model = {"model.name": "xgboost"} if name.startswith("xgboost") else {}
    summary = quick_run(table | strategy(name) | model | {"training.rounds": 2, "runtime.quorum": 1})
    assert summary["sites"]["a"]["wtpr"] is None
    assert summary["sites"]["b"]["wtpr"] is not None


def test_pooled_counts_remember_the_noise_and_what_was_withheld():
    one = GroupCounts(np.array([9, 2]), np.array([5, 1]), np.ones(2), noise=3).withholding(
        np.array([False, True])
    )
    pooled = GroupCounts.from_tree(one.to_tree(), 2) + GroupCounts(
        np.array([1, 7]), np.array([1, 7]), np.ones(2), 4
    )
    assert (list(pooled.n), pooled.noise, list(pooled.withheld)) == ([10, 7], 5, [False, True])
