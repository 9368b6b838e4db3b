import math
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from flwr.client import NumPyClient
from flwr.serverapp.strategy import Strategy
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from sklearn.linear_model import LogisticRegression
from torch import nn

from fairfl_flower.clients import likelihoods
from fairfl_flower.clients.site import SiteClient
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.examples import Batch
from fairfl_flower.federation.averaging import weighted_mean
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.privacy import laplace
from fairfl_flower.spreadsheet import read_csv
from fairfl_flower.strategies.floor import best_group_floor, paper_threshold
from fairfl_flower.strategies.mwr import MWR, MWRSite
from tests.methods.bench import schema_of
from tests.support import assert_same_weights


def counts(n, correct, loss=None):
    return GroupCounts(np.array(n), np.array(correct), np.array(loss or [0.0] * len(n)))


class Sized:
    def __init__(self, sizes):
        self.group_sizes, self.schema = np.array(sizes), schema_of(range(len(sizes)))

    def __len__(self):
        return int(self.group_sizes.sum())


def site(sizes, p, memory=None, round=1, validation=None, model=None, **settings):
    local = MWRSite(
        site="a",
        round=round,
        experiment=Experiment(),
        settings=MWR.Settings(**{"target": "observed"} | settings),
        instruction={"p": np.array(p)},
        memory={} if memory is None else memory,
        model=model,
        device=torch.device("cpu"),
        train=Sized(sizes),
        validation=None,
    )
    local.start(validation or counts(sizes, sizes))
    return local


def test_methods_and_sites_are_flowers_own_types():
    assert issubclass(MWR, Strategy)
    assert issubclass(SiteClient, NumPyClient)


# Step 1: likelihoods.


@settings(max_examples=15)
@given(st.lists(st.integers(0, 40), min_size=2, max_size=5).filter(any), st.floats(0, 20))
def test_mean_likelihoods_are_the_group_frequencies(sizes, separation):
    groups = np.repeat(np.arange(len(sizes)), sizes)
    features = np.random.default_rng(0).normal(size=(len(groups), 4)) + separation * groups[:, None]
    found = likelihoods.mean_likelihoods(features, groups, len(sizes))
    assert np.abs(found - np.array(sizes) / sum(sizes)).sum() <= likelihoods.TOLERANCE
    assert (found[np.array(sizes) == 0] == 0).all()


def test_the_regression_converges_to_scikit_learns():
    rng = np.random.default_rng(0)
    targets = rng.choice(3, 200, p=[0.6, 0.3, 0.1])
    features = rng.normal(size=(200, 4)) + np.eye(4)[targets]
    expected = LogisticRegression(C=1 / 5, tol=1e-10).fit(features, targets).predict_proba(features)
    found = likelihoods.logistic_regression(features, targets, penalty=5, steps=300)
    assert found == pytest.approx(expected, abs=1e-5)


def test_the_noise_is_laplace_and_ignores_every_seed():
    assert stats.kstest(laplace.laplace_noise(0.3, 20_000), stats.laplace(scale=0.3).cdf).pvalue > 1e-6


def test_a_release_is_clipped_and_renormalised(monkeypatch):
    monkeypatch.setattr(laplace, "laplace_noise", lambda scale, size: scale * np.array([1, -1, 0.5]))
    released = laplace.release_distribution(np.array([0.4, 0.1, 0.5]), sensitivity=0.1, epsilon=0.5)
    assert released == pytest.approx([0.5, 0, 0.5])


def test_each_site_adds_noise_of_scale_two_over_n_epsilon(quick_run, monkeypatch):
    scales, draw = [], laplace.laplace_noise
    monkeypatch.setattr(
        laplace, "laplace_noise", lambda scale, size: scales.append(scale) or draw(scale, size)
    )
    first, second = (quick_run({"privacy.likelihood_epsilon": 0.8, "training.rounds": 1}) for _ in range(2))
    sizes = [each["training_examples"] for each in first["sites"].values()]
    assert scales[:3] == pytest.approx([(2 / n + 2e-7) / 0.8 for n in sizes], rel=1e-9)
    assert first["outcome"]["group_likelihood"] != second["outcome"]["group_likelihood"]
    assert first["privacy"]["site-0"] == {"epsilon": None, "delta": None, "likelihood_epsilon": 0.8}


def test_at_epsilon_zero_the_likelihoods_are_uniform(quick_run):
    summary = quick_run({"privacy.likelihood_epsilon": 0, "training.rounds": 1})
    assert list(summary["outcome"]["group_likelihood"].values()) == pytest.approx([0.1] * 10)


