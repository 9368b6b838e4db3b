"""What a run found, gaps first, in words: for the pages, the model card and the terminal."""

from collections.abc import Iterator, Sequence
from itertools import islice

from fairfl_flower.config.targets import FINDINGS, MASKS
from fairfl_flower.metrics.gaps import HANDFUL, SMALLEST_GAP
from fairfl_flower.report.breakdown import SITE, Breakdown, Gap
from fairfl_flower.report.formats import counted, interval, percent
from fairfl_flower.report.overall import over_all_examples
from fairfl_flower.report.statement import Statement, mean_dice, share

MAX_FINDINGS, MAX_SITE_FINDINGS, MAX_OPEN = 6, 3, 3


def lead(results: Breakdown) -> list[Statement]:
    """The groups pooled over the sites, then all examples, then the sites."""
    statements = []
    if results.summary.beats_guessing is False:
        statements.append(Statement("finding", "The model has not been shown to beat guessing."))
    statements += [*_mostly_missed(results), *_mostly_alarmed(results), *_pooled(results)]
    return [*statements, *over_all_examples(results), *_sites(results)]


def _mostly_missed(results: Breakdown) -> Iterator[Statement]:
    """A model that fails every group alike has no gaps."""
    cases = results.overall.tallies.get(results.positive or "") if results.overall else None
    if results.positive and cases and cases.n and cases.interval()[1] < 0.5:
        advice = " decision.sensitivity trades false alarms for more." * (not results.summary.decision)
        headline = f"The model misses most cases of “{results.naming.outcome(results.positive)}”."
        yield Statement("finding", headline, f"It finds {share(cases)}.{advice}")


def _mostly_alarmed(results: Breakdown) -> Iterator[Statement]:
    """As when a threshold does not carry over to a new site."""
    others = results.overall.tallies.get(results.negative or "") if results.overall else None
    if results.negative and others and others.n and others.interval()[1] < 0.5:
        outcome = results.naming.outcome(results.negative)
        headline = f"The model raises a false alarm for most cases of “{outcome}”."
        yield Statement("finding", headline, f"It clears {share(others)}.")


def _pooled(results: Breakdown) -> Iterator[Statement]:
    # Missed cases matter most, and a handful of examples least.
    gaps = sorted(
        results.pooled_gaps, key=lambda gap: (gap.outcome != results.positive, gap.shortfall.own.n < HANDFUL)
    )
    sure = [gap for gap in gaps if gap.shortfall.is_sure]
    yield from _findings(results, sure, MAX_FINDINGS)
    told = {(gap.table, gap.outcome) for gap in sure}
    unsettled = []
    for gap in gaps:
        is_stray = gap.shortfall.own.n < HANDFUL and not gap.against
        if (gap.table, gap.outcome) not in told and not is_stray:
            told.add((gap.table, gap.outcome))
            unsettled.append(gap)
    if unsettled and not sure:
        yield Statement("fact", _no_gap(results, "groups"), "That does not show that there is none.")
    yield from (_unsettled(results, gap) for gap in unsettled[:MAX_OPEN])


def _sites(results: Breakdown) -> Iterator[Statement]:
    # A site's share of a pooled finding is no news.
    told = {(gap.outcome, gap.row) for gap in results.pooled_gaps if gap.shortfall.is_sure}
    gaps = [gap for gap in results.site_gaps if not (gap.site and (gap.outcome, gap.row) in told)]
    if results.summary.shared_test_set:
        # Sites with like sensors repeat one another.
        gaps = list({(gap.outcome, gap.shortfall): gap for gap in reversed(gaps)}.values())[::-1]
    sure = list(islice((gap for gap in gaps if gap.shortfall.is_sure), MAX_SITE_FINDINGS + 1))
    yield from _findings(results, sure, MAX_SITE_FINDINGS)
    if results.site_gaps and not sure:
        nearest, detail = next((gap for gap in gaps if gap.shortfall.size), None), ""
        if nearest and nearest.shortfall.interval[1] > SMALLEST_GAP:
            detail = f"This comes nearest. {_counts(results, nearest)} {_what_would_settle(results, nearest)}"
        headline = _no_gap(results, "sites")
        if any(gap.site for gap in gaps):
            headline = f"{headline[:-1]}, nor a further one within a site."
        yield Statement("fact", headline, detail)


