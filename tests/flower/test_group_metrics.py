"""Group metrics, alone and under Flower's own FedAvg."""

import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn.metrics import MetricFrame
from flwr.app import ArrayRecord, Message, MetricRecord, RecordDict
from flwr.clientapp import ClientApp
from flwr.serverapp.strategy import FedAvg
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.stats import binomtest
from sklearn.metrics import accuracy_score

from fairfl_flower.flower import GroupMetrics, aggregate_group_metrics, group_metrics
from tests.flower.grids import Nodes, site_of

ROWS = st.lists(st.tuples(st.integers(0, 2), st.integers(0, 2), st.sampled_from("FM")), min_size=2)


@settings(max_examples=15)
@given(ROWS)
def test_the_rates_are_fairlearns_and_the_counts_add_up(rows):
    true, predicted, sex = map(list, zip(*rows, strict=True))
    found = group_metrics(true, predicted, sex)
    frame = MetricFrame(
        metrics=accuracy_score, y_true=true, y_pred=predicted, sensitive_features={"y": true, "sex": sex}
    )
    rates = frame.by_group.dropna()
    assert found.tpr == pytest.approx({f"{y}/{each}": rate for (y, each), rate in rates.items()})
    expected = (frame.overall, rates.min(), rates.max(), rates.max() - rates.min(), rates.std(ddof=0))
    assert found.figures == pytest.approx(
        dict(zip(("accuracy", "wtpr", "btpr", "tprd", "tprsd"), expected, strict=True))
    )
    first, rest = (group_metrics(*zip(*part, strict=True)) for part in (rows[:1], rows[1:]))
    assert first + rest == sum([first, rest]) == found == GroupMetrics.from_records(found.to_records())


def test_the_interval_is_scipys():
    low, high = binomtest(7, 15).proportion_ci(method="wilson")
    assert group_metrics([1] * 15, [1] * 7 + [0] * 8).ci == {"1": pytest.approx((low, high))}


@pytest.mark.parametrize(
    "held",
    [
        np.array,
        torch.tensor,
        lambda values: torch.tensor(values).float(),
        lambda values: list(torch.tensor(values)),
        lambda values: np.array(values, bool),
        lambda values: pd.Series(values, index=[7, 3, 5], dtype="Int64"),
        lambda values: pd.Series(values, dtype="category"),
        lambda values: [str(each) for each in values],
    ],
)
def test_it_does_not_matter_what_holds_the_values(held):
    assert group_metrics(held([0, 1, 1]), [0, 1, 0], held([1, 1, 1])).tpr == {"0/1": 1, "1/1": 0.5}


def test_several_attributes_are_crossed_and_a_gap_is_a_level():
    frame = pd.DataFrame({"sex": pd.array(["F", None], "string"), "ward": [3, np.nan]})
    for groups in (frame, {"sex": ["F", None], "ward": [3, np.nan]}):
        assert group_metrics(["ill", "ill"], ["ill", "well"], groups).tpr == {
            "ill/F/3": 1,
            "ill/missing/missing": 0,
        }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (([0, 1], [0.2, 0.9]), "y_pred.*argmax"),
        (([0, 1], torch.zeros(2, 2)), "y_pred.*one axis"),
        (([0, 1], [[0], [1]]), "y_pred.*lists"),
        (([0, 1], [0]), "y_pred: there are 1 values for 2"),
        (([0, None], [0, 1]), "y_true: a value is missing"),
        ((["ill", "well"], [0, 1]), "names and the other numbers"),
        (([0, 1], [0, 1], ["F"]), "groups: there are 1"),
        (([0, 1], [0, 1], "FM"), "groups.*one axis"),
        (([0, 1], [0, 1], [61.5, 40.2]), "groups.*bins"),
        (([], []), "no examples"),
    ],
)
def test_bad_input_is_named(arguments, words):
    with pytest.raises(ValueError, match=words):
        group_metrics(*arguments)


def evaluated(**options):
    """Two sites that hold different groups."""
    app, cases = ClientApp(), [(["a", "a", "b"], ["a", "b", "b"]), (["a"] * 4 + ["c"], ["a"] * 4 + ["c"])]

    @app.evaluate()
    def evaluate(message, context):
        site = site_of(context)
        return Message(group_metrics(*cases[site]).to_records(loss=np.float32(site)), reply_to=message)

    result = FedAvg(fraction_train=0, **options).start(Nodes(app, 2), ArrayRecord(), num_rounds=1)
    return dict(result.evaluate_metrics_clientapp[1])


def test_stock_fedavg_averages_the_sites_figures():
    assert evaluated()["wtpr"] == pytest.approx((3 * 0.5 + 5 * 1) / 8)


def test_the_aggregator_pools_the_counts():
    assert evaluated(evaluate_metrics_aggr_fn=aggregate_group_metrics) == pytest.approx(
        {"accuracy": 7 / 8, "wtpr": 5 / 6, "btpr": 1, "tprd": 1 / 6, "tprsd": np.std([5 / 6, 1, 1])}
        | {"worst-site-wtpr": 0.5, "tpr/a": 5 / 6, "tpr/b": 1, "tpr/c": 1, "loss": 5 / 8}
    )


def test_a_reply_without_sound_counts_is_named():
    with pytest.raises(ValueError, match="to_records"):
        aggregate_group_metrics([RecordDict({"metrics": MetricRecord({"num-examples": 1})})], "num-examples")
    with pytest.raises(ValueError, match="no data could give"):
        GroupMetrics.from_records(GroupMetrics({"a": 1}, {"a": 2}).to_records())
