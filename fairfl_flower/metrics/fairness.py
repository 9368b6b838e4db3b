"""How evenly one site's groups are served. A group without examples enters no figure."""

from collections.abc import Sequence
from itertools import compress

import numpy as np

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.intervals import wilson
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.trees import Tree

METRICS = ("accuracy", "wtpr", "btpr", "tprd", "tprsd")
# With fewer examples, a TPR's 95% interval can be wider than a third of the scale.
SMALL_GROUP = 30


def site_metrics(counts: GroupCounts) -> dict[str, float | None]:
    if not counts.held.any():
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
    if not counts.held.any():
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
    """The mean, over the classes that have examples, of each one's TPR."""
    n, correct = counts.n.reshape(classes, -1).sum(axis=1), counts.correct.reshape(classes, -1).sum(axis=1)
    return float(np.mean(correct[n > 0] / n[n > 0])) if n.any() else None


def site_summary(
    counts: GroupCounts, scores: ScoreCounts | None, groups: Sequence[str], classes: int
) -> Tree:
    """A site's entry in summary.json."""
    defined, tpr = counts.held.any(), counts.tpr
    withheld = [] if counts.withheld is None else list(compress(groups, counts.withheld))
    return {
        **site_metrics(counts),
        "balanced_accuracy": balanced_accuracy(counts, classes),
        "ci": metric_intervals(counts),
        "worst_group": groups[int(np.nanargmin(tpr))] if defined else None,
        "best_group": groups[int(np.nanargmax(tpr))] if defined else None,
        "withheld_groups": withheld,
        "count_noise": counts.noise,
        "groups": {
            group: {
                "n": int(n) if n or group not in withheld else None,
                "correct": int(correct) if n or group not in withheld else None,
                "tpr": float(correct / n) if n else None,
                "ci": [float(bound) for bound in wilson(correct, n, noise=counts.noise)] if n else None,
                "auc": scores and scores.auc(number),
                "fpr": scores and scores.fpr(number),
            }
            for number, (group, n, correct) in enumerate(zip(groups, counts.n, counts.correct, strict=True))
        },
    }
