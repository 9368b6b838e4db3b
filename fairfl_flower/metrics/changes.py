"""An earlier model against a new one on the same examples, from sums for each group."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from operator import add
from statistics import NormalDist
from typing import Self

import numpy as np

from fairfl_flower.metrics.intervals import Z
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.trees import Tree

REPLACE, TRADE_OFF, KEEP, UNDECIDED, UNKNOWN = "replace", "trade-off", "keep", "undecided", "unknown"
# A group with fewer examples can show no sure change, so it does not count among the tests.
FEWEST_JUDGED = 5
PARTS = ("both", "gained", "lost", "neither", "squares")


def change_sums(old: np.ndarray, new: np.ndarray, groups: np.ndarray, count: int) -> np.ndarray:
    """PARTS x groups, from scores in [0, 1]. An example's first four parts add up to 1."""
    old, new = (np.nan_to_num(np.asarray(each, float)).clip(0, 1) for each in (old, new))
    change = new - old
    parts = (np.minimum(old, new), change.clip(0), (-change).clip(0), 1 - np.maximum(old, new), change**2)
    return np.array([np.bincount(groups, part, count) for part in parts])


@dataclass(frozen=True)
class Changes:
    """For each group: what both models get right, the new one alone, the old one alone, and neither."""

    sums: np.ndarray
    # For each group, the variance of the privacy noise on each of its sums.
    variance: np.ndarray
    withheld: np.ndarray

    @classmethod
    def of(cls, sums: np.ndarray, withheld: np.ndarray, noise: float = 0) -> Self:
        return cls(np.where(withheld, 0.0, sums), np.where(withheld, 0.0, noise**2), withheld)

    @classmethod
    def none(cls, count: int, *, withheld: bool = False) -> Self:
        return cls.of(np.zeros((len(PARTS), count)), np.full(count, withheld))

    def __add__(self, other: "Changes") -> "Changes":
        return Changes(self.sums + other.sums, self.variance + other.variance, self.withheld | other.withheld)

    @property
    def n(self) -> np.ndarray:
        return self.sums[:4].sum(axis=0)

    def by_outcome(self, outcomes: int) -> "Changes":
        """Over the groups that are reported."""
        sums, variance = self.sums.reshape(len(PARTS), outcomes, -1), self.variance.reshape(outcomes, -1)
        return Changes(sums.sum(axis=2), variance.sum(axis=1), np.zeros(outcomes, bool))

    def of_one_copy(self, copies: int) -> "Changes":
        """Copies of one test set are not more examples."""
        return Changes(self.sums / copies, self.variance / copies**2, self.withheld)

    def figures(self, groups: Sequence[int]) -> Tree | None:
        """The mean score of those groups, each counting alike.

        The error is McNemar's, which takes the models as equal, with one more change in each group. That
        keeps a handful of examples that all go one way from counting as sure.
        """
        if not (held := [k for k in groups if self.n[k] >= 0.5]):
            return None
        (both, gained, lost, _, squares), n = self.sums[:, held], self.n[held]
        step = np.divide(squares, gained + lost, out=np.ones(len(n)), where=gained + lost > 0)
        error = math.sqrt(((squares.clip(0) + step**2 + 2 * self.variance[held]) / n**2).sum()) / len(n)
        old, new = (float(((both + alone) / n).clip(0, 1).mean()) for alone in (lost, gained))
        change = float(((gained - lost) / n).clip(-1, 1).mean())
        return {
            "n": round(n.sum()),
            "old": old,
            "new": new,
            "change": change,
            "ci": [max(change - Z * error, -1), min(change + Z * error, 1)],
            "z": change / error,
        }

    def to_tree(self) -> Tree:
        return {name: array.tolist() for name, array in vars(self).items()}

    @classmethod
    def from_tree(cls, tree: Tree, count: int) -> Self:
        """Raises ValueError for sums that no data could give."""
        found = cls(
            np.array(tree["sums"], float), np.array(tree["variance"], float), np.array(tree["withheld"], bool)
        )
        if (found.sums.shape, found.variance.shape, found.withheld.shape) != (
            (len(PARTS), count),
            (count,),
            (count,),
        ):
            raise ValueError(f"its changes do not cover the {count} groups")
        if (found.variance < 0).any() or (found.sums[:, found.variance == 0] < -1e-6).any():
            raise ValueError("its changes are impossible")
        return found


@dataclass(frozen=True)
class Comparison:
    """What a site tells of the earlier model."""

    changes: Changes
    # Its test results, for their AUC. A private site has no budget for them.
    results: SiteResults | None = None

    def to_tree(self) -> Tree:
        return {"changes": self.changes.to_tree(), "results": self.results and self.results.to_tree()}


def judged(by_site: Mapping[str, Changes], groups: Sequence[str], outcomes: int, *, copies: bool) -> Tree:
    """Who gains and who loses, and whether to replace the model. `copies`: the sites share one test set."""

    def table(changes: Changes) -> Tree:
        cells = {name: changes.figures([k]) for k, name in enumerate(groups)}
        return {
            "overall": changes.by_outcome(outcomes).figures(range(outcomes)),
            "groups": {name: cell for name, cell in cells.items() if cell},
            "withheld_groups": [
                name for name, hidden in zip(groups, changes.withheld, strict=True) if hidden
            ],
        }

    sites = {site: table(changes) for site, changes in by_site.items()}
    whole = reduce(add, by_site.values(), Changes.none(len(groups))).of_one_copy(
        max(len(by_site) * copies, 1)
    )
    if not (overall := (pooled := table(whole))["overall"]):
        return {"verdict": UNKNOWN, "sites": sites}
    _, gained, lost, *_ = whole.by_outcome(outcomes).sums
    cells = [{"site": None, "group": name, **cell} for name, cell in pooled["groups"].items()]
    for site, own in sites.items() if len(sites) > 1 else ():
        rows = [(None, own["overall"]), *own["groups"].items()]
        cells += [{"site": site, "group": name, **cell} for name, cell in rows if cell]
    cells = sorted((each for each in cells if each["n"] >= FEWEST_JUDGED), key=lambda each: each["z"])
    # Bonferroni's, so that among many groups chance alone seldom names a loser.
    sure = NormalDist().inv_cdf(1 - 0.025 / max(len(cells), 1))
    losers, winners = (
        [each for each in cells if each["z"] < -sure],
        [each for each in cells if each["z"] > sure],
    )
    return pooled | {
        "verdict": _verdict(overall, losers, winners, bool((gained >= lost).all())),
        "sites": sites,
        "losers": losers,
        "may_lose": [each for each in cells if -sure <= each["z"] < -Z],
        "winners": winners[::-1],
    }


def _verdict(overall: Tree, losers: list[Tree], winners: list[Tree], no_outcome_falls: bool) -> str:
    """A lower threshold surely helps the large class, and its cost to the rare one is seldom sure."""
    if overall["z"] < -Z:
        return KEEP
    if losers:
        return TRADE_OFF if overall["z"] > Z or winners else KEEP
    return REPLACE if overall["z"] > Z or (winners and no_outcome_falls) else UNDECIDED
