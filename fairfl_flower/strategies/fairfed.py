"""FairFed: sites whose own fairness gap is near the federation's count for more.

Ezzeldin et al. 2023, "FairFed: Enabling Group Fairness in Federated Learning", in our reading.

1. The metric M is the difference between two groups' TPRs, on training data and the received model.
2. A site's distance is |M - its own M|. If it lacks a group, it is the same difference in accuracy.
3. A site's weight starts at its share of the examples, and falls by beta * (distance - mean distance).
4. The server averages with those weights.

The paper has two classes and two strata, and compares the positive class's: set `positive_class` for that.
With more groups our M is the best TPR less the worst. We count a negative weight as 0, and leave out the
local debiasing that the paper pairs the method with.
"""

import numpy as np
from pydantic import NonNegativeFloat

from fairfl_flower.errors import UserError
from fairfl_flower.federation import GroupCounts, Local, Method, Round, Update
from fairfl_flower.federation.requirements import require_known
from fairfl_flower.strategies.group_weights import pooled_training


class FairFedSite(Local):
    measures_training = True
    releases = ()


class FairFed(Method):
    class Settings(Method.Settings):
        beta: NonNegativeFloat = 1
        """How fast the sites' weights move. 0 is FedAvg."""
        positive_class: str | None = None
        """Compares only this class's groups, which needs `dataset.groups`. With two strata that is the
        paper's equal opportunity."""

    local = FairFedSite

    def setup(self) -> None:
        task, sizes, positive = self.federation.task, self.federation.sizes, self.settings.positive_class
        self.compared = np.ones(task.group_count, bool)
        if positive is not None:
            require_known("positive_class", [positive], "class", task.outcomes)
            if len(task.strata) < 2:
                raise UserError(
                    "strategy.positive_class leaves one group to compare. Set dataset.groups too."
                )
            self.compared = task.outcome_of_group == task.outcomes.index(positive)
        total = sum(sizes.values())
        self.weights = {site: size / total for site, size in sizes.items()}

    def averaging_weights(self, round: Round, updates: list[Update]) -> np.ndarray:
        pooled = pooled_training(updates)
        seen = [update for update in updates if update.training_counts.held.any()]
        distances = np.array([self.distance(update.training_counts, pooled) for update in seen])
        for update, distance in zip(seen, distances, strict=True):
            self.weights[update.site] -= self.settings.beta * float(distance - distances.mean())
        weights = np.maximum([self.weights[update.site] for update in updates], 0)
        if not weights.any():
            weights = np.array([update.examples for update in updates])
        shares = weights / weights.sum()
        round.trace("averaging weight", {each.site: w for each, w in zip(updates, shares, strict=True)})
        return shares

    def distance(self, own: GroupCounts, pooled: GroupCounts) -> float:
        groups = self.compared & pooled.held
        if groups.sum() < 2 or not own.held[groups].all():
            return abs(own.correct.sum() / own.n.sum() - pooled.correct.sum() / pooled.n.sum())
        return abs(tpr_gap(own.tpr[groups]) - tpr_gap(pooled.tpr[groups]))


def tpr_gap(rates: np.ndarray) -> float:
    return float(rates[0] - rates[1] if len(rates) == 2 else np.ptp(rates))
