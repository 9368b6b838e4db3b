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

from typing import Literal

import numpy as np
from pydantic import Field, NonNegativeFloat, PositiveFloat

from fairfl_flower.errors import UserError
from fairfl_flower.federation import GroupCounts, Method, Round, Tree, Update
from fairfl_flower.federation.requirements import require_known
from fairfl_flower.strategies.contributions import IncentiveSite, marginal_contributions


class Incentive(Method):
    class Settings(Method.Settings):
        budget: PositiveFloat | None = None
        """Paid out in full in each round. By default twice all sites' costs, since only what exceeds the
        costs rewards contribution."""
        costs: dict[str, NonNegativeFloat] = Field(default_factory=dict)
        """By site, the cost of training for a round. A site that is not listed has cost 1."""
        omega: NonNegativeFloat = 1
        """What a unit of contribution is worth, in the costs' unit."""
        contribution: Literal["marginal", "size"] = "marginal"
        """With `marginal`, every site scores every leave-one-out model: traffic grows with the square of the
        number of sites, and **a site can work out each other site's model**. Use `size` where either
        matters."""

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
        return marginal_contributions(round, updates)

    def by_site(self, values: np.ndarray) -> dict[str, float]:
        return dict(zip(self.federation.sites, values.tolist(), strict=True))

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        return {
            "total_contribution": self.by_site(self.contributed),
            "total_cost": self.by_site(self.spent),
            "total_payment": self.by_site(self.paid),
            "regret": self.by_site(self.regret),
        }
