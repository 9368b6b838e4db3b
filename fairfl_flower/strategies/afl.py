"""AFL: minimises the loss on the worst mixture of the sites.

Mohri, Sivek and Suresh 2019, "Agnostic Federated Learning".

1. The mixture lambda starts equal. Each site reports F, the received model's loss on its training data.
2. The server averages the sites' models with the weights lambda.
3. lambda = the projection of lambda + gamma * F on the simplex.

The paper takes one gradient step a round, needs every site, and returns the mean of the rounds' models.
We allow local epochs, an absent site keeps its weight, and the mean is `training.output: mean`.
"""

import numpy as np
from pydantic import NonNegativeFloat

from fairfl_flower.federation import GroupCounts, Local, Method, Round, Tree, Update
from fairfl_flower.strategies.simplex import ascend


class AFLSite(Local):
    measures_training = True
    releases = ()


class AFL(Method):
    class Settings(Method.Settings):
        gamma: NonNegativeFloat = 0.01
        """How fast the mixture moves. 0 averages the sites equally."""

    local = AFLSite

    def setup(self) -> None:
        self.mixture = dict.fromkeys(self.federation.sites, 1 / len(self.federation.sites))
        self.latest_loss: dict[str, float] = {}

    def averaging_weight(self, round: Round, site: str) -> float:
        return self.mixture[site]

    def observe(self, round: Round, updates: list[Update]) -> None:
        losses = {update.site: update.loss for update in updates if not np.isnan(update.loss)}
        gains = self.settings.gamma * np.array([losses.get(site, np.nan) for site in self.mixture])
        moved = ascend(np.array(list(self.mixture.values())), gains)
        self.mixture = dict(zip(self.mixture, moved.tolist(), strict=True))
        self.latest_loss |= losses
        round.trace("training loss", losses)
        round.trace("mixture weight", self.mixture)

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        return {
            "worst_site_training_loss": max(self.latest_loss.values(), default=None),
            "mixture_weight": self.mixture,
            "last_training_loss": {site: self.latest_loss.get(site) for site in self.mixture},
            "test_loss": {site: counts.mean_loss for site, counts in test.items()},
        }
