"""How evenly one site's groups are served.

A group without examples enters no figure. A withheld group may have some, and leaves the figures undefined.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from typing import NamedTuple

import numpy as np

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.diagnostic import group_figures
from fairfl_flower.metrics.intervals import wilson
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.trees import Tree

METRICS = ("accuracy", "wtpr", "btpr", "tprd", "tprsd")
# With fewer examples, a TPR's 95% interval can be wider than a third of the scale.
SMALL_GROUP = 30


class AgainstGuessing(NamedTuple):
    # Balanced accuracies: the model's, and that of always guessing one class.
    model: float
    guessing: float
    beats: bool


def site_metrics(counts: GroupCounts) -> dict[str, float | None]:
    if not counts.whole:
        return dict.fromkeys(METRICS)
    tpr = counts.tpr[counts.held]
    return {
        "accuracy": counts.accuracy,
        "wtpr": float(tpr.min()),
        "btpr": float(tpr.max()),
        "tprd": float(tpr.max() - tpr.min()),
        "tprsd": float(tpr.std()),
    }


def metric_intervals(counts: GroupCounts) -> dict[str, list[float] | None]:
    """95% intervals. Those over groups hold whenever all the groups' Bonferroni intervals do."""
    if not counts.whole:
        return dict.fromkeys(METRICS)
    n, correct, tpr = counts.n[counts.held], counts.correct[counts.held], counts.tpr[counts.held]
    low, high = wilson(correct, n, confidence=1 - 0.05 / len(n), noise=counts.noise)
    # A standard deviation moves by no more than the root mean square of its inputs' errors.
    slack = np.sqrt(np.mean(np.maximum(tpr - low, high - tpr) ** 2))
    bounds = {
        "accuracy": wilson(correct.sum(), n.sum(), noise=counts.noise * len(n) ** 0.5),
        "wtpr": (low.min(), high.min()),
        "btpr": (low.max(), high.max()),
        "tprd": (max(low.max() - high.min(), 0), high.max() - low.min()),
        "tprsd": (max(tpr.std() - slack, 0), min(tpr.std() + slack, 0.5)),
    }
    return {metric: [float(bound) for bound in pair] for metric, pair in bounds.items()}


def balanced_accuracy(counts: GroupCounts, classes: int) -> float | None:
    """The mean, over the classes that have examples, of each one's TPR. One class has nothing to balance."""
    n, correct = _by_class(counts.n, classes), _by_class(counts.correct, classes)
    return float(np.mean(correct[n > 0] / n[n > 0])) if counts.whole and np.count_nonzero(n) > 1 else None


def reported_only(counts: GroupCounts) -> dict[str, float | None] | None:
    """Where some groups are withheld, the figures over the others."""
    if counts.whole or not counts.held.any():
        return None
    return site_metrics(replace(counts, withheld=None))


def against_guessing(counts: GroupCounts, classes: int, copies: int = 1) -> AgainstGuessing | None:
    """The model beats guessing if it leads by two standard errors. None if the counts cannot tell.

    By balanced accuracy, since a fair model of a rare class is often less accurate than never naming it.
    `copies` is how many times the counts hold each example.
    """
    n, correct = _by_class(counts.n, classes), _by_class(counts.correct, classes)
    unseen = counts.withheld is not None and (_by_class(counts.withheld, classes) * (n == 0)).any()
    if unseen or np.count_nonzero(n) < 2:
        return None
    n, tpr = n[n > 0], correct[n > 0] / n[n > 0]
    variances = tpr * (1 - tpr) * copies / n + len(counts.n) / classes * (counts.noise / n) ** 2
    lead, error = tpr.mean() - 1 / len(n), np.sqrt(variances.sum()) / len(n)
    return AgainstGuessing(float(tpr.mean()), 1 / len(n), bool(lead > 2 * error + 1e-12))


def _by_class(by_group: np.ndarray, classes: int) -> np.ndarray:
    return by_group.reshape(classes, -1).sum(axis=1)


def site_summary(
    counts: GroupCounts, scores: ScoreCounts | None, groups: Sequence[str], classes: int
) -> Tree:
    """A site's entry in summary.json."""
    defined, tpr = counts.whole, counts.tpr
    withheld = [] if counts.withheld is None else list(compress(groups, counts.withheld))
    return {
        **site_metrics(counts),
        "balanced_accuracy": balanced_accuracy(counts, classes),
        "ci": metric_intervals(counts),
        "worst_group": groups[int(np.nanargmin(tpr))] if defined else None,
        "best_group": groups[int(np.nanargmax(tpr))] if defined else None,
        "withheld_groups": withheld,
        "reported_only": reported_only(counts),
        "count_noise": counts.noise,
        "groups": {
            group: {
                "n": int(n) if n or group not in withheld else None,
                "correct": correct.item() if n or group not in withheld else None,
                "tpr": float(correct / n) if n else None,
                "ci": [float(bound) for bound in wilson(correct, n, noise=counts.noise)] if n else None,
                **group_figures(counts, scores, number, classes),
            }
            for number, (group, n, correct) in enumerate(zip(groups, counts.n, counts.correct, strict=True))
        },
    }
