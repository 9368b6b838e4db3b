"""The gain or loss from joining, in words and laid out for a page."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

from fairfl_flower.metrics.gaps import ALPHA
from fairfl_flower.report.formats import counted, listed, score, signed
from fairfl_flower.report.joining import MEASURES, Change, Place, SiteChanges
from fairfl_flower.report.statement import Statement

# With more sites, a chart has them all, and the table those who lose most surely.
MAX_ROWS, MAX_NAMED = 15, 6
_IN_A_SENTENCE = {"accuracy": "in accuracy", "auc": "in AUC", "wtpr": "for its worst group"}


@dataclass(frozen=True)
class Joining:
    strategy: str
    places: Mapping[Place, SiteChanges]
    # Of those compared, whether or not they are shown.
    site_count: int
    is_partial: bool = False

    @cached_property
    def sites(self) -> dict[str, SiteChanges]:
        return {name: site for name, site in self.places.items() if name is not None}

    @property
    def measures(self) -> dict[str, str]:
        held = {measure for site in self.places.values() for measure in site.changes}
        return {measure: title for measure, title in MEASURES.items() if measure in held}

    @property
    def rows(self) -> list[str]:
        """In their own order, or of many, those who lose most surely first."""
        sites = self.sites
        if len(sites) <= MAX_ROWS:
            return list(sites)
        return sorted(
            sites,
            key=lambda name: min(each.size / (each.error or 1) for each in sites[name].changes.values()),
        )

    def changes(self, measure: str) -> list[tuple[str, Change]]:
        """From the greatest loss to the greatest gain."""
        found = [
            (name, site.changes[measure]) for name, site in self.sites.items() if measure in site.changes
        ]
        return sorted(found, key=lambda each: each[1].size)

    @cached_property
    def reaches(self) -> dict[str, float]:
        """Half the width of each measure's scale."""
        reaches = dict.fromkeys(self.measures, 0.05)
        for site in self.places.values():
            for measure, change in site.changes.items():
                reaches[measure] = max(reaches[measure], *map(abs, change.interval()))
        return reaches

    def without_small(self, fewest: int) -> Self:
        """Even a site's accuracy can tell a small class's size, if the model never names that class."""
        places = {name: site for name, site in self.places.items() if site.smallest_group >= fewest}
        return replace(self, places=places, is_partial=places != self.places)

    def statements(self) -> list[Statement]:
        by_site, together = [*self._losers(), *self._winners()], [*self._together()]
        # Many sites are mostly small ones, of which little can be said one by one.
        return together + by_site if self.site_count > MAX_ROWS else by_site + together

    def _with_verdict(self, verdict: str, alpha: float = ALPHA) -> dict[str, str]:
        """Each such site, and in what respect. The largest changes come first."""
        found = {
            name: own
            for name, site in self.sites.items()
            if (own := {key: each for key, each in site.changes.items() if each.verdict(alpha) == verdict})
        }
        order = sorted(found, key=lambda name: -max(abs(each.size) for each in found[name].values()))
        return {name: f"{name} ({listed(_IN_A_SENTENCE[key] for key in found[name])})" for name in order}

    def _losers(self) -> Iterator[Statement]:
        looks = self.site_count * len(self.measures)
        losers, sure = self._with_verdict("worse"), self._with_verdict("worse", ALPHA / max(looks, 1))
        if sure:
            yield Statement(
                "finding",
                f"Worse off with {self.strategy} than alone: {listed(sure.values(), MAX_NAMED)}.",
                f"That holds even among {looks:,} comparisons. {self._losses(sure)}",
            )
        if unsure := {name: words for name, words in losers.items() if name not in sure}:
            yield Statement(
                "open",
                f"Possibly worse off with {self.strategy} than alone: {listed(unsure.values(), MAX_NAMED)}.",
                f"Among {looks:,} comparisons, that may be chance. {self._losses(unsure)}",
            )
        if losers:
            return
        lower = {
            name: f"{name} ({_in_words(own)})"
            for name in self.rows
            if (own := {key: each for key, each in self.sites[name].changes.items() if each.size < -5e-4})
        }
        detail = f"Lower, but within chance, in points: {listed(lower.values(), MAX_NAMED)}." if lower else ""
        if len(lower) > MAX_NAMED:
            detail = f"At {len(lower):,} sites some figure is lower, but within chance."
        if self.sites:
            which = "No site on this page" if self.is_partial else "No site"
            yield Statement(
                "fact", f"{which} is shown to be worse off with {self.strategy} than alone.", detail
            )

    def _losses(self, names: Iterable[str]) -> str:
        """With their gains too: a site may give up accuracy for its worst group."""
        sites = {name: self.sites[name] for name in names}
        figures = (f"{name} ({_in_words(site.changes)})" for name, site in sites.items())
        blind = [
            f"Alone, {name} gets no example of “{site.worst_groups[0]}” right."
            for name, site in sites.items()
            if site.changes["wtpr"].alone == 0 < site.changes["wtpr"].joined
        ]
        return " ".join([f"In points: {listed(figures, MAX_NAMED)}.", *blind[:MAX_NAMED]])

    def _winners(self) -> Iterator[Statement]:
        if winners := self._with_verdict("better"):
            yield Statement(
                "fact",
                f"Better off: {len(winners):,} of {counted(len(self.sites), 'site')}.",
                f"{listed(winners.values(), MAX_NAMED)}.",
            )
        elif self.sites:
            yield Statement("fact", "No single site is shown to be better off.", self._directions())

    def _directions(self) -> str:
        """Sites that are each too small for a verdict may still point one way."""
        sentences = []
        for measure, title in self.measures.items() if len(self.sites) > MAX_ROWS else ():
            sizes = [round(change.size, 9) for _, change in self.changes(measure)]
            rises, falls = sum(size > 0 for size in sizes), sum(size < 0 for size in sizes)
            sentences.append(f"{title} rises at {counted(rises, 'site')} and falls at {falls:,}.")
        return " ".join(sentences)

    def _together(self) -> Iterator[Statement]:
        if together := self.places.get(None):
            figures = [
                f"{MEASURES[measure]} goes from {in_units(each.alone, measure)} to "
                f"{in_units(each.joined, measure)} ({each.verdict()})."
                for measure, each in together.changes.items()
            ]
            yield Statement("fact", "All sites together:", " ".join(figures))
            if "auc" in together.changes and (within := together.auc_within_sites):
                yield Statement(
                    "fact",
                    f"Within a site, the AUC goes from {score(within[0])} to {score(within[1])} on average.",
                    "The AUC of all sites together also ranks one site's examples against another's, which "
                    "favours models that know how common each class is at their own site.",
                )


def in_units(value: float, measure: str) -> str:
    return f"{value:.3f}" if measure == "auc" else f"{100 * value:.1f}%"


def _in_words(changes: Mapping[str, Change]) -> str:
    return ", ".join(f"{signed(each.size)} {_IN_A_SENTENCE[measure]}" for measure, each in changes.items())
