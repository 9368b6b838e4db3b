"""How a model does over all examples, and how it was tested, in words."""

from collections.abc import Iterator, Sequence

from fairfl_flower.config.targets import FINDINGS, MASKS
from fairfl_flower.metrics.gaps import Tally
from fairfl_flower.report.breakdown import Breakdown, Row
from fairfl_flower.report.formats import percent, score, score_interval
from fairfl_flower.report.statement import Statement, mean_dice, share
from fairfl_flower.report.summary import Figures, Summary


def over_all_examples(results: Breakdown) -> Iterator[Statement]:
    if results.overall and results.overall.n:
        describe = {FINDINGS: _of_findings, MASKS: _of_masks}.get(results.summary.task, _of_classes)
        yield from describe(results, results.overall)


def _over(results: Breakdown) -> str:
    is_whole = not any(site.withheld_groups for site in results.summary.sites.values())
    return "Over all sites" if is_whole else "Over the groups that sites reported"


def _of_masks(results: Breakdown, overall: Row) -> Iterator[Statement]:
    none, *sizes = results.naming.classes
    if held := {name: each for name in sizes if (each := overall.tallies.get(name)) and each.n}:
        hardest, total = min(held, key=lambda name: held[name].rate), sum(held.values(), Tally())
        partly = ", in the sizes that are shown" * (overall.over(sizes) is None)
        yield Statement(
            "fact",
            f"{_over(results)}, its Dice is {mean_dice(total)} with a lesion{partly}.",
            f"It is lowest for a {hardest}: {mean_dice(held[hardest])}.",
        )
    if (empty := overall.tallies.get(none)) and empty.n:
        yield Statement("fact", f"It leaves {share(empty)} images without a lesion unmarked.")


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
        alarms = f"It names a finding for {share(well.missed)} of the others." if well and well.n else ""
        yield Statement(
            "fact", f"Under-diagnosis: it calls {share(ill.missed)} of the ill free of all findings.", alarms
        )


def _of_classes(results: Breakdown, overall: Row) -> Iterator[Statement]:
    held, outcome = {name: each for name, each in overall.tallies.items() if each.n}, results.naming.outcome
    over = _over(results)
    if results.positive in held and results.negative in held:
        cases, others = held[results.positive], held[results.negative]
        headline = f"{over}, it finds {share(cases)} cases of “{outcome(results.positive)}”."
        detail = f"It raises a false alarm for {share(others.missed)} of the others."
    else:
        hardest = min(held, key=lambda name: held[name].interval()[1])
        headline = f"{over}, it gets {share(sum(held.values(), Tally()))} test examples right."
        if held.keys() != overall.tallies.keys() or len(held) < len(results.naming.classes):
            headline = f"{headline[:-1]}, in the classes that are shown."
        detail = f"Its weakest class is “{outcome(hardest)}”, with {share(held[hardest])}."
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
    own = summary.adapted_sites > 0 or any(site.logit_offsets for site in sites)
    own = own or (summary.is_calibrated and summary.decides_by_site)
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
