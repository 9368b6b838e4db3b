"""Balanced: FedAvg with fixed example weights that give every group the same total.

Once, the sites' counts give each group's share rho of all training examples. With G groups that have any,
an example of group g counts 1 / (G * rho_g) times. Any other group's count once.

On classes alone that is scikit-learn's `class_weight="balanced"`.
"""

import numpy as np

from fairfl_flower.federation import GroupCounts, Method, Round, Tree
from fairfl_flower.privacy.plan import GROUP_SIZES
from fairfl_flower.strategies.group_weights import GroupWeightedSite, ask_group_shares


class BalancedSite(GroupWeightedSite):
    measures_training = False
    releases = (GROUP_SIZES,)


class Balanced(Method):
    local = BalancedSite
    needs_only_sums = True

    def prepare(self, round: Round) -> None:
        rho = ask_group_shares(round)
        self.weights = np.divide(1, np.count_nonzero(rho) * rho, out=np.ones_like(rho), where=rho > 0)

    def instruct(self, round: Round, site: str) -> Tree:
        return {"weights": self.weights}

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        return {"example_weight": dict(zip(self.federation.schema.groups, self.weights, strict=True))}
