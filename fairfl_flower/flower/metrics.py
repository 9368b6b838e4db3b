"""How evenly a model serves the groups, from predictions at a site to figures over all sites."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from flwr.app import ConfigRecord, MetricRecord, RecordDict

from fairfl_flower.flower.groups import class_names, group_names, require_one_each
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.fairness import site_metrics
from fairfl_flower.metrics.intervals import wilson

# Not a MetricRecord: Flower's strategies demand the same keys from all, and sites may hold different groups.
COUNTS = "group-counts"


@dataclass(frozen=True)
class GroupMetrics:
    """For each group that has examples: their number, and how many were predicted right. They add up."""

    n: Mapping[str, int]
    correct: Mapping[str, int]

    def __add__(self, other: Self) -> "GroupMetrics":
        names = sorted({*self.n, *other.n})
        return GroupMetrics(
            {name: self.n.get(name, 0) + other.n.get(name, 0) for name in names},
            {name: self.correct.get(name, 0) + other.correct.get(name, 0) for name in names},
        )

    def __radd__(self, start: int) -> "GroupMetrics":
        """For `sum`, which starts from 0."""
        return self if start == 0 else NotImplemented

    @property
    def tpr(self) -> dict[str, float]:
        """Each group's true-positive rate."""
        return {name: self.correct[name] / n for name, n in self.n.items()}

    @property
    def ci(self) -> dict[str, tuple[float, float]]:
        """Wilson's 95% interval for each TPR."""
        bounds = {name: wilson(self.correct[name], n) for name, n in self.n.items()}
        return {name: (float(low), float(high)) for name, (low, high) in bounds.items()}

    @property
    def figures(self) -> dict[str, float]:
        """`accuracy`, `wtpr`, `btpr`, `tprd` and `tprsd`."""
        return {key: value for key, value in site_metrics(as_counts(self)).items() if value is not None}

    def to_records(self, **more: float) -> RecordDict:
        """The content of a reply. `more`, such as a loss, joins the figures."""
        metrics = MetricRecord({"num-examples": sum(self.n.values())})
        metrics.update(self.figures | {key: float(value) for key, value in more.items()})
        counts = ConfigRecord({"groups": list(self.n), "n": list(self.n.values())})
        counts["correct"] = [self.correct[name] for name in self.n]
        return RecordDict({"metrics": metrics, COUNTS: counts})

    @classmethod
    def from_records(cls, content: RecordDict) -> Self:
        """The metrics in a reply that `to_records` made."""
        if COUNTS not in content.config_records:
            raise ValueError("a reply holds no group counts. Reply with group_metrics(...).to_records()")
        record: Any = content.config_records[COUNTS]
        n, correct = (dict(zip(record["groups"], record[key], strict=True)) for key in ("n", "correct"))
        if not n or not all(size > 0 and 0 <= correct[name] <= size for name, size in n.items()):
            raise ValueError("a reply holds group counts that no data could give")
        return cls(n, correct)


def group_metrics(y_true: Any, y_pred: Any, groups: Any = None) -> GroupMetrics:
    """Each group's true-positive rate. A group is a class, crossed with `groups` if they are given.

    Each argument has one value an example: a list, array, tensor or Series. For several attributes,
    `groups` is a dict or DataFrame of them.
    """
    truth, guesses = class_names(y_true, "y_true"), class_names(y_pred, "y_pred")
    require_one_each(guesses, truth, "y_pred")
    if not truth:
        raise ValueError("y_true: there are no examples")
    if {_is_number(name) for name in set(truth)}.isdisjoint(map(_is_number, set(guesses))):
        raise ValueError("y_true and y_pred: one holds names and the other numbers, so none would match")
    names = group_names(truth, groups)
    n = Counter(names)
    correct = Counter(name for name, true, guess in zip(names, truth, guesses, strict=True) if true == guess)
    return GroupMetrics({name: n[name] for name in sorted(n)}, {name: correct[name] for name in sorted(n)})


def aggregate_group_metrics(records: Iterable[RecordDict], weighted_by_key: str) -> MetricRecord:
    """A strategy's `evaluate_metrics_aggr_fn`: figures from the pooled counts, and the worst site's WTPR.

    Any other metric is averaged over the examples.
    """
    from flwr.serverapp.strategy.strategy_utils import aggregate_metricrecords

    replies = list(records)
    sites = [GroupMetrics.from_records(reply) for reply in replies]
    pooled = sum(sites[1:], sites[0])
    metrics = aggregate_metricrecords(replies, weighted_by_key)
    metrics.update(pooled.figures)
    metrics["worst-site-wtpr"] = min(site.figures["wtpr"] for site in sites)
    metrics.update({f"tpr/{name}": tpr for name, tpr in pooled.tpr.items()})
    return metrics


def as_counts(metrics: GroupMetrics) -> GroupCounts:
    n, correct = (np.array([each[name] for name in metrics.n]) for each in (metrics.n, metrics.correct))
    return GroupCounts(n, correct, np.zeros(len(n)))


def _is_number(name: str) -> bool:
    return name.removeprefix("-").isdecimal()
