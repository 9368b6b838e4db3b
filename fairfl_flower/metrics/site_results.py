"""All that a site reports of its test examples. It adds up, over sites and over folds."""

from dataclasses import dataclass
from typing import Self

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.trees import Tree


@dataclass(frozen=True)
class SiteResults:
    counts: GroupCounts
    # None under differential privacy.
    scores: ScoreCounts | None = None

    def __add__(self, other: "SiteResults") -> "SiteResults":
        scores = self.scores + other.scores if self.scores and other.scores else None
        return SiteResults(self.counts + other.counts, scores)

    def to_tree(self) -> Tree:
        return {"counts": self.counts.to_tree(), "scores": self.scores and self.scores.to_tree()}

    @classmethod
    def from_tree(cls, tree: Tree, group_count: int) -> Self:
        scores = ScoreCounts.from_tree(tree["scores"], group_count) if tree["scores"] else None
        return cls(GroupCounts.from_tree(tree["counts"], group_count), scores)
