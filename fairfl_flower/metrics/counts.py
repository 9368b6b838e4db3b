"""What a site reports about a model: sums for each group."""

import math
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from fairfl_flower.trees import Tree


@dataclass(frozen=True)
class GroupCounts:
    """For each group of the schema: its examples, those predicted right, and their summed loss."""

    # The number of examples. Counts add up with `+` and `sum`.
    n: np.ndarray
    # Where a score is more than right or wrong, as Dice is, the sum of the scores.
    correct: np.ndarray
    # The summed loss.
    loss: np.ndarray
    # The standard deviation of the privacy noise on each group's hits, and apart from that on its misses.
    noise: float = 0
    # The groups that may have examples which are not counted here.
    withheld: np.ndarray | None = None

    @classmethod
    def tally(cls, groups: ArrayLike, correct: ArrayLike, losses: ArrayLike, *, group_count: int) -> Self:
        """From each example's group number, whether it was predicted right, and its loss."""
        groups, correct = np.asarray(groups), np.asarray(correct)
        if not np.isin(groups, np.arange(group_count)).all():
            raise ValueError(f"groups should hold whole numbers from 0 to {group_count - 1}")
        if correct.shape != groups.shape or not np.isin(correct, (0, 1)).all():
            raise ValueError("correct should hold true or false, or 1 or 0, for each example")
        groups, correct, losses = groups.astype(np.int64), correct.astype(bool), np.asarray(losses, float)
        return cls(
            np.bincount(groups, minlength=group_count),
            np.bincount(groups[correct], minlength=group_count),
            np.bincount(groups, losses, minlength=group_count),
        )

    def __add__(self, other: "GroupCounts") -> "GroupCounts":
        masks = [each.withheld for each in (self, other) if each.withheld is not None]
        return GroupCounts(
            self.n + other.n,
            self.correct + other.correct,
            self.loss + other.loss,
            math.hypot(self.noise, other.noise),
            np.any(masks, axis=0) if masks else None,
        )

    def __radd__(self, start: int) -> "GroupCounts":
        """For `sum`, which starts from 0."""
        return self if start == 0 else NotImplemented

    def regrouped(self, new_groups: np.ndarray, count: int) -> "GroupCounts":
        """Each group is added to its new group, or left out if that is -1."""
        kept = new_groups >= 0

        def summed(values: np.ndarray) -> np.ndarray:
            return np.bincount(new_groups[kept], values[kept], count).astype(values.dtype)

        noise = self.noise * math.sqrt(summed(np.ones(len(kept))).max())
        withheld = None if self.withheld is None else summed(self.withheld)
        return GroupCounts(summed(self.n), summed(self.correct), summed(self.loss), noise, withheld)

    def withholding(self, groups: np.ndarray) -> Self:
        """With those groups as if they had no examples."""
        if not groups.any():
            return self
        n, correct, loss = (np.where(groups, 0, each) for each in (self.n, self.correct, self.loss))
        return replace(self, n=n, correct=correct, loss=loss, withheld=groups)

    @property
    def held(self) -> np.ndarray:
        """Which groups have examples."""
        return self.n > 0

    @property
    def whole(self) -> bool:
        """Whether there are examples, and none may be left out."""
        return bool(self.held.any()) and (self.withheld is None or not self.withheld.any())

    @property
    def tpr(self) -> np.ndarray:
        """NaN for a group without examples."""
        return np.divide(self.correct, self.n, out=np.full(len(self.n), np.nan), where=self.held)

    @property
    def group_loss(self) -> np.ndarray:
        """Each group's mean loss; NaN for a group without examples."""
        return np.divide(self.loss, self.n, out=np.full(len(self.n), np.nan), where=self.held)

    @property
    def accuracy(self) -> float | None:
        return float(self.correct.sum() / self.n.sum()) if self.held.any() else None

    @property
    def mean_loss(self) -> float | None:
        return float(self.loss.sum() / self.n.sum()) if self.held.any() else None

    def to_tree(self) -> Tree:
        return (
            {"n": self.n.tolist(), "correct": self.correct.tolist(), "loss": self.loss.tolist()}
            | ({"noise": self.noise} if self.noise else {})
            | ({} if self.withheld is None else {"withheld": self.withheld.tolist()})
        )

    @classmethod
    def from_tree(cls, tree: Tree, group_count: int) -> Self:
        """Raises ValueError for counts that no data could give."""
        n, correct = np.array(tree["n"], np.int64), np.array(tree["correct"], np.float64)
        loss = np.array(tree["loss"], np.float64)
        noise, withheld = float(tree.get("noise", 0)), np.array(tree.get("withheld", n < 0), bool)
        if not n.shape == correct.shape == loss.shape == withheld.shape == (group_count,):
            raise ValueError(f"its counts do not cover the {group_count} groups")
        # As lists: over a few groups, NumPy's reductions take far longer.
        hits = correct.tolist()
        if not all(0 <= right <= size for right, size in zip(hits, n.tolist(), strict=True)) or noise < 0:
            raise ValueError("its counts are impossible")
        if any(each < 0 for each in loss.tolist()):
            raise ValueError("it gives a negative loss")
        if all(map(float.is_integer, hits)):
            correct = correct.astype(np.int64)
        return cls(n, correct, loss, noise, withheld if any(withheld.tolist()) else None)
