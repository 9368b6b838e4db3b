"""The manual's pictures."""

from pathlib import Path

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure

from fairfl_flower.report.charts import COLOURS
from reproduce.findings import DATASETS, results, setting

SENSORS = {"clean": COLOURS[0], "noisy": COLOURS[1]}


def canvas(width: float, height: float) -> Figure:
    return Figure((width, height), layout="constrained")


def gap_against_noise() -> Figure:
    figure, by_dataset = canvas(8.5, 2.7), results("figure-2").groupby("dataset")
    for axes, (dataset, rows) in zip(figure.subplots(1, 2, sharey=True), by_dataset, strict=True):
        # The sites of DIGITS differ in content too, so a mean over them would mislead.
        names = rows.site if dataset == "digits" else rows.sensor + " sites"
        for (name, sensor), sites in rows.groupby([names, "sensor"]):
            gaps = sites.groupby("noise").tprd.mean()
            axes.plot(gaps, "o-", color=SENSORS[sensor], markersize=4, label=name)
            if dataset == "digits":
                axes.annotate(name, (0.6, gaps.loc[0.4:0.8].max() + 1), color=SENSORS[sensor], ha="center")
        axes.set(title=DATASETS[dataset], xlabel="Noise at the noisy sites")
    figure.axes[0].set(ylim=0, ylabel="TPRD, points")
    figure.axes[0].legend(loc="lower right")
    return figure


def likelihood_epsilon() -> Figure:
    files = {"observed": "figures-5-8", "uniform": "uniform-figures-5-8"}
    papers = pd.concat(results(name).assign(target=target) for target, name in files.items())
    panels = {setting(*key): rows for key, rows in papers.groupby(["dataset", "noise"])}
    panels["Small sites, rare digits"] = results("rare-groups")
    grid = (figure := canvas(9.5, 5)).subplots(3, len(panels), sharex=True, sharey="row")
    for column, (title, rows) in zip(grid.T, panels.items(), strict=True):
        column[0].set_title(title)
        column[-1].set_xlabel("likelihood_epsilon")
        for axes, rate in zip(column, ("wtpr", "tprd", "tprsd"), strict=True):
            for (sensor, target), sites in rows.groupby(["sensor", "target"]):
                means = sites.groupby("epsilon")[rate].mean().rename(lambda each: f"{each:g}")
                style, label = "o-" if target == "uniform" else ":", f"{sensor} sites, target: {target}"
                axes.plot(means, style, color=SENSORS[sensor], markersize=4, label=label)
            axes.set_ylabel(rate.upper())
            axes.label_outer()
    figure.legend(*grid[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
    return figure


def healthcare() -> Figure:
    figure, everything = canvas(8.5, 3), results("healthcare")
    for axes, (alpha, rows) in zip(
        figure.subplots(1, 3, sharey=True), everything.groupby("alpha"), strict=True
    ):
        for number, (scheme, runs) in enumerate(rows.groupby("scheme", sort=False)):
            shift, means = 0.2 * number - 0.3, runs.groupby("classes").accuracy.mean()
            axes.bar(means.index + shift, means, 0.18, color=COLOURS[number], label=scheme)
            axes.plot(runs.classes + shift, runs.accuracy, ".", color="#222222", markersize=3)
        axes.axhline(everything.guess.mean(), color="#222222", linestyle=":", label="the most common class")
        axes.set(title=f"alpha {alpha:g}", xticks=[1, 2], xticklabels=["one class a site", "two classes"])
    figure.axes[0].set_ylabel("Top-1 accuracy, %")
    entries = figure.axes[0].get_legend_handles_labels()
    figure.legend(*entries, loc="outside lower center", ncols=5, columnspacing=1)
    return figure


def draw_all(folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    with rc_context(
        {"axes.spines.top": False, "axes.spines.right": False, "legend.frameon": False, "font.size": 9}
    ):
        for draw in (gap_against_noise, likelihood_epsilon, healthcare):
            draw().savefig(folder / f"{draw.__name__.replace('_', '-')}.png", dpi=130)
