"""What has changed since an earlier run: the model, in a continued run; the data, in an evaluation."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

from pydantic import BaseModel

from fairfl_flower.report.formats import interval, listed, percent, score, signed

MAX_NAMED = 4
HEADLINES = {
    "replace": "Replace the earlier model.",
    "trade-off": "Replacing the earlier model is a trade-off: some gain, and some lose.",
    "keep": "Keep the earlier model.",
    "undecided": "These patients do not show which model is better.",
    "unknown": "The two models could not be compared fairly.",
}
SCORES = {
    "label": "Balanced accuracy",
    "findings": "Mean of sensitivity and specificity",
    "masks": "Mean Dice",
}


class Change(BaseModel):
    n: int
    old: float
    new: float
    change: float
    ci: tuple[float, float]
    # Only in the lists of those who gain and lose. None stands for all.
    site: str | None = None
    group: str | None = None

    @property
    def way(self) -> str:
        return "better" if self.ci[0] > 0 else "worse" if self.ci[1] < 0 else ""


class Pair(BaseModel):
    old: float
    new: float


class Changes(BaseModel):
    overall: Change | None = None
    auc: Pair | None = None
    groups: dict[str, Change] = {}
    withheld_groups: list[str] = []


class AgainstEarlier(Changes):
    verdict: Literal["replace", "trade-off", "keep", "undecided", "unknown"]
    sites: dict[str, Changes] = {}
    losers: list[Change] = []
    may_lose: list[Change] = []
    winners: list[Change] = []
    # Site -> why it is in none of these figures.
    left_out: dict[str, str] = {}

    @property
    def headline(self) -> str:
        return HEADLINES[self.verdict]

    def sentences(self, task: str, names: Mapping[str, str], fewest: int = 0) -> Iterator[str]:
        """With `fewest` they are for sharing: they count no group, and name none that is smaller."""
        smallest = min((each.n for each in self.groups.values()), default=0)
        if (overall := self.overall) and smallest >= fewest:
            yield (
                f"{SCORES[task]} goes from {percent(overall.old)}% to {percent(overall.new)}% on the same "
                f"test patients, whom neither model trained on: {signed(overall.change)} points, and likely "
                f"{signed(overall.ci[0])} to {signed(overall.ci[1])}."
            )
        if self.auc:
            yield f"AUC goes from {score(self.auc.old)} to {score(self.auc.new)}."
        for title, cells in (
            ("Would lose", self.losers),
            ("May lose", self.may_lose),
            ("Would gain", self.winners),
        ):
            shown = [_named(each, names, with_figures=not fewest) for each in cells if each.n >= fewest]
            shown += ["a group too small to name"] * (len(shown) < len(cells))
            if shown:
                more = f"; and {len(shown) - MAX_NAMED:,} more" * (len(shown) > MAX_NAMED)
                yield f"{title}: {'; '.join(shown[:MAX_NAMED])}{more}."
        if self.overall and not (self.losers or self.may_lose):
            yield "No site or group is shown to lose, though a loss in a small one could go unseen."
        if self.withheld_groups:
            yield "Groups that a site withheld are in no figure."
        for reason in dict.fromkeys(self.left_out.values()):
            sites = [site for site, why in self.left_out.items() if why == reason]
            yield f"Left out, as {reason}: {listed(sites)}."


class InputMove(BaseModel):
    input: str
    measure: Literal["mean", "missing", "share"]
    then: float
    now: float
    size: float
    clear: bool

    @property
    def title(self) -> str:
        return f"{self.input} missing" if self.measure == "missing" else self.input

    def shown(self, value: float) -> str:
        return f"{value:.4g}" if self.measure == "mean" else f"{percent(value, 0)}%"


class ResultMove(BaseModel):
    figure: str
    group: str | None
    then: float
    now: float
    change: float
    ci: tuple[float, float]

    @property
    def way(self) -> str:
        return "better" if self.ci[0] > 0 else "worse" if self.ci[1] < 0 else ""

    def title(self, names: Mapping[str, str]) -> str:
        return names.get(self.group, self.group) if self.group else {"auc": "AUC"}.get(self.figure, "Dice")


class Drift(BaseModel):
    against: str
    inputs: list[InputMove]
    results: list[ResultMove]

    @property
    def is_clear(self) -> bool:
        return any(each.clear for each in self.inputs) or any(each.way for each in self.results)

    def sentence(self, site: str, names: Mapping[str, str]) -> str:
        inputs = [f"{e.title} {e.shown(e.then)} to {e.shown(e.now)}" for e in self.inputs if e.clear]
        results = [f"{e.title(names)} {percent(e.then)} to {percent(e.now)}%" for e in self.results if e.way]
        moved = _first(inputs, self.inputs), _first(results, self.results)
        return f"Drift at {site}. Inputs: {moved[0]}. Results: {moved[1]}."


def drifted(drift: Mapping[str, Drift], names: Mapping[str, str]) -> list[str]:
    """A sentence on each of the first few sites at which something has clearly moved."""
    clear = [found.sentence(site, names) for site, found in drift.items() if found.is_clear]
    more = [f"{len(clear) - MAX_NAMED:,} more sites have drifted."] * (len(clear) > MAX_NAMED)
    return clear[:MAX_NAMED] + more


def _first(clear: Sequence[str], measured: Sequence[object]) -> str:
    more = f"; and {len(clear) - 3} more" * (len(clear) > 3)
    return "; ".join(clear[:3]) + more if clear else "no clear change" if measured else "not known"


def _named(cell: Change, names: Mapping[str, str], with_figures: bool) -> str:
    who = f"“{names.get(cell.group, cell.group)}”" if cell.group else "everyone"
    figures = f" (from {interval((cell.old, cell.new), 0)}% of {cell.n:,})" * with_figures
    return f"{who} {f'at {cell.site}' if cell.site else 'over all sites'}{figures}"
