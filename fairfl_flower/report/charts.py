"""The geometry of the charts. The templates draw it as SVG."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

# Round -> value.
Series = Mapping[int, float]

COLOURS = (
    *("#0072b2", "#d55e00", "#009e73", "#b0539c", "#e69f00"),
    *("#56b4e9", "#6b4c2a", "#4b3fb5", "#8a9a1b", "#222222"),
)
# More points than this add bytes to a line, but nothing to see.
MAX_POINTS = 150


@dataclass(frozen=True)
class Axis:
    low: float
    high: float
    step: float
    # In the picture's own units.
    start: float
    end: float

    @classmethod
    def around(cls, values: Iterable[float], start: float, end: float, *, whole: bool = False) -> Self:
        """With round ticks. `whole` is for rounds: the ticks are integers, and the axis ends at the data."""
        values = [_drawable(value) for value in values]
        low, high = min(values), max(values)
        if math.isclose(low, high, rel_tol=0 if whole else 1e-4, abs_tol=1e-200):
            margin = 1 if whole or abs(low) < 1e-100 else abs(low) / 10
            low, high = (max(low - margin, 0) if low >= 0 else low - margin), high + margin
        rough = max(high / 5 - low / 5, int(whole))
        power = 10.0 ** math.floor(math.log10(rough))
        step = next(factor * power for factor in (1, 2, 5, 10) if factor * power >= rough * 0.999)
        if not whole:
            low, high = math.floor(low / step + 1e-9) * step, math.ceil(high / step - 1e-9) * step
        return cls(low, high, step, start, end)

    def at(self, value: float) -> float:
        along = (_drawable(value) - self.low) / (self.high - self.low)
        return round(self.start + along * (self.end - self.start), 1)

    @property
    def ticks(self) -> list[tuple[float, str]]:
        first, last = math.ceil(self.low / self.step - 1e-9), math.floor(self.high / self.step + 1e-9)
        return [(self.at(k * self.step), f"{k * self.step:g}") for k in range(first, last + 1)]


@dataclass(frozen=True)
class LineChart:
    title: str
    x: Axis
    y: Axis
    # Name, colour and SVG path.
    lines: list[tuple[str, str, str]]
    # The outline of the range of all the series, where some have no line.
    band: str


@dataclass(frozen=True)
class Figure:
    """Charts that share a legend."""

    title: str
    charts: list[LineChart]
    colours: dict[str, str]
    caption: str = ""


def line_chart(
    title: str, series: Mapping[str, Series], colours: Mapping[str, str], span: Sequence[float] = ()
) -> LineChart:
    """A line for each series that has a colour. The vertical axis also covers `span`."""
    by_round: dict[int, list[float]] = {}
    for each in series.values():
        for round, value in each.items():
            by_round.setdefault(round, []).append(value)
    lowest, highest = ({round: pick(values) for round, values in by_round.items()} for pick in (min, max))
    x = Axis.around(by_round, 48, 308, whole=True)
    y = Axis.around([*lowest.values(), *highest.values(), *span], 166, 8)

    def points(each: Series) -> list[str]:
        rounds = sorted(each)
        # From the end, so that the last round is kept.
        kept = rounds[:: -math.ceil(len(rounds) / MAX_POINTS)][::-1]
        return [f"{x.at(round):g},{y.at(each[round]):g}" for round in kept]

    # "h0" makes a lone point a dot.
    lines = [
        (name, colours[name], f"M{' '.join(points(series[name]))}h0") for name in colours if name in series
    ]
    band = points(lowest) + points(highest)[::-1] if len(lines) < len(series) else []
    return LineChart(title, x, y, lines, " ".join(band))


def heat(tpr: float) -> str:
    """A cell's style: the worse, the darker, on one scale for all runs."""
    lightness = 98 - 68 * (1 - tpr) ** 0.9
    return f"background-color:hsl({8 + 30 * tpr:.0f},85%,{lightness:.0f}%){';color:#fff' * (lightness < 48)}"


def _drawable(value: float) -> float:
    """A diverging run's values must not overflow an axis."""
    return max(min(value, 1e300), -1e300)
