"""A comparison's figures, worked out from its runs' summaries."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import chain
from pathlib import Path
from statistics import fmean
from typing import Any

from fairfl_flower.config.targets import LABEL
from fairfl_flower.metrics.fairness import SMALL_GROUP
from fairfl_flower.metrics.paired import Estimate, estimate, paired_difference, verdict
from fairfl_flower.report import joining
from fairfl_flower.report.formats import SCORES_IN_WORDS, counted, listed
from fairfl_flower.report.joining import Tested
from fairfl_flower.report.joining_figure import Joining
from fairfl_flower.report.manifest import Entry, Manifest
from fairfl_flower.report.summary import Summary, read_summary

# All but the first are means over the sites, each site counting once.
RATES = {
    "worst_site_wtpr": "Worst site's WTPR",
    "wtpr": "Mean WTPR",
    "accuracy": "Accuracy",
    "balanced_accuracy": "Balanced accuracy",
    "btpr": "BTPR",
    "tprd": "TPRD",
    "tprsd": "TPRSD",
}
# Only some runs have these. Pooled is of all sites' examples together.
POOLED = {"pooled_auc": "Pooled AUC", "pooled_dice": "Pooled Dice", "worst_site_dice": "Worst site's Dice"}
ALONE_FLATTERED = (
    "The pooled AUC favours training alone, whose models each learn how common a class is at their own site."
)
MAX_NOTES = 10
_ADVERSARY = re.compile(r"clients\.adversaries\.(.+)\.kind")
LOWER_IS_BETTER = ("tprd", "tprsd")
COSTS = ("seconds", "bytes_down", "bytes_up", "sealing_share_of_bytes", "sealing_share_of_seconds")
COLUMNS = (
    *("strategy", "site", "metric", "seeds", "mean", "ci_low", "ci_high"),
    *("paired_seeds", "difference", "difference_ci_low", "difference_ci_high", "verdict"),
)


@dataclass(frozen=True)
class Result:
    """One metric of one method, and how it differs from the baseline's."""

    value: Estimate | None
    difference: Estimate | None
    verdict: str | None


@dataclass
class Row:
    entry: Entry
    completed: list[int] = field(default_factory=list)
    # (Site, or None for all of them; metric) -> seed -> value.
    values: dict[tuple[str | None, str], dict[int, float]] = field(default_factory=dict)
    # The sites, and None for all of them, of which some completed run lacks a group or all results.
    incomplete: set[str | None] = field(default_factory=set)
    baseline: "Row | None" = None
    # The method's own name, which a preset's may hide.
    method: str = ""
    # By seed.
    tested: dict[int, Tested] = field(default_factory=dict)

    def result(self, metric: str, site: str | None = None) -> Result:
        values = self.values.get((site, metric), {})
        value, difference = _within(estimate(values.values()), 0, math.inf if metric in COSTS else 1), None
        if self.baseline and metric not in COSTS:
            difference = paired_difference(values, self.baseline.values.get((site, metric), {}))
        judged = verdict(difference, higher_is_better=metric not in LOWER_IS_BETTER)
        if self.baseline and site in self.incomplete | self.baseline.incomplete:
            judged = None
        return Result(value, _within(difference, -1, 1), judged)


@dataclass(frozen=True)
class Comparison:
    manifest: Manifest
    # The varied values in words, "" if there are none -> the methods.
    tables: dict[str, list[Row]]
    # Run -> what happened.
    not_completed: dict[str, str]
    caveats: list[str]
    # What the runs say of their data.
    notes: list[str]
    # By table, each method against `alone`.
    joinings: dict[str, list[Joining]]
    # The fewest test examples, but for none, of any group at any site.
    smallest_cell: float
    task: str

    @property
    def rates(self) -> dict[str, str]:
        known = {metric for rows in self.tables.values() for row in rows for _, metric in row.values}
        return RATES | {metric: heading for metric, heading in POOLED.items() if metric in known}

    def joining_records(self) -> Iterator[dict[str, Any]]:
        for title, rows in self.tables.items():
            for each in self.joinings[title]:
                yield from (rows[0].entry.varied | row for row in joining.records(each.strategy, each.places))

    @property
    def columns(self) -> list[str]:
        return [*self.manifest.entries[0].varied, *COLUMNS]

    def records(self) -> Iterator[dict[str, Any]]:
        """The rows of comparison.csv: each method over all sites, then by site."""
        for row in (row for rows in self.tables.values() for row in rows):
            overall = [(None, metric) for metric in (*self.rates, *COSTS)]
            for site, metric in [*overall, *(key for key in row.values if key[0] is not None)]:
                result = row.result(metric, site)
                numbers = (*_cells(result.value), *_cells(result.difference))
                cells = (row.entry.strategy, site, metric, *numbers, result.verdict)
                yield dict(zip(self.columns, (*row.entry.varied.values(), *cells), strict=True))