def _no_gap(results: Breakdown, between: str) -> str:
    return f"No gap between {between} is established{' in the cells that are shown' * results.is_partial}."


def _findings(results: Breakdown, gaps: Sequence[Gap], most: int) -> Iterator[Statement]:
    for gap in gaps[:most]:
        shortfall = gap.shortfall
        size = (
            f"The gap is {percent(shortfall.size, 0)} points, and likely {interval(shortfall.interval, 0)}."
        )
        yield Statement("finding", f"The model {_harm(results, gap)}.", f"{_counts(results, gap)} {size}")
    if len(gaps) > most:
        yield Statement("fact", "Further gaps are established too.", "summary.json has every count.")


def _unsettled(results: Breakdown, gap: Gap) -> Statement:
    if (most := gap.shortfall.interval[1]) <= SMALLEST_GAP:
        return Statement(
            "fact",
            f"For “{results.naming.outcome(gap.outcome)}”, any shortfall {_where(gap, gap.row)} is small.",
            f"{_counts(results, gap)} It is likely under {percent(most)} points.",
        )
    return Statement(
        "open",
        f"Not settled: whether the model {_harm(results, gap)}.",
        f"{_counts(results, gap)} {_what_would_settle(results, gap)}",
    )


def _what_would_settle(results: Breakdown, gap: Gap) -> str:
    shortfall = gap.shortfall
    count, where = float(shortfall.examples_needed), _where(gap, gap.row)
    # It is the scarcer side that has to be sought.
    if shortfall.others.n < shortfall.own.n:
        count, where = max(count * shortfall.others.n / shortfall.own.n, 1), _others(gap)
    needed = round(float(f"{count:.2g}"))
    size = percent(max(shortfall.size, SMALLEST_GAP), 0)
    return (
        f"That may be chance. To show a gap of {size} points would take about {counted(needed, 'more case')} "
        f"of “{results.naming.outcome(gap.outcome)}” {where}, and more of the rest in step."
    )


def _harm(results: Breakdown, gap: Gap) -> str:
    outcome, where = results.naming.outcome(gap.outcome), _where(gap, gap.row)
    if results.summary.task == MASKS:
        if gap.outcome == results.naming.classes[0]:
            return f"marks lesions in images without one more often {where}"
        return f"outlines a {outcome} less well {where}"
    if results.summary.task == FINDINGS and gap.outcome == results.positive:
        return f"calls the ill free of all findings more often {where}"
    if gap.outcome == results.positive:
        return f"misses more cases of “{outcome}” {where}"
    if results.positive:
        return f"raises more false alarms {where}"
    return f"gets “{outcome}” wrong more often {where}"


def _where(gap: Gap, row: str) -> str:
    return f"at {row}" if gap.table == SITE else f"among {row}" + (f" at {gap.site}" if gap.site else "")


def _others(gap: Gap) -> str:
    if gap.against:
        return _where(gap, gap.against)
    return "at the other sites" if gap.table == SITE else "among the others" + " there" * bool(gap.site)


def _counts(results: Breakdown, gap: Gap) -> str:
    others = _others(gap)
    if results.summary.task == MASKS and gap.outcome != results.naming.classes[0]:
        own, theirs = mean_dice(gap.shortfall.own), mean_dice(gap.shortfall.others)
        return f"For a {gap.outcome}, its Dice is {own} {_where(gap, gap.row)}, against {theirs} {others}."
    verb = "finds" if gap.outcome == results.positive else "clears" if results.positive else "gets right"
    return (
        f"Of the cases of “{results.naming.outcome(gap.outcome)}”, it {verb} {share(gap.shortfall.own)} "
        f"{_where(gap, gap.row)}, against {share(gap.shortfall.others)} {others}."
    )