@pytest.mark.parametrize(("epsilon", "recovered"), [(None, True), (0, False), (0.8, False)])
def test_the_weights_that_a_site_sends_do_not_undo_the_noise(quick_run, tmp_path, epsilon, recovered):
    """Each round's weights average 1 over the site's examples: one equation in its true shares."""
    labels = np.repeat([0, 1, 2], [40, 100, 260])
    inputs = np.random.default_rng(0).normal(labels, 1)
    (tmp_path / "t.csv").write_text("x,y\n" + "".join(map("{},{}\n".format, inputs, labels)))
    table = {"dataset": {"name": "csv", "path": tmp_path / "t.csv", "label": "y"}, "clients.count": 1}
    summary = quick_run(table | {"privacy.likelihood_epsilon": epsilon, "strategy.eta": 0.1})
    sent = np.reshape([float(row["value"]) for row in read_csv(summary["folder"] / "traces.csv")], (-1, 3))
    shares = np.linalg.lstsq(sent, np.ones(len(sent)))[0]
    assert np.allclose(shares, [0.1, 0.25, 0.65], atol=0.01) == recovered
    assert bool(len(sent)) == recovered


# Step 2: the mixture.


def test_the_mixture_weighs_sites_equally_and_has_a_floor():
    answers = {"a": {"likelihoods": np.array([0.9, 0.1, 0])}, "b": {"likelihoods": np.array([0.3, 0.7, 0])}}
    plain = SimpleNamespace(privacy=SimpleNamespace(secure_aggregation=False))
    method = MWR(MWR.Settings(), SimpleNamespace(sizes={"a": 10, "b": 1000}, experiment=plain))
    method.prepare(SimpleNamespace(ask=lambda topic, **_: answers))
    assert method.p == pytest.approx([0.6, 0.4, 0.001])


# Steps 3 and 4: the loss and the update.


def test_the_step_follows_the_gradient_of_weighted_loss_plus_l1():
    torch.manual_seed(0)
    model, inputs, labels = nn.Linear(3, 2), torch.randn(4, 3), torch.tensor([0, 1, 1, 0])
    local = site([3, 1], [0.5, 0.5], {"log_lambda": np.log([0.25, 1.25])}, model=model, l1=0.1)
    losses = nn.functional.cross_entropy(model(inputs), labels, reduction="none")
    objective = (torch.tensor([0.5, 2.5, 2.5, 0.5]) * losses).sum() / 4
    objective += 0.1 * sum(parameter.abs().sum() for parameter in model.parameters())
    expected = model.weight.detach() - torch.autograd.grad(objective, model.weight)[0]

    local.loss(Batch(inputs, labels, labels)).backward()
    local.step(torch.optim.SGD(model.parameters(), lr=1))
    torch.testing.assert_close(model.weight.detach(), expected)
    # Lambda moved by the unweighted losses.
    gap = (losses[labels == 1].mean() - losses[labels == 0].mean()).item()
    assert local.weights[1] / local.weights[0] == pytest.approx(5 * math.exp(0.003 * gap))


@pytest.mark.parametrize(
    ("sizes", "p", "weights"),
    [
        ([6, 3, 1], [0.6, 0.3, 0.1], [1 / 1.8, 1 / 0.9, 1 / 0.3]),
        # 1 / p is 2 and 4, over their mean here of 0.75 * 2 + 0.25 * 4.
        ([3, 1, 0], [0.5, 0.25, 0.25], [0.8, 1.6, 1]),
        ([0, 0, 1], [0.9, 0.099, 0.001], [1, 1, 1]),
        ([999, 1, 0], [0.999, 0.001, 0.001], [0.5005, 20, 1]),
    ],
    ids=["as balanced", "a group is absent", "one example", "the cap"],
)
def test_a_uniform_target_starts_at_one_over_p(sizes, p, weights):
    assert site(sizes, p, target="uniform").weights == pytest.approx(weights, abs=1e-4)


def test_update_worked_example():
    local = site([3, 1, 0], [0.5, 0.3, 0.2], eta=0.5)
    local.update_lambda(counts([2, 1, 0], [0, 0, 0], [2.0, 3.0, 0]))
    # exp(0.5 * 1) = 1.6487 and exp(0.5 * 3) = 4.4817, over their mean of 0.75 * 1.6487 + 0.25 * 4.4817.
    assert local.weights[:2] == pytest.approx([0.6995, 1.9015], abs=1e-4)
    # The rare group is absent from the next batch, and its loss of 3 stands in.
    local.update_lambda(counts([2, 0, 0], [0, 0, 0], [2.0, 0, 0]))
    assert local.weights[1] / local.weights[0] == pytest.approx(math.e**2)


@given(st.lists(st.lists(st.floats(0, 1e4), min_size=3, max_size=3), max_size=8))
def test_weights_stay_finite_capped_and_average_one(batches):
    local = site([97, 2, 1], [0.2, 0.3, 0.5], eta=1)
    for losses in batches:
        local.update_lambda(counts([1, 1, 1], [0, 0, 0], losses))
    assert np.isfinite(local.weights).all()
    assert local.weights.max() <= 20 + 1e-9
    if local.weights.max() < 20 - 1e-6:
        assert local.weights @ local.lambdas.shares == pytest.approx(1)


