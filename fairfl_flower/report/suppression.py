"""Results without small cells, and without the cells that would give those away.

Only one-way tables are kept, so the one sum that a reader can subtract from is each class's total.
"""

from collections.abc import Mapping
from dataclasses import replace
from itertools import repeat

from fairfl_flower.metrics.gaps import Tally
from fairfl_flower.report.breakdown import SITE, Breakdown, Gap, Row, Table
from fairfl_flower.report.summary import Figures

# Hidden rows that are named in the row of their sum.
MAX_NAMED = 3


def to_hide(sizes: Mapping[str, int], fewest: int) -> set[str]:
    """The cells under `fewest`, empty ones too, and the next smallest until their sum tells little."""
    order = sorted(sizes, key=sizes.__getitem__)
    count = sum(size < fewest for size in sizes.values())
    while 0 < count < len(order):
        together = sum(sizes[name] for name in order[:count])
        # A reader knows that no hidden cell exceeds the smallest one shown, and that the rest may be small.
        least = together - sizes[order[count]] - (count - 2) * (fewest - 1)
        all_at_the_limit = together == count * (fewest - 1)
        if count > 1 and together >= fewest and least <= 0 and not all_at_the_limit:
            break
        count += 1
    return set(order[:count])


def small_cells(results: Breakdown, fewest: int) -> bool:
    """Whether the full report tells of a few patients."""
    summary = results.summary
    sizes = [cell.n or 0 for site in summary.sites.values() for cell in site.groups.values()]
    sizes += [
        each.n for table in results.attributes for row in table.rows.values() for each in row.tallies.values()
    ]
    tables = [*results.findings, results.sites] if results.findings else []
    sizes += [each.n for table in tables for row in table.rows.values() for each in row.tallies.values()]
    return any(0 < size < fewest for size in sizes)


def suppressed(results: Breakdown, fewest: int) -> Breakdown:
    classes, overall = results.naming.classes, results.overall
    # A table that lacks some withheld examples would give their number by its total.
    whole = [table for table in results.attributes if _adds_up(table, results)]
    attributes = [_without_small(table, classes, fewest, is_pooled=True) for table in whole]
    is_pooled = not results.summary.shared_test_set
    sites = _without_small(results.sites, classes, fewest, is_pooled)
    hides = any(map(_hides, [results.sites, *whole], [sites, *attributes], repeat(classes)))
    if is_pooled and (not _adds_up(results.sites, results) or (hides and _follows_sites(results))):
        sites = Table(SITE, {})
    if overall:
        tallies = {name: each for name, each in overall.tallies.items() if each.n >= fewest}
        overall = _row(overall, tallies, len(classes))
        if overall.figures and (full := results.overall and results.overall.figures):
            known = full.comparator and (full.comparator.n or 0) >= fewest
            overall.figures.comparator = full.comparator if known else None
    shown = {table.title: table for table in attributes}

    def is_shown(gap: Gap, table: Table | None) -> bool:
        rows = [gap.row, gap.against or gap.row]
        return bool(table and all(gap.outcome in table.rows.get(name, Row()).tallies for name in rows))

    return replace(
        results,
        overall=overall,
        attributes=attributes,
        crossing=None,
        is_partial=hides or not sites.rows or len(whole) < len(results.attributes),
        sites=sites,
        within_sites={},
        findings=[_large_findings(table, fewest) for table in results.findings],
        within_findings={},
        pooled_gaps=[gap for gap in results.pooled_gaps if is_shown(gap, shown.get(gap.table))],
        site_gaps=[gap for gap in results.site_gaps if not gap.site and is_shown(gap, sites)],
    )


def _large_findings(table: Table, fewest: int) -> Table:
    """A finding's two cells add up to a total that the others tell, so they go together."""
    return Table(
        table.title,
        {
            name: _row(row, row.tallies, 2)
            for name, row in table.rows.items()
            if len(row.tallies) == 2 and all(each.n >= fewest for each in row.tallies.values())
        },
    )


def _without_small(table: Table, classes: tuple[str, ...], fewest: int, is_pooled: bool) -> Table:
    kept: dict[str, dict[str, Tally]] = {name: {} for name in table.rows}
    joined: dict[str, Row] = {}
    for outcome in classes:
        sizes = {
            name: each.n if (each := row.tallies.get(outcome)) else 0 for name, row in table.rows.items()
        }
        hidden = to_hide(sizes, fewest)
        for name in sizes.keys() - hidden:
            kept[name][outcome] = table.rows[name].tallies[outcome]
        is_known = all(outcome in table.rows[name].tallies for name in hidden)
        if is_pooled and is_known and 0 < len(hidden) < len(sizes):
            # Their sum is no secret, as the total less the other rows.
            rest = Table("", {name: row for name, row in table.rows.items() if name in hidden})
            title = " or ".join(rest.rows) if len(hidden) <= MAX_NAMED else "The others together"
            joined.setdefault(title, Row()).tallies[outcome] = rest.total(outcome)
    shown = {name: _row(table.rows[name], own, len(classes)) for name, own in kept.items() if own}
    return Table(table.title, shown | joined)


def _row(row: Row, tallies: dict[str, Tally], classes: int) -> Row:
    """A predictive value, a Brier score or a mean risk would tell how many a hidden class holds."""
    if not row.figures or len(tallies) < classes:
        return Row(tallies)
    figures = Figures(
        **{key: getattr(row.figures, key) for key in Figures.model_fields if key != "comparator"}
    )
    figures.calibration = figures.calibration and figures.calibration.model_copy(update={"bins": []})
    return Row(tallies, figures)


def _hides(before: Table, after: Table, classes: tuple[str, ...]) -> bool:
    return any(len(after.rows.get(name, Row()).tallies) < len(classes) for name in before.rows)


def _adds_up(table: Table, results: Breakdown) -> bool:
    """Counts with privacy noise never do, and need not."""
    totals = results.overall.tallies if results.overall else {}
    return all(each.variance or table.total(name).n == each.n for name, each in totals.items())


def _follows_sites(results: Breakdown) -> bool:
    """Whether some sites hold all the examples of some levels and no others, as hospitals do of a region."""
    for place in range(len(results.attributes)):
        blocks: list[set[str]] = []
        for tables in results.within_sites.values():
            if levels := place < len(tables) and {name for name, row in tables[place].rows.items() if row.n}:
                joined = levels.union(*(block for block in blocks if block & levels))
                blocks = [*(block for block in blocks if not block & levels), joined]
        if len(blocks) > 1:
            return True
    return False
