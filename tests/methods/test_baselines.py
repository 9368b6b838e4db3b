"""What a fair or federated method has to beat."""

import numpy as np
import pytest
import torch
from sklearn.linear_model import LogisticRegression

import fairfl_flower
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.joined import joined
from fairfl_flower.datasets.schema import agree, describe
from fairfl_flower.datasets.simulated import simulated_sites
from fairfl_flower.runtime.experiments import load_experiment
from tests.methods.bench import close, round_of, server
from tests.methods.runs import strategy


def assert_is_logistic_regression(summary, rows, train, site=None, **options):
    fitted = LogisticRegression(C=np.inf, tol=1e-8, **options).fit(train[["x", "z"]], train["ill"])
    predicted = fairfl_flower.predict(summary["folder"], summary["folder"].parent / "new.csv", site=site)
    expected = fitted.predict_proba(rows[["x", "z"]])[:, 1]
    assert [row["p_1"] for row in predicted] == pytest.approx(expected, abs=0.01)


def test_balanced_worked_example():
    method = server("balanced", classes="abc")
    method.prepare(round_of(method, 0, answers=[{"sizes": [8, 2, 0]}, {"sizes": [72, 18, 0]}]))
    # 80 * 0.625 = 20 * 2.5.
    close(method.instruct(None, "site-0")["weights"], [0.625, 2.5, 1])


@pytest.mark.parametrize(("name", "class_weight"), [("fedavg", None), ("balanced", "balanced")])
def test_linear_converges_to_scikit_learns_logistic_regression(quick_run, table, name, class_weight):
    rows, settings = table
    summary = quick_run(settings | strategy(name))
    assert_is_logistic_regression(summary, rows, rows[rows["part"] == "train"], class_weight=class_weight)


def test_alone_is_each_sites_own_logistic_regression(quick_run, table):
    rows, settings = table
    summary = quick_run(settings | strategy("alone"))
    for ward, train in rows[rows["part"] == "train"].groupby("ward"):
        assert_is_logistic_regression(summary, rows, train, site=ward)


def test_pooled_is_one_site_that_holds_all_the_rows(quick_run, table):
    rows, settings = table
    # Many steps a round, after which the mean of two sites' models is something else.
    settings |= {"training.rounds": 1, "training.local_epochs": 100, "training.momentum": 0}
    asleep = {"clients.devices": {"a": {"availability": 0}}}
    summary = quick_run(settings | asleep | strategy("pooled"))
    assert_is_logistic_regression(summary, rows, rows[rows["part"] == "train"])
    tested = {
        site: sum(cell["n"] for cell in each["groups"].values()) for site, each in summary["sites"].items()
    }
    assert tested == {"a": 20, "b": 40}


def test_pooled_takes_example_weights(quick_run, table):
    rows, settings = table
    summary = quick_run(settings | strategy("pooled", **{"with": "balanced"}))
    assert_is_logistic_regression(summary, rows, rows[rows["part"] == "train"], class_weight="balanced")


def test_pooled_examples_keep_their_own_sites_sensor():
    experiment = load_experiment(
        settings={"clients": {"count": 2, "devices": {"site-1": {"brightness": 0.5}}}}
    )
    sites = simulated_sites(experiment)
    schema = agree({site: describe(data, 0) for site, data in sites.items()})
    splits = [Examples.of(data, "train", schema) for data in sites.values()]
    apart = [next(each.batches(10_000, seed=0)) for each in splits]
    for found, *parts in zip(next(joined(splits).batches(10_000, seed=0)), *apart, strict=True):
        assert torch.equal(found, torch.cat(parts))
