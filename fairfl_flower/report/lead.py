"""What a run found, in words: for the pages, the model card and the terminal."""

from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Literal, NamedTuple

from fairfl_flower.config.targets import FINDINGS, MASKS
from fairfl_flower.metrics.gaps import HANDFUL, SMALLEST_GAP, Tally
from fairfl_flower.report.breakdown import SITE, Breakdown, Gap, Row
from fairfl_flower.report.formats import counted, interval, percent, score, score_interval
from fairfl_flower.report.summary import Figures, Summary

MAX_FINDINGS, MAX_SITE_FINDINGS, MAX_OPEN = 6, 3, 3


class Statement(NamedTuple):
    kind: Literal["finding", "open", "fact"]
    headline: str
    detail: str = ""


def lead(results: Breakdown) -> list[Statement]:
    """The groups pooled over the sites, then all examples, then the sites."""
    statements = []
    if results.summary.beats_guessing is False:
        statements.append(Statement("finding", "The model has not been shown to beat guessing."))
    statements += [*_mostly_missed(results), *_mostly_alarmed(results), *_pooled(results)]
    if results.overall and results.overall.n:
        describe = {FINDINGS: _of_findings, MASKS: _of_masks}.get(results.summary.task, _overall)
        statements += describe(results, results.overall)
    return [*statements, *_sites(results)]


def _mostly_missed(results: Breakdown) -> Iterator[Statement]:
    """A model that fails every group alike has no gaps."""
    cases = results.overall.tallies.get(results.positive or "") if results.overall else None
    if results.positive and cases and cases.n and cases.interval()[1] < 0.5:
        advice = " decision.sensitivity trades false alarms for more." * (not results.summary.decision)
        headline = f"The model misses most cases of “{results.naming.outcome(results.positive)}”."
        yield Statement("finding", headline, f"It finds {_of(cases)}.{advice}")


def _mostly_alarmed(results: Breakdown) -> Iterator[Statement]:
    """As when a threshold does not carry over to a new site."""
    others = results.overall.tallies.get(results.negative or "") if results.overall else None
    if results.negative and others and others.n and others.interval()[1] < 0.5:
        outcome = results.naming.outcome(results.negative)
        headline = f"The model raises a false alarm for most cases of “{outcome}”."
        yield Statement("finding", headline, f"It clears {_of(others)}.")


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
    if results.summary.task == MASKS:
        own, theirs = _dice(gap.shortfall.own), _dice(gap.shortfall.others)
        return f"Its Dice is {own} {_where(gap, gap.row)}, against {theirs} {others}."
    verb = "finds" if gap.outcome == results.positive else "clears" if results.positive else "gets right"
    return (
        f"Of the cases of “{results.naming.outcome(gap.outcome)}”, it {verb} {_of(gap.shortfall.own)} "
        f"{_where(gap, gap.row)}, against {_of(gap.shortfall.others)} {others}."
    )


def _of(tally: Tally) -> str:
    return f"{'about ' * bool(tally.variance)}{tally.correct:,} of {tally.n:,} ({percent(tally.rate, 0)}%)"


def _over(results: Breakdown) -> str:
    is_whole = not any(site.withheld_groups for site in results.summary.sites.values())
    return "Over all sites" if is_whole else "Over the groups that sites reported"


def _dice(tally: Tally) -> str:
    return f"{'about ' * bool(tally.variance)}{percent(tally.rate, 0)}% over {counted(tally.n, 'image')}"


def _of_masks(results: Breakdown, overall: Row) -> Iterator[Statement]:
    none, *sizes = results.naming.classes
    if held := {name: each for name in sizes if (each := overall.tallies.get(name)) and each.n}:
        hardest, total = min(held, key=lambda name: held[name].rate), sum(held.values(), Tally())
        partly = ", in the sizes that are shown" * (overall.over(sizes) is None)
        yield Statement(
            "fact",
            f"{_over(results)}, its Dice is {_dice(total)} with a lesion{partly}.",
            f"It is lowest for a {hardest}: {_dice(held[hardest])}.",
        )
    if (empty := overall.tallies.get(none)) and empty.n:
        yield Statement("fact", f"It leaves {_of(empty)} images without a lesion unmarked.")


def _of_findings(results: Breakdown, overall: Row) -> Iterator[Statement]:
    # Where the sites share a test set and agree on it, the first stands for all.
    pooled = results.summary.overall or next(iter(results.summary.sites.values()))
    rows = results.findings[0].rows
    aucs = {
        name: row.figures.auc for name, row in rows.items() if row.figures and row.figures.auc is not None
    }
    if pooled.auc is not None:
        lowest = [
            f"It is lowest for “{name}”, at {score(aucs[name])}."
            for name in sorted(aucs, key=aucs.__getitem__)[:1]
        ]
        is_whole = len(rows) == len(results.naming.outputs)
        yield Statement(
            "fact",
            f"Over all sites, its mean AUC over the findings is {_score(pooled.auc, pooled.ci.get('auc'))}.",
            " ".join(["0.5 is chance, and 1 is perfect.", *lowest * is_whole]),
        )
    well, ill = (overall.tallies.get(name) for name in results.naming.classes)
    if ill and ill.n:
        alarms = f"It names a finding for {_of(well.missed)} of the others." if well and well.n else ""
        yield Statement(
            "fact", f"Under-diagnosis: it calls {_of(ill.missed)} of the ill free of all findings.", alarms
        )


