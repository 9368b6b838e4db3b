"""All that a site reports of its test examples. It adds up, over sites and over folds."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Self

import numpy as np

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.trees import Tree


class Compared(NamedTuple):
    """The examples that have a `dataset.comparator`, by the model's score and by that."""

    model: ScoreCounts
    comparator: ScoreCounts


@dataclass(frozen=True)
class SiteResults:
    counts: GroupCounts
    scores: ScoreCounts | None = None
    compared: Compared | None = None
    # By column of `dataset.audit`.
    audits: dict[str, "Audit"] = field(default_factory=dict)
    # Of a model of findings: each one absent or present, and last whether there is any.
    findings: tuple["SiteResults", ...] = ()

    def __add__(self, other: "SiteResults") -> "SiteResults":
        """What only one of them has would describe only some of the examples, and is dropped."""
        mine, theirs = self.compared, other.compared
        return SiteResults(
            self.counts + other.counts,
            self.scores and other.scores and self.scores + other.scores,
            mine and theirs and Compared(mine.model + theirs.model, mine.comparator + theirs.comparator),
            {name: each + other.audits[name] for name, each in self.audits.items() if name in other.audits},
            tuple(one + another for one, another in zip(self.findings, other.findings, strict=False)),
        )

    def restratified(self, new_strata: np.ndarray, count: int) -> "SiteResults":
        """Each stratum is added to its new one, or left out if that is -1. The audits are left out."""
        outcome, stratum = np.divmod(np.arange(len(self.counts.n)), len(new_strata))
        places = np.where(new_strata[stratum] < 0, -1, outcome * count + new_strata[stratum])
        groups = len(self.counts.n) // len(new_strata) * count
        return SiteResults(
            self.counts.regrouped(places, groups),
            self.scores and self.scores.regrouped(places, groups),
            self.compared and Compared(*(each.regrouped(places, groups) for each in self.compared)),
        )

    def to_tree(self) -> Tree:
        return {
            "counts": self.counts.to_tree(),
            "scores": self.scores and self.scores.to_tree(),
            "compared": self.compared and [each.to_tree() for each in self.compared],
            "audits": [
                {"column": name, "levels": list(each.levels), "results": each.results.to_tree()}
                for name, each in self.audits.items()
            ],
        } | ({"findings": [each.to_tree() for each in self.findings]} if self.findings else {})

    @classmethod
    def from_tree(cls, tree: Tree, group_count: int, classes: int) -> Self:
        """Raises ValueError for results that no data could give."""
        audits = {}
        for each in tree.get("audits") or ():
            levels = tuple(map(str, each["levels"]))
            results = cls.from_tree(
                each["results"] | {"audits": None, "findings": None}, classes * (len(levels) + 1), classes
            )
            audits[str(each["column"])] = Audit(levels, results)
        if len(findings := tree.get("findings") or ()) not in (0, classes + 1):
            raise ValueError(f"its results do not cover the {classes} findings")
        pair = [ScoreCounts.from_tree(each, group_count) for each in tree.get("compared") or ()]
        return cls(
            GroupCounts.from_tree(tree["counts"], group_count),
            ScoreCounts.from_tree(tree["scores"], group_count) if tree["scores"] else None,
            Compared(*pair) if pair else None,
            audits,
            tuple(
                cls.from_tree(each | {"findings": None}, 2 * group_count // classes, 2) for each in findings
            ),
        )


@dataclass(frozen=True)
class Audit:
    """The strata are an attribute's levels, as one site names them, and last the examples without any."""

    levels: tuple[str, ...]
    results: SiteResults

    def __add__(self, other: "Audit") -> "Audit":
        if self.levels == other.levels:
            return Audit(self.levels, self.results + other.results)
        spelling = {level.casefold(): level for level in (*other.levels, *self.levels)}
        levels = tuple(spelling[key] for key in sorted(spelling))
        return Audit(levels, self._among(levels) + other._among(levels))

    def _among(self, levels: Sequence[str]) -> SiteResults:
        place = {level.casefold(): number for number, level in enumerate(levels)}
        new_strata = np.array([*(place[level.casefold()] for level in self.levels), len(levels)])
        return self.results.restratified(new_strata, len(levels) + 1)
