"""The round in progress, as a method's hooks see it."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from flwr.app import Message, MessageType

from fairfl_flower.datasets.names import some
from fairfl_flower.errors import RunFailed
from fairfl_flower.federation.exchange import Exchange
from fairfl_flower.federation.members import Federation
from fairfl_flower.federation.secure_sums import Question, SecureSums, Total
from fairfl_flower.federation.updates import Update
from fairfl_flower.metrics.changes import Comparison
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.protocol.payloads import Payload
from fairfl_flower.protocol.receipt import Receipt
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.protocol.sums import ALL_SITES
from fairfl_flower.randomness import keyed_rng
from fairfl_flower.trees import Tree, Weights

Parsed = TypeVar("Parsed")


class BudgetSpent(RunFailed):
    """A site declined to release more. The run closes with the model so far."""


@dataclass
class Round:
    """Rounds count from 1. Round 0 opens the run, and the one after the last closes it."""

    federation: Federation
    exchange: Exchange
    # The global model as the round began.
    model: Weights
    # Filled in as the round goes. `validation` covers every site that replied, selected or not.
    selected: list[str] = field(default_factory=list)
    # The received model's validation results, by site.
    validation: dict[str, GroupCounts] = field(default_factory=dict)
    updates: list[Update] = field(default_factory=list)
    # How long the simulated device of each site with an update took.
    seconds: dict[str, float] = field(default_factory=dict)
    # By site, unless the updates were averaged by size.
    averaging_weights: dict[str, float] = field(default_factory=dict)
    # Of the closing round.
    results: dict[str, SiteResults] = field(default_factory=dict)
    offsets: dict[str, list[float]] = field(default_factory=dict)
    comparisons: dict[str, Comparison] = field(default_factory=dict)
    unknown_categories: dict[str, dict[str, int]] = field(default_factory=dict)
    # The sites that keep their test results to themselves.
    withheld: list[str] = field(default_factory=list)
    adapted: list[str] = field(default_factory=list)
    # How many of those that withhold their results adapted the model. Nobody is told which.
    adapted_in_sum: int = 0
    # The fitted `decision`: the shared rule, those of the sites, and what went amiss in fitting them.
    rule: Rule | None = None
    rules: dict[str, Rule] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # What each private site last said that it has spent.
    receipts: dict[str, Tree] = field(default_factory=dict)
    # Under secure aggregation: the way to a sum, and the sites in the latest.
    sums: SecureSums | None = None
    summed_over: list[str] = field(default_factory=list)
    _traces: list[list[Any]] = field(default_factory=list)

    @property
    def number(self) -> int:
        """The round's number."""
        return self.exchange.round

    @property
    def test(self) -> dict[str, GroupCounts]:
        return {site: each.counts for site, each in self.results.items()}

    @property
    def asked(self) -> list[str]:
        """The sites that get the round's model, in order."""
        if self.federation.experiment.training.all_validate_in(self.number):
            return self.federation.sites
        selected = set(self.selected)
        return [site for site in self.federation.sites if site in selected]

    @property
    def lr(self) -> float:
        return self.federation.experiment.training.lr_in(self.number)

    def rng(self, purpose: str) -> np.random.Generator:
        """A random generator that follows the seed, the round and the purpose."""
        return keyed_rng(self.federation.experiment.seed, "server", self.number, purpose)

    def ask(
        self,
        topic: str,
        instruction: Tree | Callable[[str], Tree] | None = None,
        *,
        model: Weights | None = None,
        sites: Sequence[str] | None = None,
        expect: type[Payload] = Payload,
        lengths: Mapping[str, int] | None = None,
    ) -> dict[str, Tree]:
        """A further exchange: the answer of `Local.<topic>` at each site that replies, in order.

        An answer that does not fit `expect`, whose named axes have these `lengths`, is rejected. Under
        secure aggregation there is one answer, from ALL_SITES: the sum, which `expect` does not check.
        """

        def request(site: str) -> Tree:
            given = instruction(site) if callable(instruction) else instruction
            return {"model": model, "topic": topic, "instruction": given or {}}

        sites = self.federation.sites if sites is None else sites
        if self.sums:
            question = Question(f"query {topic}", MessageType.QUERY, request, model)
            return {ALL_SITES: self.add_up(question, sites).wide}
        requests = (self.exchange.request(site, MessageType.QUERY, request(site)) for site in sites)
        known = {"groups": len(self.federation.schema.groups), **(lengths or {})}
        parameters = self.federation.parameters_of(self.model)
        return self.collect(
            self.exchange.send(requests), lambda _, answer: expect.checked(answer, known, parameters), sites
        )

    def add_up(self, question: Question, sites: Sequence[str]) -> Total:
        def collect(exchange: Exchange, *arguments: Any) -> dict[str, Any]:
            return replace(self, exchange=exchange).collect(*arguments)

        if self.sums is None:
            raise ValueError("the run has no secure aggregation")
        total = self.sums.add_up(self.exchange, collect, sites, question)
        self.summed_over = total.sites
        return total

    def try_adding_up(self, what: str, question: Question, sites: Sequence[str]) -> Total | None:
        """For a sum that the run can do without."""
        try:
            return self.add_up(question, sites)
        except RunFailed as reason:
            self.event(None, "lost", f"{what} of {some(sites)} were not added up: {without_round(reason)}")
            return None

    def collect(
        self,
        replies: Iterable[Message],
        parse: Callable[[str, Tree], Parsed],
        asked: Sequence[str] | None = None,
    ) -> dict[str, Parsed]:
        """The exchange's sound replies. Raises BudgetSpent if a private site declines."""
        declined: dict[str, str] = {}

        def unwrap(site: str, reply: Tree) -> Any:
            if self.federation.experiment.privacy.epsilon is not None:
                self.receipts[site] = Receipt.model_validate(reply.pop("privacy")).model_dump()
                if "declined" in reply:
                    return declined.setdefault(site, str(reply["declined"]))
            return parse(site, reply)

        sound = self.exchange.collect(replies, unwrap, asked)
        if reasons := {site: declined[site] for site in sound if site in declined}:
            for site, reason in reasons.items():
                self.event(site, "budget", f"{reason}, so the run ends here")
            raise BudgetSpent("\n".join(f"{site} declined: {reason}." for site, reason in reasons.items()))
        return sound

    def trace(self, quantity: str, values: float | Mapping[str, float]) -> None:
        """Records one value, or one for each site, for the report's curves."""
        for site, value in values.items() if isinstance(values, Mapping) else [(None, values)]:
            self._traces.append([quantity, site, None, float(value)])

    def trace_groups(
        self, quantity: str, values: Sequence[float] | np.ndarray, site: str | None = None
    ) -> None:
        """Records a value for each group, at one site or overall. NaN is left out."""
        for group, value in zip(self.federation.schema.groups, values, strict=True):
            self._traces.append([quantity, site, group, float(value)])

    def event(self, site: str | None, kind: str, text: str) -> None:
        """Records something that the report should tell."""
        self.exchange.event(site, kind, text)

    def journal(self) -> Tree:
        """What the run folder keeps of this round."""
        return {
            "round": self.number,
            "validation": {site: counts.to_tree() for site, counts in self.validation.items()},
            "seconds": self.seconds,
            "traces": [trace for trace in self._traces if math.isfinite(trace[-1])],
            "events": self.exchange.events,
            "privacy": self.receipts,
        }


def without_round(reason: RunFailed) -> str:
    """Its first line, for an event, which names its round itself."""
    return str(reason).partition(": ")[2].partition("\n")[0]
