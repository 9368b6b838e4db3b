"""Each group's AUC and false-positive rate, from binned counts.

A group is a class within a stratum. Its negatives are the stratum's examples of every other class.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np

from fairfl_flower.trees import Tree

BINS = 128
# Log-odds, finest near 0, where most models put most examples, and reaching about 27 either way.
_EDGES = np.sinh(np.linspace(-4, 4, BINS - 1))


@dataclass(frozen=True)
class ScoreCounts:
    # Groups x bins: examples by the log-odds that the model gives the group's class.
    positives: np.ndarray
    negatives: np.ndarray
    # For each group, the negatives predicted as its class.
    false_positives: np.ndarray

    @classmethod
    def tally(cls, logits: np.ndarray, groups: np.ndarray, strata: int) -> Self:
        classes = logits.shape[1]
        labels, stratum = np.divmod(groups, strata)
        logits = logits.astype(np.float64)
        probabilities = np.exp(logits - np.logaddexp.reduce(logits, axis=1, keepdims=True))
        bins = np.searchsorted(1 / (1 + np.exp(-_EDGES)), probabilities)
        cells = (np.arange(classes) * strata + stratum[:, None]) * BINS + bins
        is_positive = labels[:, None] == np.arange(classes)
        positives, negatives = (
            np.bincount(cells[chosen], minlength=classes * strata * BINS).reshape(-1, BINS)
            for chosen in (is_positive, ~is_positive)
        )
        predicted = logits.argmax(axis=1)
        mistaken_for = (predicted * strata + stratum)[predicted != labels]
        return cls(positives, negatives, np.bincount(mistaken_for, minlength=classes * strata))

    def __add__(self, other: "ScoreCounts") -> "ScoreCounts":
        return ScoreCounts(*(mine + theirs for mine, theirs in zip(self._parts, other._parts, strict=True)))

    @property
    def _parts(self) -> tuple[np.ndarray, ...]:
        return self.positives, self.negatives, self.false_positives

    def auc(self, group: int) -> float | None:
        """Pairs within one bin count as ties. Undefined without both positives and negatives."""
        positives, negatives = self.positives[group], self.negatives[group]
        pairs = int(positives.sum()) * int(negatives.sum())
        return float(positives @ (np.cumsum(negatives) - negatives / 2) / pairs) if pairs else None

    def fpr(self, group: int) -> float | None:
        negatives = self.negatives[group].sum()
        return float(self.false_positives[group] / negatives) if negatives else None

    def to_tree(self) -> Tree:
        return {name: counts.tolist() for name, counts in vars(self).items()}

    @classmethod
    def from_tree(cls, tree: Tree, group_count: int) -> Self:
        """Raises ValueError for counts that no data could give."""
        counts = cls(**{name: np.array(values, np.int64) for name, values in tree.items()})
        if [part.shape for part in counts._parts] != [
            (group_count, BINS),
            (group_count, BINS),
            (group_count,),
        ]:
            raise ValueError(f"its score counts do not cover the {group_count} groups")
        if (
            any((part < 0).any() for part in counts._parts)
            or (counts.false_positives > counts.negatives.sum(1)).any()
        ):
            raise ValueError("its score counts are impossible")
        return counts
