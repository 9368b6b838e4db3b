"""Incentive sharing (FLI): a ledger beside FedAvg that pays sites for contribution, cost and waiting.

Yu et al. 2020, "A Fairness-aware Incentive Scheme for Federated Learning".

With q a site's contribution in a round, c its cost, Y its regret (what it is owed) and Q its waiting:

    l = its mean cost if Y > 0, else 0
    pay = the budget, shared in proportion to omega * q + c + Y + Q + l
    Y' = max(Y + c - pay, 0),  Q' = max(Q + l - pay, 0)

The paper leaves q open. Ours is the percentage points of validation accuracy that the mean model loses
without the site, or with `contribution: size` its share of the round's examples. Costs are settings,
not bids. An absent site has no q or c, but is still paid what it is owed.
"""

from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from fairfl_flower.clients.local import Local
from fairfl_flower.errors import UserError
from fairfl_flower.federation.averaging import weighted_mean
from fairfl_flower.federation.method import Method
from fairfl_flower.federation.requirements import require_known
from fairfl_flower.federation.round import Round
from fairfl_flower.federation.updates import Update
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.models import set_weights
from fairfl_flower.protocol.payloads import (
    LARGEST,
    Numbers,
    Payload,
)
from fairfl_flower.trees import Tree, Weights

# Models to be scored travel together up to this size, since every exchange has a fixed cost.
BYTES_AT_ONCE = 64_000_000


class Scores(Payload):
    correct: Annotated[np.ndarray, Numbers("models", least=0)]
    n: int = Field(ge=0, le=LARGEST)

    @model_validator(mode="after")
    def _possible(self) -> Self:
        if self.correct.max() > self.n:
            raise ValueError("'correct' is over 'n'")
        return self


class IncentiveSite(Local):
    queries = ("scores",)

    @classmethod
    def why_not_private(cls, settings: Any) -> str | None:
        if settings.contribution == "marginal":
            return (
                "contribution: marginal scores a model for each site in each round, and differences that "
                "small would be all noise. Use contribution: size"
            )
        return None

    def scores(self) -> Tree:
        results = []
        for model in self.instruction["models"]:
            set_weights(self.model, model)
            results.append(self.measure(self.validation))
        return {"correct": [each.correct.sum() for each in results], "n": results[0].n.sum()}


def mean_by_size(updates: list[Update]) -> Weights:
    return weighted_mean([update.model for update in updates], [update.examples for update in updates])


class Incentive(Method):
    class Settings(Method.Settings):
        # For each round. By default twice all sites' costs: one that only covers them rewards nothing.
        budget: PositiveFloat | None = None
        # Of training for one round. A site that is not listed has cost 1.
        costs: dict[str, NonNegativeFloat] = Field(default_factory=dict)
        omega: NonNegativeFloat = 1
        contribution: Literal["marginal", "size"] = "marginal"

    local = IncentiveSite

    def setup(self) -> None:
        require_known("costs", self.settings.costs, "site", sites := self.federation.sites)
        if self.federation.personal and self.settings.contribution == "marginal":
            raise UserError(
                "strategy.contribution: marginal scores whole models, and some layers are personal."
            )
        self.costs = np.array([self.settings.costs.get(site, 1.0) for site in sites])
        self.regret, self.waiting, self.paid, self.spent, self.contributed = np.zeros((5, len(sites)))

    def observe(self, round: Round, updates: list[Update]) -> None:
        contributions, sites = self.contributions(round, updates), self.federation.sites
        q = np.array([contributions.get(site, 0.0) for site in sites])
        cost = self.costs * [site in contributions for site in sites]
        delay = self.costs * (self.regret > 0)
        claims = self.settings.omega * q + cost + self.regret + self.waiting + delay
        pay = (self.settings.budget or 2 * self.costs.sum()) * claims / (claims.sum() or 1)
        self.regret = np.maximum(self.regret + cost - pay, 0)
        self.waiting = np.maximum(self.waiting + delay - pay, 0)
        self.paid, self.spent, self.contributed = self.paid + pay, self.spent + cost, self.contributed + q
        round.trace("contribution", contributions)
        round.trace("payment", self.by_site(pay))
        round.trace("regret", self.by_site(self.regret))

    def contributions(self, round: Round, updates: list[Update]) -> dict[str, float]:
        if self.settings.contribution == "size" or not updates:
            total = sum(update.examples for update in updates)
            return {update.site: update.examples / total for update in updates}
        coalitions = [updates, *([other for other in updates if other is not each] for each in updates)]
        at_once = max(BYTES_AT_ONCE // sum(array.nbytes for array in round.model.values()), 1)
        batches = []
        for first in range(0, len(coalitions), at_once):
            chosen = coalitions[first : first + at_once]
            models = [mean_by_size(each) if each else round.model for each in chosen]
            batches.append(
                round.ask("scores", {"models": models}, expect=Scores, lengths={"models": len(models)})
            )
        # Only the sites that scored every model, so that all are scored on the same examples.
        judges = [site for site in batches[0] if all(site in batch for batch in batches)]
        correct = np.zeros(len(coalitions))
        for site in judges:
            correct += np.concatenate([batch[site]["correct"] for batch in batches])
        points = (
            100 * np.maximum(correct[0] - correct[1:], 0) / (sum(batches[0][j]["n"] for j in judges) or 1)
        )
        return dict(zip([update.site for update in updates], points.tolist(), strict=True))

    def by_site(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.federation.sites, values.tolist(), strict=True))

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        return {
            "total_contribution": self.by_site(self.contributed),
            "total_cost": self.by_site(self.spent),
            "total_payment": self.by_site(self.paid),
            "regret": self.by_site(self.regret),
        }
