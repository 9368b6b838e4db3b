"""Bounded group loss (PFFL): minimises the mean loss while no group's loss exceeds zeta.

Hu, Wu and Smith 2022, "Fair Federated Learning via Bounded Group Loss", in our reading.

A bound covers a stratum of `dataset.groups`. With `conditional`, or without attributes, it covers one group.

1. Once, the sites' counts give the share rho of the examples that each bound covers. theta starts at 0.
2. The multipliers are lambda = b * exp(theta) / (1 + sum(exp(theta))).
3. A site weights an example by 1 + lambda / rho, and the server averages as FedAvg does.
4. With R the pooled training loss on the received model, theta += eta * (R - zeta).

The paper returns the mean of the rounds' models (`training.output: mean`), and refuses one that clearly
breaks a bound. We keep the model and report each violation.

A bound that is met in training need not hold on new data, so the report gives the test loss beside it.
"""

import numpy as np
from pydantic import Field, NonNegativeFloat

from fairfl_flower.errors import UserError
from fairfl_flower.federation import GroupCounts, Method, Round, Tree, Update
from fairfl_flower.federation.requirements import require_known
from fairfl_flower.strategies.group_weights import GroupWeightedSite, ask_group_shares, pooled_training
from fairfl_flower.strategies.simplex import softmax


class BoundedGroupLoss(Method):
    class Settings(Method.Settings):
        zeta: NonNegativeFloat | None = None
        """The bound on a group's mean cross-entropy, which you must set. A loss of 0.3 is a geometric mean
        probability of 74% on the right class."""
        class_zeta: dict[str, NonNegativeFloat] = Field(default_factory=dict)
        """Other bounds for some classes. With `dataset.groups` it needs `conditional`."""
        conditional: bool = False
        """With `dataset.groups`, bounds each class within a stratum (`pneumonia/F`) instead of each stratum
        (`F`)."""
        b: NonNegativeFloat = 1
        """The most that the bounds weigh together, where the mean loss weighs 1. 0 is FedAvg. Steps grow by
        up to 1 + `b` times, so lower `training.lr` if training is unstable, and tune FedAvg's before you
        compare."""
        eta: NonNegativeFloat = 0.5
        """How fast a broken bound gains weight."""

    local = GroupWeightedSite
    needs_only_sums = True

    def setup(self) -> None:
        settings, task = self.settings, self.federation.task
        if settings.zeta is None:
            raise UserError(
                "strategy.zeta is missing. Set it to the highest mean training loss (cross-entropy) that a "
                "group may have, such as 0.5."
            )
        require_known("class_zeta", settings.class_zeta, "class", task.outcomes)
        by_group = settings.conditional or len(task.strata) == 1
        if settings.class_zeta and not by_group:
            raise UserError("strategy.class_zeta needs conditional: true, as a stratum spans the classes.")
        self.names = list(task.groups if by_group else task.strata)
        self.bound_of_group = np.arange(task.group_count) if by_group else task.stratum_of_group
        by_class = np.array([settings.class_zeta.get(name, settings.zeta) for name in task.outcomes])
        self.zeta = by_class[task.outcome_of_group][: len(self.names)]
        self.theta = np.zeros(len(self.names))
        self.latest_loss = np.full(len(self.names), np.nan)

    def prepare(self, round: Round) -> None:
        self.rho = np.bincount(self.bound_of_group, ask_group_shares(round))

    @property
    def multipliers(self) -> np.ndarray:
        return self.settings.b * softmax(np.append(np.where(self.rho > 0, self.theta, -np.inf), 0))[:-1]

    def instruct(self, round: Round, site: str) -> Tree:
        return {"weights": (1 + self.multipliers / np.where(self.rho > 0, self.rho, 1))[self.bound_of_group]}

    def observe(self, round: Round, updates: list[Update]) -> None:
        if updates:
            losses = self.losses(pooled_training(updates))
            self.theta = self.theta + self.settings.eta * np.nan_to_num(losses - self.zeta)
            self.latest_loss = np.where(np.isnan(losses), self.latest_loss, losses)
            round.trace_groups("training loss less its bound", (losses - self.zeta)[self.bound_of_group])
        round.trace_groups(
            "multiplier", np.where(self.rho > 0, self.multipliers, np.nan)[self.bound_of_group]
        )
        if round.number == self.federation.experiment.training.rounds:
            for k in np.flatnonzero(self.latest_loss > self.zeta):
                text = f"the training loss of '{self.names[k]}' was last {self.latest_loss[k]:.3f}"
                round.event(None, "violation", f"{text}, over its bound of {self.zeta[k]:g}")

    def losses(self, counts: GroupCounts) -> np.ndarray:
        """The mean loss under each bound; NaN without examples."""
        n, loss = np.bincount(self.bound_of_group, counts.n), np.bincount(self.bound_of_group, counts.loss)
        return loss / np.where(n > 0, n, np.nan)

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        nothing = GroupCounts(*np.zeros((3, len(self.bound_of_group))))
        violations = np.maximum(self.latest_loss - self.zeta, 0)
        columns = {
            "loss_bound": self.zeta,
            "last_training_loss": self.latest_loss,
            "bound_violation": violations,
            "test_loss": self.losses(sum(test.values(), nothing)),
            "multiplier": self.multipliers,
        }
        return {"largest_bound_violation": float(np.fmax.reduce(violations))} | {
            title: {self.names[k]: float(values[k]) for k in np.flatnonzero(self.rho)}
            for title, values in columns.items()
        }
