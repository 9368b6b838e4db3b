import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import brentq

from fairfl_flower.strategies.simplex import ascend, project
from tests.methods.bench import close


def test_projecting_is_not_clipping_and_rescaling():
    close(project(np.array([0.9, 0.5, 0.15])), [0.7, 0.3, 0])


@given(st.lists(st.floats(-50, 50), min_size=1, max_size=9), st.floats(0, 0.1), st.floats(1, 3))
def test_the_projection_is_the_shift_that_root_finding_gives(values, floor, total):
    point = np.array(values)
    shift = brentq(lambda t: np.maximum(point - t, floor).sum() - total, -100, 100)
    close(project(point, total, floor), np.maximum(point - shift, floor))


def test_ascent_keeps_the_sum_when_the_seen_entries_cannot_reach_the_floor():
    close(ascend(np.array([0.01, 0.03, 0.96]), np.array([1, 0, np.nan]), floor=0.1), [0.02, 0.02, 0.96])
