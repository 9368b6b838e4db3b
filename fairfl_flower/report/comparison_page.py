"""The report of a comparison."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import cycle
from pathlib import Path
from statistics import fmean
from typing import Any

from fairfl_flower.metrics.paired import Estimate
from fairfl_flower.report.charts import COLOURS, Axis
from fairfl_flower.report.comparison import COSTS, Comparison, Row
from fairfl_flower.report.comparison_template import COMPARISON_PAGE
from fairfl_flower.report.formats import share, size
from fairfl_flower.report.joining_figure import MAX_ROWS, in_units
from fairfl_flower.report.joining_template import SHAREABLE_COMPARISON
from fairfl_flower.report.layout import MAX_LISTED, render

LABEL_HEIGHT = 16


@dataclass(frozen=True)
class Mark:
    name: str
    colour: str
    # The mean, then the two ends of its interval.
    x: list[float]
    y: list[float]
    label_y: float = 0


@dataclass(frozen=True)
class Plot:
    x: Axis
    y: Axis
    marks: list[Mark]


def comparison_page(comparison: Comparison, folder: Path, min_count: int) -> str:
    manifest = comparison.manifest
    return render(
        COMPARISON_PAGE,
        **_common(comparison, min_count),
        shareable=False,
        joinings=comparison.joinings,
        shared=manifest.shared_settings,
        rates=comparison.rates,
        costs=cost_cells,
        plots={title: _plot(rows) for title, rows in comparison.tables.items()},
        reports={run for run in manifest.runs if (folder / run / "report.html").exists()},
    )


def shareable_comparison(comparison: Comparison, min_count: int) -> str:
    rates = comparison.rates
    if comparison.smallest_cell < min_count:
        # The others may each be the rate of one small cell.
        rates = {key: rates[key] for key in ("accuracy", "pooled_auc") if key in rates}
    return render(
        SHAREABLE_COMPARISON,
        **_common(comparison, min_count),
        shareable=True,
        joinings={
            title: [each.without_small(min_count) for each in methods]
            for title, methods in comparison.joinings.items()
        },
        dataset=comparison.manifest.shared_settings.get("dataset.name"),
        rates=rates,
    )


def _common(comparison: Comparison, min_count: int) -> dict[str, Any]:
    return {
        "comparison": comparison,
        "seeds": comparison.manifest.seeds,
        "min_count": min_count,
        "in_units": in_units,
        "max_rows": MAX_ROWS,
        "max_listed": MAX_LISTED,
    }


def cost_cells(row: Row) -> list[str]:
    """Of a method with a completed run, in the order of COSTS."""
    seconds, down, up, *shares = (fmean(row.values[None, metric].values()) for metric in COSTS)
    return [f"{seconds:.1f}", size(down), size(up), *(share(each, 1) for each in shares)]


def _plot(rows: list[Row]) -> Plot | None:
    def extent(value: Estimate) -> list[float]:
        return [100 * each for each in (value.mean, *(value.interval or (value.mean, value.mean)))]

    marks = []
    for row, colour in zip(rows, cycle(COLOURS)):
        across, up = row.result("accuracy").value, row.result("worst_site_wtpr").value
        if across and up:
            marks.append(Mark(row.entry.strategy, colour, extent(across), extent(up)))
    if not marks:
        return None
    x = Axis.around((value for mark in marks for value in mark.x), 56, 420)
    y = Axis.around((value for mark in marks for value in mark.y), 296, 12)
    marks = [replace(mark, x=[*map(x.at, mark.x)], y=[*map(y.at, mark.y)]) for mark in marks]
    return Plot(x, y, list(_labelled(marks, y)))


def _labelled(marks: list[Mark], axis: Axis) -> Iterator[Mark]:
    """Each label as near its mark's height as the others allow, since methods often coincide."""
    gap = min(LABEL_HEIGHT, (axis.start - axis.end) / len(marks))
    height = axis.end - gap
    for above, mark in enumerate(sorted(marks, key=lambda mark: mark.y[0])):
        height = min(max(mark.y[0], height + gap), axis.start - gap * (len(marks) - above - 1))
        yield replace(mark, label_y=round(height, 1))
