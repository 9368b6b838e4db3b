"""`reputation`'s grounds for removal, on least-squares sites whose updates are known."""

from dataclasses import replace

import numpy as np
import pytest

from fairfl_flower.strategies import conduct
from tests.methods.bench import by_site, close, counts, model, round_of, server, updates

SHAPE = (6, 20)
CHEATS = {
    "random signs": (lambda change, rng: change * rng.choice([-1, 1], SHAPE), "noise"),
    "nothing": (lambda change, rng: 0 * change, "noise"),
    "scaled up": (lambda change, rng: 100 * change, "times as long"),
    "negated": (lambda change, rng: -change, "own model worse"),
}


def verdicts(sends, *, unlike=0, rounds=8, sizes=(1, 1, 1, 1), noised=False):
    """Each site descends toward an optimum of its own, site 0 to -`unlike` times the others."""
    rng, records = np.random.default_rng(0), {k: {} for k in range(len(sizes))}
    optima = np.outer(rng.normal(size=6), rng.normal(size=20)) + 0.1 * rng.normal(size=(len(sizes), *SHAPE))
    optima[0] *= -unlike or 1
    models = np.zeros_like(optima)
    for _ in range(rounds):
        changes = [sends.get(k, lambda c, _: c)(0.1 * (optima[k] - models[k]), rng) for k in records]
        everyones = sum(conduct.unit(change.ravel()) for change in changes)
        for k, change in enumerate(changes):
            flat, loss = change.ravel(), np.sum((models[k] - optima[k]) ** 2)
            conduct.observe(records[k], flat, [change], everyones - conduct.unit(flat), loss)
            models[k] += (move := change / max(np.linalg.norm(change), 1))
            conduct.follow(records[k], flat, move.ravel())
    return conduct.verdicts(records, dict(enumerate(sizes)), noised=noised)


@pytest.mark.parametrize("unlike", [0, 1])
@pytest.mark.parametrize("name", CHEATS)
def test_a_cheat_is_caught_whether_or_not_its_data_is_like_the_others(name, unlike):
    cheat, ground = CHEATS[name]
    found = verdicts({0: cheat}, unlike=unlike)
    assert list(found) == [0]
    assert ground in found[0]


def test_an_honest_site_may_oppose_all_others_or_be_far_larger():
    assert verdicts({}, unlike=5) == {}
    assert verdicts({0: CHEATS["scaled up"][0]}, sizes=(100, 1, 1, 1)) == {}


@pytest.mark.parametrize(
    "setting", [{"rounds": 4}, {"sizes": (1, 1)}, {"noised": True}], ids=["too soon", "two sites", "private"]
)
def test_without_grounds_for_comparison_nobody_is_removed(setting):
    assert verdicts({0: CHEATS["random signs"][0]}, **setting) == {}


@pytest.mark.parametrize("name", ["random signs", "negated"])
def test_what_every_site_does_is_no_ground(name):
    assert verdicts(dict.fromkeys(range(4), CHEATS[name][0])) == {}


def test_random_signs_score_as_chance_does():
    rng, scores = np.random.default_rng(0), []
    for _ in range(400):
        change, record = rng.lognormal(size=SHAPE) * rng.choice([-1, 1], SHAPE), {}
        conduct.observe(record, change.ravel(), [change], np.ones(change.size), None)
        scores.append([record["rounds"][0][key] for key in ("rows", "others")])
    assert np.mean(scores, axis=0) == pytest.approx(0, abs=0.15)
    assert (np.std(scores, axis=0) < 1.1).all()


def test_a_site_that_disagrees_keeps_a_say_and_a_reward():
    method = server("reputation", alpha=0.8, gamma=0.5)
    method.prepare(round := round_of(method, 11, received=[0, 0, 0]))
    method.reputations = by_site([0.6, 0.2, 0.2])
    changes = [[0.6, 0.8, 0], [0.1, 0.2, 0.3], [-0.4, 0, -0.3]]
    method.aggregate(round, [replace(each, validation=counts([1])) for each in updates(changes)])
    # The published rule gives 0.6418, 0.2659 and 0.0923, and removes the last. It is lifted to 1 / 9.
    close(method.reputations, np.array([0.6418, 0.2659, 1 / 9]) / 1.0188)
    close(method.model_for("site-2", model([9, 9, 9]))["w"], [-0.4, 0.28, -0.3])
