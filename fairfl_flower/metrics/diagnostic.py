"""A model's figures as a diagnostic test: how it ranks, how true its risks are, and what its calls are worth.

A figure that would lack a withheld group is undefined.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.ranking import Figure, rate
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.trees import Tree

RATES = ("sensitivity", "specificity", "ppv", "npv")
# Names that two classes' positive one goes by, and their negative one.
POSITIVE = {
    "1",
    "yes",
    "y",
    "true",
    "positive",
    "pos",
    "present",
    "abnormal",
    "ill",
    "died",
    "dead",
    "expired",
}
NEGATIVE = {"0", "-1", "no", "n", "false", "negative", "neg", "absent", "normal", "well", "healthy", "alive"}


def positive_class(classes: Sequence[str], counts: GroupCounts) -> int | None:
    """Of two, by their names, or else the rarer. Of the codes 1 and 2, either might be meant."""
    if len(classes) != 2:
        return None
    names = [name.casefold() for name in classes]
    leanings = [(name in POSITIVE) - (name in NEGATIVE) for name in names]
    if leanings[0] != leanings[1] and names != ["1", "2"]:
        return int(leanings[1] > leanings[0])
    first, second = counts.n.reshape(2, -1).sum(axis=1)
    return int(second <= first)


def diagnostic_figures(counts: GroupCounts, scores: ScoreCounts | None, positive: int | None) -> Tree:
    """Of results with a group for each class."""
    classes = np.arange(len(counts.n))
    found: dict[str, Figure | None] = dict.fromkeys(("auc", "brier", *RATES))
    confusion = calibration = None
    if positive is not None:
        rates, confusion = _rates(counts, scores, positive, np.delete(classes, positive))
        found |= rates
    if scores and _has_all(counts, scores, classes):
        found |= {"auc": mean_auc(scores), "brier": _brier(scores, counts)}
        calibration = None if positive is None else scores.ranking(positive).calibration()
    n = None if _lacks(counts, classes) else int(counts.n.sum())
    return {"n": n, **with_intervals(found), "confusion": confusion, "calibration": calibration}


def group_figures(counts: GroupCounts, scores: ScoreCounts | None, group: int, classes: int) -> Tree:
    """Of a group's class against the others, within its stratum."""
    strata = len(counts.n) // classes
    stratum = np.arange(group % strata, len(counts.n), strata)
    found: dict[str, Figure | None] = dict.fromkeys(("auc", "fpr", "ppv", "npv"))
    if counts.n[stratum].any():
        rates, _ = _rates(counts, scores, group, stratum[stratum != group])
        found |= {"ppv": rates["ppv"], "npv": rates["npv"]}
        if specificity := rates["specificity"]:
            found["fpr"] = Figure(1 - specificity.value, 1 - specificity.high, 1 - specificity.low)
        if scores and _has_all(counts, scores, stratum):
            found["auc"] = scores.ranking(group).auc()
    return with_intervals(found, "intervals")


def with_intervals(figures: Mapping[str, Figure | None], key: str = "ci") -> Tree:
    values: Tree = {name: each and each.value for name, each in figures.items()}
    return values | {key: {name: each and [each.low, each.high] for name, each in figures.items()}}


def mean_auc(scores: ScoreCounts) -> Figure | None:
    """Of each class against the rest. The mean of the bounds is wide enough, however they covary."""
    classes = len(scores.false_positives)
    found = [auc for k in range(classes == 2, classes) if (auc := scores.ranking(k).auc())]
    return Figure(*np.mean(found, axis=0).tolist()) if found else None


def _brier(scores: ScoreCounts, counts: GroupCounts) -> Figure | None:
    """With more than two classes it is summed over them, and runs from 0 to 2."""
    if len(counts.n) == 2:
        return scores.ranking(1).brier()
    n = counts.n.sum()
    total = sum(each.value for k in range(len(counts.n)) if (each := scores.ranking(k).brier()))
    half = rate(total / 2 * n, n)
    return half and Figure(*(2 * each for each in half))


def _rates(
    counts: GroupCounts, scores: ScoreCounts | None, group: int, rest: np.ndarray
) -> tuple[dict[str, Figure | None], Tree | None]:
    found: dict[str, Figure | None] = dict.fromkeys(RATES)
    tp, fn, fp = int(counts.correct[group]), int(counts.n[group] - counts.correct[group]), None
    negatives, noise = int(counts.n[rest].sum()), counts.noise
    if not _lacks(counts, rest):
        if len(rest) == 1:
            fp = negatives - int(counts.correct[rest[0]])
        elif scores:
            fp = int(scores.false_positives[group])
    if fp is not None:
        found["specificity"] = rate(negatives - fp, negatives, noise)
    if _lacks(counts, np.array([group])):
        return found, None
    found["sensitivity"] = rate(tp, tp + fn, noise)
    if fp is None:
        return found, None
    tn = negatives - fp
    found |= {"ppv": rate(tp, tp + fp, noise), "npv": rate(tn, tn + fn, noise)}
    return found, {"tp": tp, "fn": fn, "fp": fp, "tn": tn}


def _lacks(counts: GroupCounts, groups: np.ndarray) -> bool:
    return counts.withheld is not None and bool(counts.withheld[groups].any())


def _has_all(counts: GroupCounts, scores: ScoreCounts, groups: np.ndarray) -> bool:
    """Noised histograms leave out no group."""
    return bool(scores.noise) or not _lacks(counts, groups)