def _overall(results: Breakdown, overall: Row) -> Iterator[Statement]:
    held, outcome = {name: each for name, each in overall.tallies.items() if each.n}, results.naming.outcome
    over = _over(results)
    if results.positive in held and results.negative in held:
        cases, others = held[results.positive], held[results.negative]
        headline = f"{over}, it finds {_of(cases)} cases of “{outcome(results.positive)}”."
        detail = f"It raises a false alarm for {_of(others.missed)} of the others."
    else:
        hardest = min(held, key=lambda name: held[name].interval()[1])
        headline = f"{over}, it gets {_of(sum(held.values(), Tally()))} test examples right."
        if held.keys() != overall.tallies.keys() or len(held) < len(results.naming.classes):
            headline = f"{headline[:-1]}, in the classes that are shown."
        detail = f"Its weakest class is “{outcome(hardest)}”, with {_of(held[hardest])}."
    figures = overall.figures
    if figures and figures.auc is not None:
        detail += (
            f" Its AUC is {_score(figures.auc, figures.ci.get('auc'))}: 0.5 is chance, and 1 is perfect."
        )
        if _differs_by_site(results.summary):
            detail += (
                " Scores that are fitted for each site raise it wherever a class's share differs by site."
            )
    yield Statement("fact", headline, detail)
    if figures:
        yield from _against_score(results, figures)
        yield from _as_risks(results, figures)


def _differs_by_site(summary: Summary) -> bool:
    """Whether an AUC over all sites is partly earned by knowing the site."""
    sites = summary.sites.values()
    own = any(site.logit_offsets for site in sites) or (summary.is_calibrated and summary.decides_by_site)
    return len(sites) > 1 and not summary.shared_test_set and (summary.personal or own)


def _against_score(results: Breakdown, figures: Figures) -> Iterator[Statement]:
    if (other := figures.comparator) and other.auc is not None and other.model_auc is not None:
        low, high = other.ci.get("difference") or (0, 0)
        name = results.summary.comparator
        both = (
            f"Where that score is known, its AUC is {_score(other.auc, other.ci.get('auc'))}, and the "
            f"model's is {_score(other.model_auc, other.ci.get('model_auc'))}."
        )
        if (other.ci.get("auc") or (0, 1))[1] < 0.5:
            remedy = "To compare them, turn it round with dataset.multiply and -1."
            yield Statement(
                "open", f"{name} runs the other way: it is lower for the cases.", f"{both} {remedy}"
            )
        elif low > 0 or high < 0:
            yield Statement(
                "fact", f"It ranks cases {'better' if low > 0 else 'less well'} than {name}.", both
            )
        else:
            caution = "The test is unpaired, so it can miss a real difference."
            yield Statement(
                "open", f"Not settled: whether it ranks cases better than {name}.", f"{both} {caution}"
            )


def _as_risks(results: Breakdown, figures: Figures) -> Iterator[Statement]:
    if not (results.positive and (fit := figures.calibration) and fit.ci):
        return
    # Many examples can make sure of an error that is too small to matter.
    matters = abs(fit.predicted - fit.observed) > min(fit.observed, 1 - fit.observed) / 10
    if matters and not fit.ci[0] <= fit.predicted <= fit.ci[1]:
        advice = "" if results.summary.is_calibrated else " decision.calibrate corrects this."
        yield Statement(
            "open",
            f"Its probabilities are too {'high' if fit.predicted > fit.observed else 'low'}.",
            f"They average {percent(fit.predicted, 0)}%, while {percent(fit.observed, 0)}% of the "
            f"examples are “{results.naming.outcome(results.positive)}”.{advice}",
        )


def _score(value: float, bounds: Sequence[float] | None) -> str:
    return score(value) + (f" (likely {score_interval(bounds)})" if bounds else "")


def how_tested(results: Breakdown) -> str:
    summary = results.summary
    if summary.evaluation:
        return "an earlier run's model, with no training"
    return f"{len(summary.folds)}-fold cross-validation" if summary.folds else "test split"


def how_decided(results: Breakdown) -> str | None:
    if not (decision := results.summary.decision):
        return None
    if not decision.rule:
        return (
            "No calibration or threshold could be fitted, so the probabilities and calls are the model's own."
        )
    rules = [each.decision or decision.rule for each in results.summary.sites.values()]
    by_site = ", by site" * results.summary.decides_by_site
    thresholds = sorted(rule.threshold for rule in rules if rule.threshold is not None)
    words = ["The probabilities were calibrated on validation data."] * decision.calibrate
    aim = "sensitivity" if decision.sensitivity else "specificity"
    if results.findings and getattr(decision, aim):
        words.append(
            f"Each finding has a threshold of its own{by_site}, chosen on "
            f"validation data for a {aim} of {percent(getattr(decision, aim), 0)}%."
        )
    elif results.findings:
        words.append("A finding is called where the model itself gives it over 50%.")
    elif thresholds and decision.positive:
        span = " to ".join(dict.fromkeys(f"{100 * each:.3g}%" for each in (thresholds[0], thresholds[-1])))
        words.append(
            f"A case is called “{results.naming.outcome(decision.positive)}” above a probability of {span}"
            f"{by_site}. That was chosen on validation data, for a {aim} of "
            f"{percent(getattr(decision, aim), 0)}%."
        )
    elif words:
        words.append("It still predicts the class that was likeliest before that.")
    if words and results.summary.folds:
        words.append("Each fold fitted its own, and the test results use those.")
    return " ".join(words) or None
