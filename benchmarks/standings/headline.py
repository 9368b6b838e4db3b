"""The README's picture: MWR+ as it comes, beside FedAvg and the strongest baseline on each real set."""

from pathlib import Path

from figures import DEFAULTS, Entry, entries, strongest_baseline
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from sets import REAL, SETS

from fairfl_flower.report.charts import COLOURS

BARS = {"FedAvg": "#999999", "The strongest baseline, named": COLOURS[4], "MWR+": COLOURS[0]}
PANELS = {"The worst group at any site, %": Entry.worst_cell, "All records, %": Entry.accuracy}
STYLE = {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False, "font.size": 9}


def draw(results: Path, file: Path) -> None:
    with rc_context(STYLE):
        figure = Figure((8.5, 4.2), layout="constrained")
        panels = figure.subplots(1, len(PANELS), sharex=True, sharey=True)
        for place, name in enumerate(REAL):
            found = entries(results, name)
            methods = ("fedavg", strongest_baseline(found), DEFAULTS)
            for axes, rate in zip(panels, PANELS.values(), strict=True):
                names = ("", methods[1] * (axes is panels[0]), "")
                three_bars(axes, place, [rate(found[method]) for method in methods], names)
        for axes, title in zip(panels, PANELS, strict=True):
            axes.set(title=title, xlim=(0, 100), ylim=(len(REAL) - 0.5, -0.5))
        panels[0].set_yticks(range(len(REAL)), [SETS[name].title for name in REAL])
        figure.supxlabel("Classified correctly, on test data. For polyps, the Dice score", fontsize=9)
        figure.legend(panels[0].containers[0], BARS, loc="outside upper center", ncols=len(BARS))
        figure.savefig(file, dpi=130)


def three_bars(axes: Axes, place: int, rates: list[float], names: tuple[str, ...]) -> None:
    bars = axes.barh([place - 0.27, place, place + 0.27], rates, 0.25, color=list(BARS.values()))
    axes.bar_label(bars, [f"{rate:.0f}  {name}" for rate, name in zip(rates, names, strict=True)], padding=3)
