"""A run's test results by class: over all sites, by each attribute and by site, and the gaps among them."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Self

from fairfl_flower.config.targets import FINDINGS
from fairfl_flower.metrics.gaps import Shortfall, Tally
from fairfl_flower.report.naming import Naming, level_name
from fairfl_flower.report.summary import Cell, Figures, Level, Site, Summary, read_summary

SITE, FINDING = "Site", "Finding"


@dataclass
class Row:
    # By class. One that is absent was withheld or suppressed.
    tallies: dict[str, Tally] = field(default_factory=dict)
    figures: Figures | None = None

    def add(self, outcome: str, cell: Cell, noise: float) -> None:
        if cell.n is not None and cell.correct is not None:
            tally = Tally(cell.correct, cell.n, noise**2)
            self.tallies[outcome] = self.tallies.get(outcome, Tally()) + tally

    @property
    def n(self) -> int:
        return sum(each.n for each in self.tallies.values())

    def over(self, classes: Iterable[str]) -> Tally | None:
        """None if one of them is not shown."""
        tallies = [self.tallies.get(name) for name in classes]
        return None if None in tallies else sum(filter(None, tallies), Tally())


@dataclass(frozen=True)
class Table:
    """Each example is in one row."""

    title: str
    rows: dict[str, Row]

    def total(self, outcome: str) -> Tally:
        return sum((row.tallies.get(outcome, Tally()) for row in self.rows.values()), Tally())


@dataclass(frozen=True)
class Gap:
    """Between examples of one class."""

    outcome: str
    table: str
    row: str
    # The row that it is compared with, or None for all the others together.
    against: str | None
    shortfall: Shortfall
    # For a gap within one site.
    site: str | None = None


@dataclass(frozen=True)
class Breakdown:
    summary: Summary
    naming: Naming
    # None where the sites share one test set, and differ on it.
    overall: Row | None
    attributes: list[Table]
    crossing: Table | None
    sites: Table
    # Each site's own tables by attribute.
    within_sites: dict[str, list[Table]]
    # The strongest first.
    pooled_gaps: list[Gap]
    site_gaps: list[Gap]
    # Whether cells may have been suppressed, and their gaps with them.
    is_partial: bool = False
    # With findings, all of the above are about whether an example has any. These are about each one:
    # over all sites or else at each, and by attribute.
    findings: list[Table] = field(default_factory=list)
    within_findings: dict[str, list[Table]] = field(default_factory=dict)

    @classmethod
    def read(cls, folder: Path) -> Self:
        summary = read_summary(folder)
        return cls.of(summary, Naming.read(folder, summary))

    @classmethod
    def of(cls, summary: Summary, naming: Naming) -> Self:
        if summary.task != FINDINGS:
            return cls._by_class(summary, naming)
        sites = {name: _any_finding(site) for name, site in summary.sites.items()}
        pooled = _pooled(summary)
        asked = summary.model_copy(update={"sites": sites, "overall": pooled and _any_finding(pooled)})
        places = {FINDING: pooled} if pooled else {f"At {name}": site for name, site in summary.sites.items()}
        return replace(
            cls._by_class(asked, naming),
            summary=summary.model_copy(update={"positive_class": naming.classes[-1]}),
            findings=[
                Table(title, {name: by_class(each, naming) for name, each in site.findings.items()})
                for title, site in places.items()
            ],
            within_findings={
                name: _by_attribute(each, naming)
                for name, each in (pooled.findings if pooled else {}).items()
            },
        )

    @classmethod
    def _by_class(cls, summary: Summary, naming: Naming) -> Self:
        pooled, classes = _pooled(summary), naming.classes
        attributes = _by_attribute(pooled, naming) if pooled else []
        sites = Table(SITE, {name: by_class(site, naming) for name, site in summary.sites.items()})
        within = {name: _by_attribute(site, naming) for name, site in summary.sites.items()}

        # The pooled groups are the first question. The sites come second, and bear the cost of both.
        first = len(classes) * sum(map(_comparisons, attributes))
        count = len(sites.rows)
        between = count * (count - 1) // 2 if summary.shared_test_set else _comparisons(sites)
        both = first + len(classes) * (
            between + sum(_comparisons(each) for own in within.values() for each in own)
        )
        site_gaps: list[Gap] = []
        # Unless the sites only repeat the pooled results.
        if not pooled or (count > 1 and not summary.shared_test_set):
            site_gaps += (_against_best if summary.shared_test_set else _gaps)(sites, classes, both)
            for name, tables in within.items():
                site_gaps += [gap for table in tables for gap in _gaps(table, classes, both, name)]
        strata = {
            naming.stratum(name): _level(each) for name, each in (pooled.strata if pooled else {}).items()
        }
        return cls(
            summary,
            naming,
            by_class(pooled, naming, partly=True) if pooled else None,
            attributes,
            Table(", ".join(naming.attributes), strata) if strata else None,
            sites,
            within,
            _strongest_first(gap for table in attributes for gap in _gaps(table, classes, first)),
            _strongest_first(site_gaps),
        )

    @property
    def positive(self) -> str | None:
        """Of two classes, the one that is looked for."""
        return self.summary.positive_class if len(self.naming.classes) == 2 else None

    @property
    def negative(self) -> str | None:
        return self.positive and next(name for name in self.naming.classes if name != self.positive)


def _any_finding(site: Site) -> Site:
    return site.any_finding or site.model_copy(update={"groups": {}, "withheld_groups": []})


def _pooled(summary: Summary) -> Site | None:
    """Copies of one test set are never added up. Where all give the same results, one stands for all."""
    if not summary.shared_test_set:
        return summary.overall
    first, *others = summary.sites.values()
    return first if first.tested and all(site.groups == first.groups for site in others) else None


def by_class(site: Site, naming: Naming, partly: bool = False) -> Row:
    """A class that lacks a withheld group is left out, unless it may be `partly` there."""
    row = Row(figures=site)
    for group, cell in site.groups.items():
        row.add(naming.groups.get(group, (group, ""))[0], cell, site.count_noise)
    for group in () if partly else site.withheld_groups:
        row.tallies.pop(naming.groups.get(group, (group, ""))[0], None)
    return row


def _level(level: Level) -> Row:
    row = Row(figures=level)
    for outcome, cell in level.classes.items():
        row.add(outcome, cell, level.count_noise)
    return row


def _by_attribute(site: Site, naming: Naming) -> list[Table]:
    given = [
        Table(name, {level_name(name, key): _level(level) for key, level in levels.items()})
        for name, levels in site.attributes.items()
    ]
    if given and not site.withheld_groups:
        return given
    # Older runs have only the crossed groups. Where some are withheld, those still hold what was reported.
    tables = [Table(name, {}) for name in naming.attributes]
    for group, (outcome, stratum) in naming.groups.items():
        for table, level in zip(tables, naming.strata[stratum], strict=True):
            row = table.rows.setdefault(level_name(table.title, level), Row())
            if group in site.groups:
                row.add(outcome, site.groups[group], site.count_noise)
    return tables + given[len(tables) :]


def _comparisons(table: Table) -> int:
    """For each class. Empty rows count too, so that the number tells nothing of who was tested."""
    return len(table.rows) - (len(table.rows) <= 2)


def _held(table: Table, outcome: str) -> Mapping[str, Tally]:
    return {
        name: tally for name, row in table.rows.items() if (tally := row.tallies.get(outcome)) and tally.n
    }


def _gaps(table: Table, classes: Iterable[str], comparisons: int, site: str | None = None) -> Iterator[Gap]:
    """Each row against all the others."""
    for outcome in classes:
        held = _held(table, outcome)
        total = sum(held.values(), Tally())
        for name, own in held.items() if len(held) > 1 else ():
            against = next(each for each in held if each != name) if len(held) == 2 else None
            yield Gap(outcome, table.title, name, against, Shortfall(own, total - own, comparisons), site)


def _against_best(table: Table, classes: Iterable[str], comparisons: int) -> Iterator[Gap]:
    """Copies of one test set are never pooled, so each site stands against the most accurate one."""
    best = max(table.rows, key=lambda name: sum(each.correct for each in table.rows[name].tallies.values()))
    for outcome in classes:
        held = _held(table, outcome)
        for name in held if best in held else ():
            if name != best:
                yield Gap(outcome, table.title, name, best, Shortfall(held[name], held[best], comparisons))


def _strongest_first(gaps: Iterable[Gap]) -> list[Gap]:
    return sorted((gap for gap in gaps if gap.shortfall.size >= 0), key=lambda gap: -gap.shortfall.strength)
