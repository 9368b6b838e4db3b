"""Each training method's rule, against figures worked out by hand."""

import numpy as np
import pytest
import torch

from fairfl_flower.datasets.examples import Batch
from tests.methods.bench import (
    GROUP_SIZES,
    LOSSES,
    TRAINED,
    batch_with_losses,
    by_site,
    close,
    counts,
    descend,
    group_updates,
    model,
    round_of,
    server,
    site,
    updates,
)

SIZE_ANSWERS = [{"sizes": np.array(sizes)} for sizes in GROUP_SIZES]


def aggregated(method, given=None):
    return method.aggregate(round_of(method), given or updates())["w"]


def test_fedavg():
    close(aggregated(server("fedavg")), [0.77, 1.93])


def test_fedprox():
    local = site("fedprox", mu=0.5)
    local.model.become(TRAINED[0])
    close(descend(local, [[0.5, -1]]), [0.76, 2.29])


def test_afl_averages_with_the_old_mixture_then_ascends():
    method = server("afl", gamma=0.4)
    method.mixture = by_site([0.5, 0.3, 0.2])
    close(aggregated(method), [0.85, 2.01])
    method.observe(round_of(method), updates())
    close(method.outcome({})["mixture_weight"], [0.8, 0.2, 0])
    close(method.outcome({})["worst_site_training_loss"], 2)


def test_afl_leaves_an_absent_site_its_weight():
    method = server("afl", gamma=0.2)
    method.mixture = by_site([0.5, 0.3, 0.2])
    method.observe(round_of(method), updates()[:2])
    close(method.mixture, [0.6, 0.2, 0.2])


def test_afl_falls_back_on_sizes_when_only_weightless_sites_reply():
    method = server("afl")
    method.mixture = by_site([0, 0, 1])
    close(aggregated(method, updates()[:2]), [1.025, 1.825])


@pytest.mark.parametrize(
    ("weighting", "expected"), [("size", [0.9597, 1.9963]), ("uniform", [0.9336, 2.0415])]
)
def test_qfedavg(weighting, expected):
    close(aggregated(server("qfedavg", q=2, weighting=weighting)), expected)


def test_term_over_sites():
    close(aggregated(server("term", t=1)), [0.8184, 1.9619])
    close(aggregated(server("term", t=1e4)), TRAINED[0])


def test_term_over_examples():
    local = site("term", [0, 0], t=-1, over="examples")
    close(local.loss(batch_with_losses(LOSSES)).item(), 0.9945)
    close(aggregated(server("term", t=-1, over="examples")), [0.77, 1.93])


@pytest.mark.parametrize(
    ("cohorts", "losses", "expected"),
    [
        ([], LOSSES, [1.5, 1, 0.9167]),
        ([], [1, 1, 1], [1, 1, 1]),
        # p * s = [0.2, 0.6, 0.6], so lambda = 0.1; the ranks are [1, 1, -1].
        ([["site-0", "site-1"]], LOSSES, [1.5, 1.1667, 0.8333]),
        ([["site-0", "site-1", "site-2"]], LOSSES, [1, 1, 1]),
    ],
)
def test_gifair(cohorts, losses, expected):
    method = server("gifair", cohorts=cohorts)
    round, given = round_of(method), updates(extras=[{"loss": loss} for loss in losses])
    method.observe(round, given[:2])
    close(method.multipliers, [1, 1, 1])
    method.observe(round, given[2:])
    instructions = [method.instruct(round, name) for name in method.federation.sites]
    close(
        [site("gifair", [0, 0], instruction=i).loss(batch_with_losses([1])).item() for i in instructions],
        expected,
    )


@pytest.mark.parametrize("label", [0, 1, 2])
def test_fedntd(label):
    local = site("fedntd", np.roll([1, 0, 2], label), tau=2, beta=1)
    local.model.become(np.roll([2, 1, 0], label))
    labels = torch.tensor([label, label])
    close(local.loss(Batch(torch.zeros(2, 3), labels, labels)).item(), 1.4372)


def scaffold_site(c_k, **options):
    instruction = {"c": model([0.1, -0.1]), "heard": 1}
    return site("scaffold", round=2, instruction=instruction, memory={"1": model(c_k)}, **options)


@pytest.mark.parametrize(
    ("weighting", "next_model", "next_c"),
    [("size", [0.77, 1.93], [0.325, 0.125]), ("uniform", [0.8333, 1.9667], [0.4, 0.1])],
)
def test_scaffold(weighting, next_model, next_c):
    extras, kept = [], []
    for c_k, steps, trained in zip([[0.2, 0], [0, 0.2], [-0.2, 0.2]], [2, 2, 4], TRAINED, strict=True):
        local = scaffold_site(c_k)
        descend(local, [[0, 0]] * steps)
        local.model.become(trained)
        extras.append(local.finish())
        kept.append(local.memory["2"]["w"])
    close(kept, [[1.1, -0.9], [-0.6, 1.8], [0.7, 0.3]])
    method = server("scaffold", sizes=[10, 30, 60, 100], weighting=weighting)
    method.c = model([0.1, -0.1])
    close(aggregated(method), next_model)
    method.observe(round_of(method, 2), updates(extras=extras))
    close(method.c["w"], next_c)
    assert [method.instruct(round_of(method, 3), name)["heard"] for name in ("site-0", "site-3")] == [2, 0]


