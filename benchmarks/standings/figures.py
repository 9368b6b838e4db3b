"""The figures of a method on a set, in per cent, and intervals for the difference between two methods."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import pandas as pd
from scipy.stats import t
from sets import OURS, REPEATS, SETS

from runs import digest, recorded

# MWR+ as it comes, beside the entry that validation chose among its tuning runs.
DEFAULTS = f"{OURS}, defaults"
# A cell with fewer test examples is never the worst: one example would move it by over 10 points.
FEWEST_TESTED = 10


@dataclass(frozen=True)
class Entry:
    """A method's test counts: a row for each repeat, site and group."""

    name: str
    counts: pd.DataFrame
    auc: float

    @classmethod
    def of(cls, name: str, runs: list[dict]) -> Self:
        rows = [
            (run["repeat"], site, group, *cell)
            for run in runs
            for site, groups in run["cells"].items()
            for group, cell in groups.items()
        ]
        counts = pd.DataFrame(rows, columns=["repeat", "site", "group", "correct", "n"])
        return cls(name, counts, np.mean([run["auc"] or np.nan for run in runs]))

    def crossed(self, attribute: int) -> pd.DataFrame:
        """With groups of the class and one attribute. Only the last attribute's levels may hold a slash."""
        if not (attributes := len(SETS[self.name].attributes)):
            return self.counts
        parts = self.counts["group"].str.split("/", n=attributes)
        return self.counts.assign(group=parts.str[0] + "/" + parts.str[1 + attribute])

    def rates(self, by: list[str], fewest: int = 1, attribute: int = 0, without: int = -1) -> pd.DataFrame:
        """A column for each seed, or a single one for all folds together. `without` leaves out a repeat."""
        counts = self.crossed(attribute)
        counts = counts.assign(seed=0 if SETS[self.name].folds else counts["repeat"])
        keys = [*by, "seed"]
        large = counts.groupby(keys)["n"].sum() >= fewest
        kept = counts[counts["repeat"] != without].groupby(keys)[["correct", "n"]].sum()
        rates = (100 * kept["correct"] / kept["n"])[large.reindex(kept.index)]
        return rates.unstack("seed") if by else rates.to_frame().T

    def accuracy(self, without: int = -1) -> float:
        return self.rates([], without=without).mean(axis=None)

    def worst_cell(self, without: int = -1) -> float:
        return self.rates(["site", "group"], FEWEST_TESTED, without=without).min().mean()

    def worst_group(self, without: int = -1, attribute: int = 0, fewest: int = FEWEST_TESTED) -> float:
        """Over all sites."""
        return self.rates(["group"], fewest, attribute, without).min().mean()

    def by_site(self) -> pd.DataFrame:
        cells = self.rates(["site", "group"], FEWEST_TESTED).groupby("site")
        accuracy = self.rates(["site"]).mean(axis=1)
        return pd.DataFrame({"accuracy": accuracy, "worst group": cells.min().mean(axis=1)})


def entries(results: Path, name: str) -> dict[str, Entry]:
    """Of the methods whose runs have all ended. In each repeat, validation chooses among the candidates."""
    chosen, done, found = SETS[name], recorded(results, name), {}
    for method in chosen.methods:
        tried = [[done.get(digest(each)) for each in chosen.candidates(method, k)] for k in range(REPEATS)]
        if all(map(all, tried)):
            found[method] = Entry.of(name, [max(runs, key=lambda run: run["validation"]) for runs in tried])
        if method == OURS and all(runs[0] for runs in tried):
            found[DEFAULTS] = Entry.of(name, [runs[0] for runs in tried])
    if not chosen.tuned:
        found.pop(OURS, None)
    return found


def difference(ours: Entry, theirs: Entry, figure: Callable[[Entry, int], float]) -> tuple[float, float]:
    """With the half-width of its 95% interval, by the jackknife over the repeats that both share.

    For seeds that is the paired t interval.
    """
    whole, *parts = (figure(ours, k) - figure(theirs, k) for k in range(-1, REPEATS))
    return whole, t.ppf(0.975, REPEATS - 1) * np.sqrt((REPEATS - 1) * np.var(parts))


def strongest_baseline(found: dict[str, Entry]) -> str:
    """By the worst cell on the test itself, which favours the baseline."""
    baselines = [method for method in found if not method.startswith(OURS)]
    return max(baselines, key=lambda method: (found[method].worst_cell(), found[method].accuracy()))
