"""The statistics behind a finding."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from fairfl_flower.metrics.gaps import Shortfall, Tally, mid_p

tallies = st.integers(1, 300).flatmap(lambda n: st.builds(Tally, st.integers(0, n), st.just(n)))


def test_the_interval_is_newcombes():
    # The first example of Newcombe 1998, method 10.
    assert Shortfall(Tally(48, 80), Tally(56, 70), 1).interval == pytest.approx((0.0524, 0.3339), abs=1e-4)


@given(tallies, tallies)
def test_mid_p_is_the_hypergeometric_tail(own, others):
    table = stats.hypergeom(own.n + others.n, own.correct + others.correct, own.n)
    assert mid_p(own, others) == pytest.approx(table.cdf(own.correct) - table.pmf(own.correct) / 2, abs=1e-9)


def test_a_gap_must_survive_the_number_of_comparisons_and_any_noise():
    women, men = Tally(7, 15), Tally(90, 116)
    assert Shortfall(women, men, 2).is_sure
    assert not Shortfall(women, men, 20).is_sure
    assert not Shortfall(Tally(7, 15, variance=9), men, 2).is_sure
    # The interval alone would take one missed example for a gap.
    lone = Shortfall(Tally(0, 1), Tally(90, 100), 1)
    assert (lone.interval[0] > 0, lone.is_sure) == (True, False)


@pytest.mark.parametrize("rate", [0.5, 0.9, 0.98])
def test_groups_that_are_served_alike_seldom_give_a_finding(rate):
    rng, sizes, false = np.random.default_rng(0), [1, 3, 8, 15, 40, 200], 0
    for _ in range(400):
        groups = [Tally(int(rng.binomial(n, rate)), n) for n in sizes]
        total = sum(groups, Tally())
        false += any(Shortfall(each, total - each, len(sizes)).is_sure for each in groups)
    assert false <= 0.05 * 400


def test_perfect_scores_on_a_few_examples_are_far_from_settled():
    # 95% against 100% takes about 190 in each group.
    assert Shortfall(Tally(35, 35), Tally(35, 35), 1).examples_needed == pytest.approx(155, abs=10)


def test_the_examples_needed_would_mostly_settle_it():
    rng, unsettled = np.random.default_rng(0), Shortfall(Tally(12, 20), Tally(75, 100), 2)
    n = 20 + unsettled.examples_needed
    later = [
        Shortfall(Tally(int(rng.binomial(n, 0.6)), n), Tally(int(rng.binomial(5 * n, 0.75)), 5 * n), 2)
        for _ in range(400)
    ]
    assert not unsettled.is_sure
    assert 0.73 < np.mean([each.is_sure for each in later]) < 0.9
