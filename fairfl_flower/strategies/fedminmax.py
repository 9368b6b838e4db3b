"""FedMinMax: minimises the worst group's loss, however the groups are spread over the sites.

Papadaki et al. 2022, "Minimax Demographic Group Fairness in Federated Learning", in our reading.

1. Once, the sites' counts give each group's share rho. The mixture mu starts at rho.
2. A site weights group g's examples by mu_g / rho_g, and the server averages as FedAvg does.
3. With R each group's pooled training loss on the received model, mu = the projection of mu + eta * R on
   the simplex, with no entry under `floor`.

The paper takes one full-batch step a round and returns the mean of the rounds' models. We allow local
epochs, a group unseen in a round keeps its weight, and the mean is `training.output: mean`.
"""

import numpy as np
from pydantic import NonNegativeFloat

from fairfl_flower.errors import UserError
from fairfl_flower.federation import GroupCounts, Method, Round, Tree, Update
from fairfl_flower.strategies.group_weights import GroupWeightedSite, ask_group_shares, pooled_training
from fairfl_flower.strategies.simplex import ascend


class FedMinMax(Method):
    class Settings(Method.Settings):
        eta: NonNegativeFloat = 0.05
        """How fast the mixture moves. 0 is FedAvg, unless a group's share is under `floor`. Much local work
        can make it overshoot and harm the worst group: lower it if the report's weights swing to the
        floor."""
        floor: NonNegativeFloat = 0.001
        """A group's least weight. It must be under one over the number of groups."""

    local = GroupWeightedSite
    needs_only_sums = True

    def setup(self) -> None:
        if self.settings.floor * (groups := len(self.federation.schema.groups)) >= 1:
            raise UserError(
                f"strategy.floor: {groups} groups share a weight of 1, so it must be under {1 / groups:.3g}."
            )

    def prepare(self, round: Round) -> None:
        self.rho = self.mu = ask_group_shares(round)

    def instruct(self, round: Round, site: str) -> Tree:
        return {"weights": np.divide(self.mu, self.rho, out=np.ones_like(self.mu), where=self.rho > 0)}

    def observe(self, round: Round, updates: list[Update]) -> None:
        if updates:
            losses = np.where(self.rho > 0, pooled_training(updates).group_loss, np.nan)
            self.mu = ascend(self.mu, self.settings.eta * losses, self.settings.floor)
            round.trace_groups("training loss", losses)
        round.trace_groups("mixture weight", np.where(self.rho > 0, self.mu, np.nan))

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        groups, held = self.federation.schema.groups, np.flatnonzero(self.rho)
        return {
            "share_of_examples": {groups[g]: float(self.rho[g]) for g in held},
            "mixture_weight": {groups[g]: float(self.mu[g]) for g in held},
        }