def test_scaffolds_server_lr():
    close(aggregated(server("scaffold", server_lr=2)), [0.54, 1.86])


@pytest.mark.parametrize(("momentum", "steps"), [(0, 3), (0.9, 5.61)])
def test_scaffolds_variate_is_the_gradient_with_or_without_momentum(momentum, steps):
    local = scaffold_site([0.2, 0], training={"momentum": momentum})
    # The corrected gradient is [0.4, -1.1].
    close(descend(local, [[0.5, -1]] * 3), [1 - 0.04 * steps, 2 + 0.11 * steps])
    local.finish()
    close(local.memory["2"]["w"], [0.5, -1])


def test_scaffold_forgets_a_change_that_the_server_never_got():
    lost = scaffold_site([0.2, 0])
    descend(lost, [[5, 5]])
    lost.finish()
    again = site("scaffold", round=3, instruction=lost.instruction, memory=lost.memory)
    close(descend(again, [[0.5, -1]]), [0.96, 2.11])


def test_fedminmax():
    method = server("fedminmax", eta=0.1)
    method.prepare(round := round_of(method, answers=SIZE_ANSWERS))
    close(method.mu, [0.8, 0.2])
    method.mu = np.array([0.7, 0.3])
    close((instruction := method.instruct(round, "site-0"))["weights"], [0.875, 1.5])
    local = site("fedminmax", [0, 0], instruction=instruction)
    close(local.loss(batch_with_losses([2, 1], groups=[0, 1])).item(), (0.875 * 2 + 1.5) / 2)
    method.observe(round, group_updates())
    close(method.mu, [0.65, 0.35])
    # The last site lacks the second group, whose loss is then unknown, not 0.
    method.observe(round, group_updates()[2:])
    close(method.mu, [0.65, 0.35])


def test_fairfed():
    method = server("fairfed", strata=("f", "m"), positive_class="b")
    # Class b has the true positives; class a makes up the accuracies 0.6, 0.7 and 0.9.
    training = [
        counts([2, 0, 4, 4], [1, 0, 2, 3]),
        counts([4, 4, 6, 16], [4, 3, 6, 8]),
        counts([15, 15, 30, 0], [15, 15, 24, 0]),
    ]
    close(aggregated(method, updates(training=training)), [0.7473, 1.9116])
    close(method.weights, [-0.12, 0.33, 0.79])


def test_fairfed_compares_many_groups_by_best_less_worst():
    method = server("fairfed", sizes=[10, 30], classes="abcd")
    # Gaps of 0.8 and 0.2, and 0.3 pooled; nobody has class d.
    training = [counts([10, 10, 10, 0], [10, 2, 6, 0]), counts([10, 10, 10, 0], [6, 8, 7, 0])]
    aggregated(method, updates(TRAINED[:2], training))
    close(method.weights, [0.25 - 0.2, 0.75 + 0.2])


def test_bounded_group_loss():
    method = server("bounded-group-loss", b=3, zeta=0.8, eta=0.5, training={"rounds": 1})
    method.prepare(round := round_of(method, answers=SIZE_ANSWERS))
    close(method.instruct(round, "site-0")["weights"], [2.25, 6])
    method.observe(round, group_updates())
    close(method.theta, [-0.15, 0.35])
    outcome = method.outcome({"site-0": counts([1, 2], loss=[1, 6])})
    close(outcome["multiplier"], [0.7873, 1.2980])
    close(outcome["bound_violation"], [0, 0.7])
    close(outcome["largest_bound_violation"], 0.7)
    close(outcome["test_loss"], [1, 3])
    assert [event["kind"] for event in round.exchange.events] == ["violation"]


@pytest.mark.parametrize(
    ("settings", "weights", "violations"),
    [
        # Two bounds with lambda = 4 / 3, on shares of 0.8 and 0.2.
        ({}, [2.6667, 7.6667, 2.6667, 7.6667], {"f": 0.25, "m": 1.5}),
        # Three with lambda = 1, since b/m is empty.
        ({"conditional": True}, [3.5, 6, 3.5, 1], {"a/f": 0, "a/m": 1.5, "b/f": 0.5}),
        (
            {"conditional": True, "class_zeta": {"b": 0.1}},
            [3.5, 6, 3.5, 1],
            {"a/f": 0, "a/m": 1.5, "b/f": 0.9},
        ),
    ],
)
def test_bounded_group_loss_with_attributes(settings, weights, violations):
    method = server("bounded-group-loss", strata=("f", "m"), b=4, zeta=0.5, **settings)
    seen = counts([4, 2, 4, 0], loss=[2, 4, 4, 0])
    method.prepare(round := round_of(method, answers=[{"sizes": seen.n}]))
    close(method.instruct(round, "site-0")["weights"], weights)
    method.observe(round, updates(TRAINED[:1], [seen]))
    assert method.outcome({"site-0": seen})["bound_violation"] == pytest.approx(violations)
