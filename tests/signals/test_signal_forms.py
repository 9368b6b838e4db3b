import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fairfl_flower.datasets.signals.forms import fill_gaps, fit_length, in_lead_order, resample


def wave(hertz, rate, seconds=4):
    return np.sin(2 * np.pi * hertz * np.arange(round(rate * seconds)) / rate)[None]


@given(st.sampled_from([62.5, 100, 128, 257, 360, 500, 1000]), st.floats(0.5, 10), st.floats(-500, 500))
def test_resampling_gives_the_wave_as_if_sampled_at_the_new_rate(rate, hertz, offset):
    resampled = resample(wave(hertz, rate) + offset, rate, 100)
    np.testing.assert_allclose(resampled[:, 20:-20], (wave(hertz, 100) + offset)[:, 20:-20], atol=0.01)


def test_mains_hum_does_not_fold_into_a_lower_rate():
    assert abs(resample(wave(60, 1000), 1000, 100)[:, 20:-20]).max() < 0.01


def test_gaps_are_bridged_lead_by_lead():
    signal = np.array([[np.nan, 1, np.nan, np.nan, 7], [2, np.nan, 0, 5, np.nan]])
    assert fill_gaps(signal).tolist() == [[1, 1, 3, 5, 7], [2, 1, 0, 5, 5]]


@pytest.mark.parametrize(("samples", "expected"), [(2, [1, 9]), (3, [1, 9, 2]), (5, [1, 9, 2, 2, 2])])
def test_length(samples, expected):
    assert fit_length(np.array([[1, 9, 2]]), samples).tolist() == [expected]


@given(st.permutations(["V2", "Resp", "aVR", " II", "ABP"]))
def test_lead_order_is_the_same_everywhere(names):
    assert in_lead_order(names) == ("ii", "avr", "v2", "abp", "resp")
