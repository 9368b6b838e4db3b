"""A site's results for each level of one attribute, such as women and men."""

from collections.abc import Sequence

import numpy as np

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.diagnostic import diagnostic_figures, with_intervals
from fairfl_flower.metrics.fairness import balanced_accuracy
from fairfl_flower.metrics.ranking import rate
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.trees import Tree


def by_class(
    counts: GroupCounts, scores: ScoreCounts | None, strata: np.ndarray
) -> tuple[GroupCounts, ScoreCounts | None]:
    """Pooled over the strata for which `strata` is true."""
    classes, stratum = np.divmod(np.arange(len(counts.n)), len(strata))
    new_groups, count = np.where(strata[stratum], classes, -1), len(counts.n) // len(strata)
    return counts.regrouped(new_groups, count), scores and scores.regrouped(new_groups, count)


def level_table(
    counts: GroupCounts,
    scores: ScoreCounts | None,
    classes: Sequence[str],
    positive: int | None,
    levels: Sequence[str],
    level_of_stratum: np.ndarray,
) -> Tree:
    """A level without examples is left out."""
    present = counts.held if counts.withheld is None else counts.held | counts.withheld
    held = level_of_stratum[present.reshape(len(classes), -1).any(axis=0)]
    return {
        name: _figures(*by_class(counts, scores, level_of_stratum == number), classes, positive)
        for number, name in enumerate(levels)
        if number in held
    }


def _figures(
    counts: GroupCounts, scores: ScoreCounts | None, classes: Sequence[str], positive: int | None
) -> Tree:
    noise = counts.noise * len(classes) ** 0.5
    accuracy = with_intervals(
        {"accuracy": rate(counts.correct.sum(), counts.n.sum(), noise) if counts.whole else None}
    )
    found = diagnostic_figures(counts, scores, positive)
    return found | {
        "accuracy": accuracy["accuracy"],
        "balanced_accuracy": balanced_accuracy(counts, len(classes)),
        "ci": found["ci"] | accuracy["ci"],
        "count_noise": counts.noise,
        "classes": {name: _cell(counts, number) for number, name in enumerate(classes)},
    }


def _cell(counts: GroupCounts, number: int) -> Tree:
    if counts.withheld is not None and counts.withheld[number]:
        return dict.fromkeys(("n", "correct", "tpr", "ci"))
    n, correct = int(counts.n[number]), int(counts.correct[number])
    tpr = rate(correct, n, counts.noise)
    return {"n": n, "correct": correct, "tpr": tpr and tpr.value, "ci": tpr and [tpr.low, tpr.high]}
