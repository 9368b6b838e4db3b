"""A run's validation results and traced quantities, as figures."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field

from fairfl_flower.report.charts import COLOURS, Figure, line_chart
from fairfl_flower.report.formats import label
from fairfl_flower.report.run import Point
from fairfl_flower.report.summary import Summary

MAX_PANELS = 12
# Of sites or groups that are too many for a colour each.
SINGLED_OUT = 5
VALIDATION = {
    "wtpr": "Worst group's TPR (WTPR), %",
    "btpr": "Best group's TPR (BTPR), %",
    "accuracy": "Accuracy, %",
    "loss": "Loss",
}

# Name -> round -> value.
Lines = dict[str, dict[int, float]]


@dataclass
class _Trace:
    # The site of a panel, or "" for the only one.
    panels: dict[str, Lines] = field(default_factory=dict)
    panels_left_out: bool = False


def validation_figure(points: Iterable[Point], summary: Summary) -> Figure | None:
    curves: dict[str, Lines] = {quantity: {} for quantity in VALIDATION}
    for quantity, site, _, round, value in points:
        if quantity in curves:
            curves[quantity].setdefault(site, {})[round] = value if quantity == "loss" else 100 * value
    if not (sites := curves["accuracy"] | curves["loss"]):
        return None
    colours, caption = _legend(sites, summary.sites, summary.sites_worst_first(), "sites")
    charts = [
        line_chart(VALIDATION[quantity], lines, colours, [0] if quantity == "loss" else [0, 100])
        for quantity, lines in curves.items()
        if lines
    ]
    return Figure("", charts, colours, caption)


def trace_figures(points: Iterable[Point], summary: Summary) -> list[Figure]:
    """A value for each group at each site gets a panel for each site. Any other gets one chart."""
    sites, groups = summary.sites_worst_first(), summary.groups_worst_first()
    shown = {"", *sites[:MAX_PANELS]}
    traces: dict[tuple[str, bool, bool], _Trace] = {}
    for quantity, site, group, round, value in points:
        trace = traces.setdefault((quantity, bool(site), bool(group)), _Trace())
        panel, line = (site, group) if group else ("", site)
        if panel in shown:
            trace.panels.setdefault(panel, {}).setdefault(line, {})[round] = value
        else:
            trace.panels_left_out = True

    figures = []
    for (quantity, _, by_group), trace in traces.items():
        names = dict.fromkeys(name for lines in trace.panels.values() for name in lines)
        order = (summary.groups, groups, "groups") if by_group else (list(summary.sites), sites, "sites")
        colours, caption = _legend(names, *order)
        if trace.panels_left_out:
            caption += f" Of {len(sites):,} sites, only the {MAX_PANELS} worst served can have a chart."
        values = [
            value for lines in trace.panels.values() for each in lines.values() for value in each.values()
        ]
        span = [min(values), max(values)] if values else []
        charts = [
            line_chart(panel, trace.panels[panel], colours, span)
            for panel in ["", *summary.sites]
            if panel in trace.panels
        ]
        figures.append(Figure(label(quantity), charts, colours, caption and f"{caption} traces.csv has all."))
    return figures


def _legend(
    names: Collection[str], known: Iterable[str], worst_first: Sequence[str], noun: str
) -> tuple[dict[str, str], str]:
    """The series that get a line, and a caption if others do not. A name keeps its colour across figures."""
    order = list(known)
    if not set(names) <= set(order):
        order = worst_first = list(names)
    if len(order) <= len(COLOURS):
        return {name: colour for name, colour in zip(order, COLOURS, strict=False) if name in names}, ""
    if len(names) <= len(COLOURS):
        return dict(zip(names, COLOURS, strict=False)), ""
    chosen = [name for name in worst_first if name in names][:SINGLED_OUT]
    caption = f"Lines: the {len(chosen)} worst served of {len(names):,} {noun}. Grey: the range of them all."
    return dict(zip(chosen, COLOURS, strict=False)), caption