def test_weights_carry_over_rounds_and_rise_for_rare_groups(quick_run):
    traces = read_csv(
        quick_run({"training.rounds": 6, "strategy.target": "observed"})["folder"] / "traces.csv"
    )
    rare = [float(row["value"]) for row in traces if (row["site"], row["group"]) == ("site-0", "8")]
    assert len(rare) == 6
    assert rare[-1] > max(rare[0], 1) + 0.1


# Step 5: FedAvg.


def test_fedavg_worked_example():
    models = [
        {"w": np.array(w, np.float32), "steps": np.array(k)}
        for w, k in [([0.8, 2.2], 1), ([1.1, 1.7], 2), ([0.6, 2], 4)]
    ]
    mean = weighted_mean(models, [10, 30, 60])
    assert mean["w"] == pytest.approx([0.77, 1.93])
    assert (mean["w"].dtype, mean["steps"].dtype, mean["steps"].shape, mean["steps"]) == (
        np.float32,
        np.int64,
        (),
        3,
    )


def test_without_eta_and_l1_mwr_is_fedavg(quick_run):
    fedavg = quick_run({"strategy.name": "fedavg"})
    plain = {"strategy.target": "observed", "strategy.eta": 0, "strategy.l1": 0}
    assert_same_weights(quick_run(plain), fedavg, atol=1e-6)
    for key in plain:
        with pytest.raises(AssertionError):
            assert_same_weights(quick_run(plain | {key: None}), fedavg, atol=1e-6)


def test_the_likelihoods_reach_the_model_only_with_a_uniform_target(quick_run):
    def with_and_without_likelihoods(target):
        settings = {"strategy.target": target, "training.rounds": 1}
        return [quick_run(settings | {"privacy.likelihood_epsilon": each}) for each in (None, 0)]

    assert_same_weights(*with_and_without_likelihoods("observed"), atol=1e-6)
    with pytest.raises(AssertionError):
        assert_same_weights(*with_and_without_likelihoods("uniform"), atol=1e-3)


# Step 6: the floor.


def test_equation_five_matches_the_papers_table():
    # Table 1, CIFAR-10, first site: WTPR 68, BTPR 93, threshold 92.5 at eta 0.02.
    assert paper_threshold(counts([100, 100], [68, 93]), eta=0.02) == pytest.approx(0.925)


def test_under_the_floor_lambda_goes_a_quarter_of_the_way_back():
    memory = {"log_lambda": np.log([0.1, 0.9]), "record": (970, 1000)}
    local = site([1, 1], [0.5, 0.5], memory, round=5, validation=counts([1000, 1000], [900, 700]))
    assert local.breach == pytest.approx({"btpr": 0.9, "floor": 0.94})
    assert local.weights[1] / local.weights[0] == pytest.approx(9**0.75)


@pytest.mark.parametrize(("round", "best"), [(4, 900), (5, 950)], ids=["in the warm-up", "above the floor"])
def test_otherwise_lambda_stays(round, best):
    memory = {"log_lambda": np.log([0.1, 0.9]), "record": (970, 1000)}
    local = site([1, 1], [0.5, 0.5], memory, round=round, validation=counts([1000, 1000], [best, 700]))
    assert local.breach is None
    assert local.weights[1] / local.weights[0] == pytest.approx(9)


@pytest.mark.parametrize("n", [5, 20, 120])
def test_sampling_noise_seldom_trips_the_floor(n):
    rng, trips = np.random.default_rng(0), []
    for _ in range(50):
        memory = {}
        for _ in range(8):
            draw = counts([n] * 3, rng.binomial(n, [0.9, 0.8, 0.6]))
            trips.append(best_group_floor(memory, draw, eta=0.003, max_drop=0.03) is not None)
    assert np.mean(trips) < 0.02


class Spoiled(MWR):
    """In round 6 it shifts every prediction to the next class."""

    def aggregate(self, round, updates):
        model = super().aggregate(round, updates)
        if round.number == 6:
            last = list(model)[-2:]
            model |= {name: np.roll(model[name], 1, axis=0) for name in last}
        return model


def test_a_real_fall_trips_the_floor_and_is_recorded(quick_run):
    settings = {"training.rounds": 7, "training.lr": 0.1, "training.batch_size": 32}
    settings["strategy.target"] = "observed"
    assert quick_run(settings)["events"] == []
    events = quick_run(settings | {"strategy.name": f"{__name__}:Spoiled"})["events"]
    assert [(event["round"], event["site"], event["kind"]) for event in events] == [
        (7, f"site-{k}", "floor") for k in range(3)
    ]
