"""A site's results for each level of one attribute, such as women and men."""

import math
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.diagnostic import diagnostic_figures, with_intervals
from fairfl_flower.metrics.fairness import balanced_accuracy
from fairfl_flower.metrics.ranking import Figure, rate
from fairfl_flower.metrics.site_results import Compared, SiteResults
from fairfl_flower.trees import Tree


def with_missing(name: str, levels: Sequence[str]) -> tuple[str, ...]:
    """And a last level, for the examples without a value."""
    return (*levels, f"{name} missing" if "missing" in map(str.casefold, levels) else "missing")


def attribute_tables(
    results: SiteResults,
    attributes: Mapping[str, Sequence[str]],
    table: Callable[[SiteResults, Sequence[str], np.ndarray], Tree],
) -> Tree:
    """For each attribute and audit. `table` takes the results, the levels, and each stratum's level."""
    sizes = [len(levels) for levels in attributes.values()]
    places = np.unravel_index(np.arange(math.prod(sizes)), sizes or 1)
    tables = {name: table(results, levels, places[k]) for k, (name, levels) in enumerate(attributes.items())}
    for name, audit in results.audits.items():
        levels = with_missing(name, audit.levels)
        tables[name] = table(audit.results, levels, np.arange(len(levels)))
    return tables


def pooled_figures(
    results: SiteResults, strata: np.ndarray, positive: int | None
) -> tuple[GroupCounts, Tree]:
    """Over the strata for which `strata` is true. The counts are by class."""
    pooled = results.restratified(np.where(strata, 0, -1), 1)
    found = diagnostic_figures(pooled.counts, pooled.scores, positive)
    if pooled.compared and positive is not None:
        found["comparator"] = _beside_comparator(pooled.compared, positive) if pooled.counts.whole else None
    return pooled.counts, found


def level_table(
    results: SiteResults,
    levels: Sequence[str],
    level_of_stratum: np.ndarray,
    *,
    classes: Sequence[str],
    positive: int | None,
) -> Tree:
    """A level without examples is left out."""
    counts = results.counts
    present = counts.held if counts.withheld is None else counts.held | counts.withheld
    held = level_of_stratum[present.reshape(len(classes), -1).any(axis=0)]
    return {
        name: _level(*pooled_figures(results, level_of_stratum == number, positive), classes)
        for number, name in enumerate(levels)
        if number in held
    }


def _level(counts: GroupCounts, figures: Tree, classes: Sequence[str]) -> Tree:
    noise = counts.noise * len(classes) ** 0.5
    accuracy = rate(counts.correct.sum(), counts.n.sum(), noise) if counts.whole else None
    return figures | {
        "accuracy": accuracy and accuracy.value,
        "balanced_accuracy": balanced_accuracy(counts, len(classes)),
        "ci": figures["ci"] | {"accuracy": accuracy and [accuracy.low, accuracy.high]},
        "count_noise": counts.noise,
        "classes": {name: _cell(counts, number) for number, name in enumerate(classes)},
    }


def _cell(counts: GroupCounts, number: int) -> Tree:
    if counts.withheld is not None and counts.withheld[number]:
        return dict.fromkeys(("n", "correct", "tpr", "ci"))
    n, correct = int(counts.n[number]), int(counts.correct[number])
    tpr = rate(correct, n, counts.noise)
    return {"n": n, "correct": correct, "tpr": tpr and tpr.value, "ci": tpr and [tpr.low, tpr.high]}


def _beside_comparator(compared: Compared, positive: int) -> Tree:
    """The difference's interval takes the two AUCs as independent. Scores that agree make it too wide."""
    model, other = (each.ranking(positive) for each in compared)
    ours, theirs, difference = model.auc(), other.auc(), None
    if ours and theirs:
        gap = ours.value - theirs.value
        down = math.hypot(ours.value - ours.low, theirs.high - theirs.value)
        up = math.hypot(ours.high - ours.value, theirs.value - theirs.low)
        difference = Figure(gap, gap - down, gap + up)
    n = int(model.positives.sum() + model.negatives.sum())
    return {"n": n} | with_intervals({"auc": theirs, "model_auc": ours, "difference": difference})
