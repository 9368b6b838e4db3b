import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from fairfl_flower.report.charts import MAX_POINTS, Axis, line_chart
from fairfl_flower.report.formats import listed, size


@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=5))
@example([0.0])
@example([-3.0, -3.0])
@example([1.0, 1.0002])
@example([-1.7e308, 1.7e308])
def test_an_axis_holds_any_values_under_a_few_distinct_ticks(values):
    axis = Axis.around(values, 0, 100)
    assert all(0 <= axis.at(value) <= 100 for value in values)
    labels = [text for _, text in axis.ticks]
    assert 2 <= len(set(labels)) == len(labels) <= 8


@given(st.lists(st.integers(0, 10_000), min_size=1, max_size=5))
def test_rounds_have_whole_ticks(rounds):
    ticks = Axis.around(rounds, 0, 100, whole=True).ticks
    assert ticks
    assert all(text.isdigit() and 0 <= at <= 100 for at, text in ticks)


def test_a_long_line_is_thinned_but_reaches_the_last_round():
    chart = line_chart("", {"a": {round: round for round in range(5000)}}, {"a": "red"})
    points = chart.lines[0][2].split()
    assert len(points) <= MAX_POINTS
    assert points[-1].startswith(f"{chart.x.end},")


@pytest.mark.parametrize(("count", "text"), [(0, "0 bytes"), (999_999, "1 MB"), (7_623_090, "7.62 MB")])
def test_sizes(count, text):
    assert size(count) == text


def test_lists():
    assert [listed("abcdefg"[:n]) for n in (1, 3, 7)] == ["a", "a, b and c", "a, b, c, d and 3 more"]