def read_comparison(folder: Path) -> Comparison:
    manifest = Manifest.read(folder)
    tables: dict[str, list[Row]] = {}
    notes: list[str] = []
    guessing: list[str] = []
    task: str = LABEL
    not_completed, partly_tested, thin, withheld, smallest = {}, [], 0, 0, math.inf
    for entry in manifest.entries:
        title = ", ".join(f"{key} = {value}" for key, value in entry.varied.items())
        tables.setdefault(title, []).append(row := Row(entry))
        for seed in manifest.seeds:
            run = entry.run(seed)
            summary = read_summary(folder / run) if (folder / run / "summary.json").exists() else None
            if not summary or summary.status != "completed":
                not_completed[run] = (summary and summary.error) or manifest.errors.get(run, "Not finished.")
                continue
            row.completed.append(seed)
            task = summary.task
            row.method, row.tested[seed] = summary.strategy, Tested.read(folder / run, summary)
            for site, metric, value in _measures(summary):
                row.values.setdefault((site, metric), {})[seed] = value
            sites = summary.sites.values()
            smallest = min([smallest, *(cell.n for site in sites for cell in site.groups.values() if cell.n)])
            if lacking := [name for name, site in summary.sites.items() if site.accuracy is None]:
                row.incomplete |= {None, *lacking}
            partly_tested += [run] * (not all(site.tested for site in sites))
            guessing += [run] * (summary.beats_guessing is False)
            thin += any(
                site.groups[site.worst_group].small for site in sites if site.worst_group in site.groups
            )
            withheld += any(site.withheld_groups for site in sites)
            told = filter(None, [SCORES_IN_WORDS.get(summary.task), *summary.notes])
            notes += [note for note in told if note not in notes and len(notes) < MAX_NOTES]
    for rows in tables.values():
        baseline = next((row for row in rows if row.entry.is_baseline), None)
        for row in rows:
            row.baseline = None if row is baseline else baseline
    caveats = [*_caveats(manifest, partly_tested, thin), *dict.fromkeys(_unequal_terms(tables))]
    if withheld:
        caveats.insert(
            0,
            f"In {counted(withheld, 'run')}, small groups were withheld. A figure that would lack them is "
            "undefined and gives no verdict. Each run's report shows the other groups.",
        )
    if guessing:
        caveats.insert(0, f"The model is no better than always guessing one class in {listed(guessing)}.")
    if any(
        row.method == joining.ALONE and (None, "pooled_auc") in row.values for row in chain(*tables.values())
    ):
        caveats.append(ALONE_FLATTERED)
    joinings = {title: list(_joinings(rows)) for title, rows in tables.items()}
    return Comparison(manifest, tables, not_completed, caveats, notes, joinings, smallest, task)


def _joinings(rows: list[Row]) -> Iterator[Joining]:
    """`pooled` is no way of joining: the data would have to leave the sites."""
    alone = next((row for row in rows if row.method == joining.ALONE), None)
    for row in rows:
        is_federated = row.method not in (joining.ALONE, joining.POOLED)
        if alone and is_federated and (places := joining.from_joining(alone.tested, row.tested)):
            yield Joining(row.entry.strategy, places, len(places.keys() - {None}))


def _measures(summary: Summary) -> Iterator[tuple[str | None, str, float]]:
    whole = not any(site.withheld_groups for site in summary.sites.values())
    for metric in list(RATES)[1:]:
        rates = {
            name: rate for name, site in summary.sites.items() if (rate := getattr(site, metric)) is not None
        }
        yield from ((site, metric, rate) for site, rate in rates.items())
        if rates and whole:
            yield None, metric, fmean(rates.values())
        if rates and whole and metric == "wtpr":
            yield None, "worst_site_wtpr", min(rates.values())
    if summary.overall and summary.overall.auc is not None:
        yield None, "pooled_auc", summary.overall.auc
    if summary.overall and summary.overall.dice is not None:
        yield None, "pooled_dice", summary.overall.dice
    dice = {name: site.dice for name, site in summary.sites.items() if site.dice is not None}
    yield from ((site, "dice", each) for site, each in dice.items())
    if dice and whole:
        yield None, "worst_site_dice", min(dice.values())
    cost = summary.cost
    shares = cost.sealing_bytes / (cost.bytes_down + cost.bytes_up), cost.sealing_seconds / cost.seconds
    for metric, value in zip(COSTS, (cost.seconds, cost.bytes_down, cost.bytes_up, *shares), strict=True):
        yield None, metric, value


def _caveats(manifest: Manifest, partly_tested: list[str], thin: int) -> Iterator[str]:
    if not any(entry.is_baseline for entry in manifest.entries):
        yield "fedavg is not among the methods, so there are no differences from it to judge."
    if len(manifest.seeds) == 1:
        yield "With one seed, the means have no intervals and no verdicts: any difference may be chance."
    keys = [*manifest.shared_settings, *(key for entry in manifest.entries for key in entry.settings)]
    if cheats := dict.fromkeys(found[1] for key in keys if (found := _ADVERSARY.fullmatch(key))):
        yield (
            f"The figures count the sites that cheat ({listed(cheats)}), so a method that gives those a poor "
            "model scores lower. comparison.csv has each site."
        )
    if partly_tested:
        yield (
            f"A site without test results is left out of the figures of {listed(partly_tested)}, which "
            "therefore give no verdict."
        )
    if thin:
        yield (
            f"In {counted(thin, 'run')}, a site's worst group has under {SMALL_GROUP} test examples, "
            "so its WTPR is rough."
        )


def _unequal_terms(tables: dict[str, list[Row]]) -> Iterator[str]:
    """A preset may change more than its method, and the verdict then judges those changes too."""
    for row in (row for rows in tables.values() for row in rows):
        if row.baseline:
            own, other = row.entry.settings, row.baseline.entry.settings
            keys = [key for key in own | other if not key.startswith("strategy.")]
            if unequal := [key for key in keys if own.get(key) != other.get(key)]:
                yield (
                    f"{row.entry.strategy} and {row.baseline.entry.strategy} also differ in "
                    f"{listed(unequal)}, so their difference is not the method's alone."
                )


def _within(figure: Estimate | None, least: float, most: float) -> Estimate | None:
    """With few seeds, Student's interval reaches beyond what the figure can be."""
    if not (figure and figure.interval):
        return figure
    low, high = figure.interval
    return replace(figure, interval=(max(low, least), min(high, most)))


def _cells(figure: Estimate | None) -> tuple[float | None, ...]:
    return (figure.seeds, figure.mean, *(figure.interval or (None, None))) if figure else (None,) * 4
