"""How a model's scores are spread in each group.

A group is a class within a stratum. Its negatives are the stratum's examples of every other class.
"""

import math
from dataclasses import dataclass
from typing import Self

import numpy as np

from fairfl_flower.metrics.histograms import COARSE, EDGES, Histograms, coarsened
from fairfl_flower.metrics.ranking import Ranking
from fairfl_flower.trees import Tree


def log_odds(logits: np.ndarray) -> np.ndarray:
    """Of each class against the others. Scores that are no numbers count as even."""
    logits = np.nan_to_num(logits.astype(np.float64), posinf=1e30, neginf=-1e30)
    if logits.shape[1] == 2:
        return logits - logits[:, ::-1]
    logs = logits - np.logaddexp.reduce(logits, axis=1, keepdims=True)
    return logs - np.log(np.maximum(-np.expm1(logs), 1e-300))


@dataclass(frozen=True)
class ScoreCounts:
    # A row for each group: examples by the log-odds that the model gives the group's class.
    positives: Histograms
    negatives: Histograms
    # For each group, the negatives predicted as its class.
    false_positives: np.ndarray
    # Of a bin, in fine bins.
    width: int = 1
    # The standard deviation of the privacy noise on each count.
    noise: float = 0

    @classmethod
    def tally(
        cls,
        logits: np.ndarray,
        groups: np.ndarray,
        strata: int,
        *,
        predicted: np.ndarray | None = None,
        width: int = 1,
    ) -> Self:
        """Unless `predicted` says otherwise, an example is predicted as its likeliest class."""
        bins = coarsened(np.searchsorted(EDGES, log_odds(logits)), width)
        return cls.of(bins, logits.argmax(axis=1) if predicted is None else predicted, groups, strata, width)

    @classmethod
    def of(cls, bins: np.ndarray, predicted: np.ndarray, groups: np.ndarray, strata: int, width: int) -> Self:
        """`bins` has a row for each example and a column for each class."""
        classes = bins.shape[1]
        labels, stratum = np.divmod(groups, strata)
        rows = np.arange(classes) * strata + stratum[:, None]
        is_positive = labels[:, None] == np.arange(classes)
        positives, negatives = (Histograms.of(rows[each], bins[each]) for each in (is_positive, ~is_positive))
        mistaken_for = (predicted * strata + stratum)[predicted != labels]
        return cls(positives, negatives, np.bincount(mistaken_for, minlength=classes * strata), width)

    def __add__(self, other: "ScoreCounts") -> "ScoreCounts":
        return ScoreCounts(
            self.positives + other.positives,
            self.negatives + other.negatives,
            self.false_positives + other.false_positives,
            max(self.width, other.width),
            math.hypot(self.noise, other.noise),
        )

    def regrouped(self, new_groups: np.ndarray, count: int) -> "ScoreCounts":
        """Each group is added to its new group, or left out if that is -1."""
        kept = new_groups >= 0
        return ScoreCounts(
            self.positives.regrouped(new_groups),
            self.negatives.regrouped(new_groups),
            np.bincount(new_groups[kept], self.false_positives[kept], count).astype(np.int64),
            self.width,
            self.noise * math.sqrt(np.bincount(new_groups[kept], minlength=1).max()),
        )

    def ranking(self, group: int) -> Ranking:
        return Ranking.of(self.positives.row(group), self.negatives.row(group), self.noise)

    def to_tree(self) -> Tree:
        return {
            "positives": self.positives.to_tree(),
            "negatives": self.negatives.to_tree(),
            "false_positives": self.false_positives.tolist(),
            "width": self.width,
            "noise": self.noise,
        }

    @classmethod
    def from_tree(cls, tree: Tree, group_count: int) -> Self:
        """Raises ValueError for counts that no data could give."""
        positives, negatives = (
            Histograms.from_tree(tree[key], group_count) for key in ("positives", "negatives")
        )
        mistaken = np.array(tree["false_positives"], np.int64)
        width, noise = int(tree.get("width", COARSE)), float(tree.get("noise", 0))
        if mistaken.shape != (group_count,):
            raise ValueError(f"its score counts do not cover the {group_count} groups")
        fewest = min(positives.counts.min(initial=0), negatives.counts.min(initial=0))
        too_many = (mistaken > negatives.totals(group_count)).any()
        if (
            width < 1
            or not 0 <= noise < 2**53
            or (mistaken < 0).any()
            or (not noise and (fewest < 0 or too_many))
        ):
            raise ValueError("its score counts are impossible")
        return cls(positives, negatives, mistaken, width, noise)
