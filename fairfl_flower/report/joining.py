"""What each site gains or loses by joining: a method against `alone`, on the same test examples."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import NormalDist, fmean, mode, variance
from typing import NamedTuple, Self

from fairfl_flower.metrics.gaps import ALPHA, HANDFUL, Tally
from fairfl_flower.report.breakdown import by_class
from fairfl_flower.report.naming import Naming
from fairfl_flower.report.summary import Site, Summary, read_summary

ALONE, POOLED = "alone", "pooled"
MEASURES = {"accuracy": "Accuracy", "auc": "AUC", "wtpr": "Worst group"}
COLUMNS = (
    *("strategy", "site", "metric", "alone", "joined"),
    *("difference", "ci_low", "ci_high", "paired", "verdict"),
)
# A site's name, or None for all of them together.
Place = str | None


@dataclass(frozen=True)
class Scored:
    """What is kept of one site's results in one run."""

    groups: list[Tally]
    names: list[str]
    auc: float | None
    auc_error: float | None
    training_examples: int
    rarest_class: int

    @classmethod
    def of(cls, site: Site, naming: Naming) -> Self:
        groups = [Tally(cell.correct or 0, cell.n or 0, site.count_noise**2) for cell in site.groups.values()]
        bounds = site.ci.get("auc")
        error = bounds and (bounds[1] - bounds[0]) / 2 / NormalDist().inv_cdf(1 - ALPHA / 2)
        rarest = min((each.n for each in by_class(site, naming).tallies.values() if each.n), default=1)
        names = list(map(naming.group, site.groups))
        return cls(groups, names, site.auc, error or None, site.training_examples or 0, rarest)


class Tested(NamedTuple):
    """A run's results, and each fold's."""

    whole: dict[Place, Scored]
    folds: list[dict[Place, Scored]]

    @classmethod
    def read(cls, folder: Path, summary: Summary) -> Self:
        folds = [folder / "folds" / str(number) for number in range(1, len(summary.folds) + 1)]
        kept = folds if all((each / "summary.json").exists() for each in folds) else []
        naming = Naming.read(folder, summary)
        return cls(_by_place(summary, naming), [_by_place(read_summary(each), naming) for each in kept])


def _by_place(summary: Summary, naming: Naming) -> dict[Place, Scored]:
    sites: dict[Place, Site | None] = {None: summary.overall if len(summary.sites) > 1 else None}
    sites.update(summary.sites.items())
    scored = {
        name: Scored.of(site, naming) for name, site in sites.items() if site and site.accuracy is not None
    }
    if None in scored:
        trained = sum(site.training_examples or 0 for site in summary.sites.values())
        scored[None] = replace(scored[None], training_examples=trained)
    return scored


@dataclass(frozen=True)
class Change:
    alone: float
    joined: float
    error: float
    # Infinite where the error comes from a formula, and not from repeats.
    degrees: float
    is_paired: bool

    @property
    def size(self) -> float:
        return self.joined - self.alone

    def interval(self, alpha: float = ALPHA) -> tuple[float, float]:
        from scipy.special import stdtrit

        half = float(stdtrit(min(self.degrees, 1e9), 1 - alpha / 2)) * self.error
        return max(self.size - half, -1), min(self.size + half, 1)

    def verdict(self, alpha: float = ALPHA) -> str:
        low, high = self.interval(alpha)
        return "better" if low > 0 else "worse" if high < 0 else "not settled"


class SiteChanges(NamedTuple):
    changes: dict[str, Change]
    # Test examples in a run: all of them, and those of the smallest group, in the run where that is least.
    examples: int
    smallest_group: int
    # Alone and joined. Over seeds, the one that is worst most often.
    worst_groups: tuple[str, str]
    # Of all sites together: alone and joined, counting only pairs of examples from one site.
    auc_within_sites: tuple[float, float] | None


def from_joining(alone: Mapping[int, Tested], joined: Mapping[int, Tested]) -> dict[Place, SiteChanges]:
    """Both map seeds to runs."""
    seeds = [seed for seed in alone if seed in joined]
    found = {}
    for place in dict.fromkeys(place for seed in seeds for place in alone[seed].whole):
        pairs = [pair for seed in seeds if (pair := _Pair.of(alone[seed], joined[seed], place))]
        if pairs:
            worst = _worst if place is not None else _worst_of_many
            changes = {
                "accuracy": _of_counts(pairs, lambda groups: sum(groups, Tally())),
                "auc": _of_auc(pairs),
                "wtpr": _of_counts(pairs, worst),
            }
            found[place] = SiteChanges(
                {measure: change for measure, change in changes.items() if change},
                round(fmean(sum(each.n for each in pair.alone.groups) for pair in pairs)),
                min(each.n for pair in pairs for each in pair.alone.groups),
                (
                    mode(_name(pair.alone, worst) for pair in pairs),
                    mode(_name(pair.joined, worst) for pair in pairs),
                ),
                _within_sites([(alone[seed], joined[seed]) for seed in seeds]) if place is None else None,
            )
    return found


def _name(scored: Scored, pick: Callable[[list[Tally]], Tally]) -> str:
    return scored.names[scored.groups.index(pick([each for each in scored.groups if each.n]))]


