"""Selection, reputation and payment, against figures worked out by hand and against brute force."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairfl_flower.strategies.long_term_fairness import cheapest_set
from tests.methods.bench import by_site, close, model, round_of, server, updates

CHANGES = [[0.6, 0.8, 0], [0.1, 0.2, 0.3], [-0.4, 0, -0.3]]


def selector(v, available=(True, True, True)):
    method = server("long-term-fairness", training={"participation": 2 / 3}, beta=0.4, v=v)
    method.h = by_site([2 * np.eye(3)] * 3)
    method.b = by_site(np.array([[2.0, 0, 0], [4, 2, 0], [6, 2, 2]]))
    method.queues = by_site([0, 0.5, 3])
    method.last_trained = {"site-0": 1}
    # The model has 16 bytes.
    answers = [{"available": each, "cpu": 1, "bandwidth": 16e-6} for each in available]
    round = round_of(method, 2, answers=answers)
    round.selected = method.select(round)
    return method, round


@pytest.mark.parametrize(("v", "picked", "queues"), [(1, [1, 2], [0.4, 0, 2.4]), (2, [0, 1], [0, 0, 3.4])])
def test_long_term_fairness(v, picked, queues):
    method, round = selector(v)
    close([method.optimistic_time(site, x) for site, x in method.contexts.items()], [0.9, 2.8775, 4.8775])
    assert sorted(round.selected) == [f"site-{k}" for k in picked]
    method.observe(round, [updates(seconds=[1, 3, 5])[k] for k in picked])
    close(method.queues, queues)
    close(method.b["site-1"], [7, 5, 3])
    close(method.h["site-1"], 2 * np.eye(3) + 1)


def test_an_unavailable_site_is_passed_over_and_its_queue_grows():
    method, round = selector(1, available=(True, False, False))
    assert round.selected == ["site-0"]
    method.observe(round, updates()[:1])
    close(method.queues, [0, 0.9, 3.4])


@given(
    st.lists(st.tuples(st.integers(0, 5), st.integers(0, 5)), min_size=1, max_size=7),
    st.integers(1, 7),
    st.floats(0, 5),
)
def test_the_selection_is_as_cheap_as_brute_force_finds(sites, count, v):
    times, queues = (by_site(column) for column in zip(*sites, strict=True))

    def cost(chosen):
        return v * max(times[site] for site in chosen) - sum(queues[site] for site in chosen)

    chosen = cheapest_set(times, queues, count, v)
    assert len(set(chosen)) == min(count, len(sites))
    assert cost(chosen) == pytest.approx(min(map(cost, combinations(times, len(chosen)))))


def rated(changes=CHANGES, number=11, **settings):
    """A round of reputation from models of zeros, so that each update is its change."""
    method = server("reputation", alpha=0.8, gamma=0.5, rule="published", **settings)
    method.prepare(round := round_of(method, number, received=[0, 0, 0]))
    method.reputations = by_site([0.6, 0.2, 0.2])
    return method, round, method.aggregate(round, updates(changes))["w"]


def test_reputation_with_clipping():
    method, round, g = rated()
    close(g, [0.12, 0.28, 0])
    close(method.outcome({})["reputation"], [0.7071, 0.2929, 0])
    assert method.outcome({})["status"] == by_site(["kept", "kept", "removed"])
    assert [(event["site"], event["kind"]) for event in round.exchange.events] == [("site-2", "removed")]
    assert method.select(round) == ["site-0", "site-1"]


def test_reputation_removes_nobody_during_the_warm_up():
    close(rated(number=10)[0].reputations, [0.6418, 0.2659, 0.0923])


def test_reputations_rewards():
    method, round, g = rated(scaling="always")
    close(g, [0.1267, 0.2935, 0.0202])
    close(method.reputations, [0.6998, 0.3002])
    own = 0.5 * np.array(CHANGES) / np.linalg.norm(CHANGES, axis=1, keepdims=True)
    models = [method.model_for(site, round.model)["w"] for site in method.federation.sites]
    close(models - own, [g, [0.1267, 0.2935, 0], [0, 0, 0]])


def test_a_reward_keeps_the_largest_entries_of_each_array():
    method = server("reputation", parameters=("a", "b"))
    reward = method.reward({"a": np.zeros(2), "b": np.zeros((2, 2))}, np.array([1.0, -2, 9, 7, -7, 5]), 0.5)
    close(reward, [0, -2, 9, 7, 0, 0])


def test_an_absent_site_keeps_its_reputation_and_earns_nothing():
    method, round, _ = rated(CHANGES[:2])
    close(method.reputations["site-2"], 0.2)
    close(method.model_for("site-2", model([9, 9, 9]))["w"], round.model["w"])


def test_updates_of_nothing_change_no_reputation():
    method, _, g = rated([[0, 0, 0]] * 3, scaling="always")
    close(g, [0, 0, 0])
    close(method.reputations, [0.6, 0.2, 0.2])


def test_incentive():
    method = server("incentive", budget=2, costs=by_site([1, 2, 1]))
    method.regret, method.waiting = np.array([0.0, 2, 1]), np.array([0.0, 1, 2])
    # The mean model gets 90 of 100 right, 87 without site 0 and 89 without site 1. Site 2 is absent.
    answers = [{"correct": [50, 47, 50], "n": 60}, {"correct": [40, 40, 39], "n": 40}]
    method.observe(round_of(method, answers=answers), updates()[:2])
    outcome = method.outcome({})
    close(outcome["total_contribution"], [3, 1, 0])
    close(outcome["total_payment"], [0.5, 1, 0.5])
    close(outcome["regret"], [0.5, 3, 0.5])
    close(method.waiting, [0, 2, 2.5])


def test_without_costs_payments_follow_contributions():
    method = server("incentive", budget=10, costs=by_site([0, 0, 0]), contribution="size")
    method.observe(round_of(method), updates())
    close(method.paid, [1, 3, 6])
