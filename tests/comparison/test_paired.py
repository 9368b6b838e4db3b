import numpy as np
import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from scipy import stats

from fairfl_flower.metrics.paired import BETTER, NOISE, WORSE, estimate, paired_difference, verdict

rates = st.integers(0, 1000).map(lambda count: count / 1000)


def difference(method, baseline):
    return paired_difference(dict(enumerate(method)), dict(enumerate(baseline)))


def test_worked_example():
    # Mean 2 and standard deviation 1; the t table gives 4.303 for two degrees of freedom.
    figure = estimate([1, 2, 3])
    assert (figure.seeds, figure.mean) == (3, 2)
    assert figure.interval == pytest.approx((2 - 4.303 / 3**0.5, 2 + 4.303 / 3**0.5), abs=1e-3)


@given(st.lists(st.tuples(rates, rates), min_size=2, max_size=12))
def test_agrees_with_scipys_paired_t_test(pairs):
    method, baseline = np.array(pairs).T
    assume(np.ptp(method - baseline) > 1e-6)
    test, ours = stats.ttest_rel(method, baseline), difference(method.tolist(), baseline.tolist())
    assert ours.interval == pytest.approx(tuple(test.confidence_interval()), abs=1e-9)
    expected = NOISE if test.pvalue >= 0.05 else BETTER if test.statistic > 0 else WORSE
    assert verdict(ours, higher_is_better=True) == expected


def test_methods_that_do_not_differ_are_told_apart_once_in_twenty():
    draws = np.random.default_rng(0).normal(size=(2000, 2, 4)).tolist()
    told = [verdict(difference(*draw), higher_is_better=True) != NOISE for draw in draws]
    assert np.mean(told) == pytest.approx(0.05, abs=0.015)


def test_pairing_finds_a_gain_that_the_seeds_spread_hides():
    gain = difference([0.22, 0.521, 0.819], [0.2, 0.5, 0.8])
    assert verdict(gain, higher_is_better=True) == BETTER
    assert verdict(gain, higher_is_better=False) == WORSE


def test_only_shared_seeds_are_paired():
    gain = paired_difference({0: 9.0, 1: 0.5, 2: 0.75}, {2: 0.25, 1: 0.25, 3: 9.0})
    assert (gain.seeds, gain.mean) == (2, 0.375)
    assert paired_difference({0: 1.0}, {1: 1.0}) is None


@pytest.mark.parametrize(
    ("method", "baseline", "expected"),
    [
        ([], [], None),
        ([0.9], [0.1], None),
        ([0.1 + 0.2] * 8, [0.3] * 8, NOISE),
        ([0.52, 0.72], [0.5, 0.7], None),
        ([0.52] * 6, [0.5] * 6, BETTER),
    ],
)
def test_too_few_seeds_and_rounding_give_no_winner(method, baseline, expected):
    assert verdict(difference(method, baseline), higher_is_better=True) == expected