def _within_sites(runs: Sequence[tuple[Tested, Tested]]) -> tuple[float, float] | None:
    """The mean AUC of each site in each fold, weighted by its examples of the rarest class."""
    found = [
        (one[site].auc, other[site].auc, one[site].rarest_class)
        for alone, joined in runs
        for one, other in list(zip(alone.folds, joined.folds, strict=False)) or [(alone.whole, joined.whole)]
        for site in one
        if site is not None and site in other
    ]
    if not (known := [each for each in found if None not in each]):
        return None
    before, after, weights = zip(*known, strict=True)
    return fmean(before, weights), fmean(after, weights)


class _Pair(NamedTuple):
    alone: Scored
    joined: Scored
    folds: list[tuple[Scored, Scored]]

    @classmethod
    def of(cls, alone: Tested, joined: Tested, place: Place) -> Self | None:
        if place not in alone.whole or place not in joined.whole:
            return None
        both = zip(alone.folds, joined.folds, strict=False)
        folds = [(one[place], other[place]) for one, other in both if place in one and place in other]
        return cls(alone.whole[place], joined.whole[place], folds)


def _worst(groups: list[Tally]) -> Tally:
    return min(groups, key=lambda each: (each.rate, each.n))


def _worst_of_many(groups: list[Tally]) -> Tally:
    return _worst([each for each in groups if each.n >= HANDFUL] or groups)


def _of_counts(pairs: Sequence[_Pair], pick: Callable[[list[Tally]], Tally]) -> Change:
    def picked(groups: Sequence[Tally]) -> Tally:
        return pick([each for each in groups if each.n])

    def without(whole: Scored, fold: Scored) -> float:
        return picked([each - part for each, part in zip(whole.groups, fold.groups, strict=True)]).rate

    def jackknife(pair: _Pair) -> float:
        left = [without(pair.joined, joined) - without(pair.alone, alone) for alone, joined in pair.folds]
        return variance(left) * (len(left) - 1) ** 2 / len(left)

    alone = [picked(pair.alone.groups) for pair in pairs]
    joined = [picked(pair.joined.groups) for pair in pairs]
    before, after = ([each.rate for each in side] for side in (alone, joined))
    spread: tuple[float, float]
    if all(len(pair.folds) > 1 for pair in pairs):
        spread = fmean(map(jackknife, pairs)), sum(len(pair.folds) - 1 for pair in pairs)
    elif len(pairs) > 1:
        spread = _over_seeds(pairs, before, after)
    else:
        spread = _error(alone[0]) ** 2 + _error(joined[0]) ** 2, math.inf
    change = Change(fmean(before), fmean(after), math.sqrt(spread[0]), spread[1], spread[1] < math.inf)
    # Repeats may agree by chance, and a few examples that change sides show no more than a sign test does.
    n = fmean(min(one.n, other.n) for one, other in zip(alone, joined, strict=True))
    return _with_error_of_at_least(change, math.sqrt(abs(change.size) * n + 2) / n)


def _with_error_of_at_least(change: Change, error: float) -> Change:
    least = replace(change, error=error, degrees=math.inf)
    return max(change, least, key=lambda each: each.interval()[1] - each.interval()[0])


def _of_auc(pairs: Sequence[_Pair]) -> Change | None:
    def gains(sides: Sequence[tuple[Scored, Scored]]) -> list[float]:
        return [other.auc - one.auc for one, other in sides if one.auc is not None and other.auc is not None]

    if not (pairs := [pair for pair in pairs if gains([pair[:2]])]):
        return None
    before, after = [pair.alone.auc or 0 for pair in pairs], [pair.joined.auc or 0 for pair in pairs]
    spread: tuple[float, float] = 0, 0
    if all(len(gains(pair.folds)) == len(pair.folds) > 1 for pair in pairs):
        by_fold = fmean(variance(gains(pair.folds)) / len(pair.folds) for pair in pairs)
        spread = by_fold, sum(len(pair.folds) - 1 for pair in pairs)
    elif len(pairs) > 1 and not pairs[0].folds:
        spread = _over_seeds(pairs, before, after)
    if spread[0] < 1e-12:
        errors = [(pair.alone.auc_error or 0.5, pair.joined.auc_error or 0.5) for pair in pairs]
        spread = fmean(one**2 + other**2 for one, other in errors), math.inf
    change = Change(fmean(before), fmean(after), math.sqrt(spread[0]), spread[1], spread[1] < math.inf)
    # As for a sign test, under six examples of the rarest class settle nothing.
    n = fmean(pair.alone.rarest_class for pair in pairs)
    return _with_error_of_at_least(change, abs(change.size) * math.sqrt(n + 2) / n)


def _over_seeds(pairs: Sequence[_Pair], before: Sequence[float], after: Sequence[float]) -> tuple[float, int]:
    """Seeds split the same records again, so their results are not independent (Nadeau and Bengio 2003)."""
    tested = sum(each.n for each in pairs[0].alone.groups)
    overlap = min(tested / (pairs[0].alone.training_examples or tested), 1)
    differences = [other - one for one, other in zip(before, after, strict=True)]
    return variance(differences) * (1 / len(pairs) + overlap), len(pairs) - 1


def _error(tally: Tally) -> float:
    low, high = tally.interval()
    return max(tally.rate - low, high - tally.rate) / NormalDist().inv_cdf(1 - ALPHA / 2)


def records(strategy: str, places: Mapping[Place, SiteChanges]) -> Iterator[dict[str, object]]:
    """The rows of joining.csv."""
    for place, site in places.items():
        for measure, change in site.changes.items():
            figures = (change.alone, change.joined, change.size, *change.interval(), change.is_paired)
            yield dict(zip(COLUMNS, (strategy, place, measure, *figures, change.verdict()), strict=True))
