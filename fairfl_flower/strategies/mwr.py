"""MWR, Multiplicative Weights with Regularisation.

Selialia et al. 2024, "Mitigating Group Bias in Federated Learning for Heterogeneous Devices", section 4.

1. Once, each site estimates how likely each group is, with Laplace noise if asked.
2. The server mixes these into p (equation 2).
3. A site weights group g's loss by lambda_g / p_g, and adds an L1 penalty. Lambda starts at the target.
4. After each batch, lambda_g *= exp(eta * loss_g), normalised (equation 3).
5. The server averages the models.
6. A site whose best group falls under its floor moves lambda back toward p.

docs/mwr.md says where this settles what the paper leaves open.
"""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field

from fairfl_flower.clients.likelihoods import TOLERANCE, group_likelihoods
from fairfl_flower.config.former import Formerly
from fairfl_flower.config.section import Section, Share
from fairfl_flower.federation import Batch, GroupCounts, Local, Method, Round, Tree, Update
from fairfl_flower.privacy.plan import GROUP_SIZES, TRAINING_COUNTS, steps_per_epoch
from fairfl_flower.protocol.payloads import GroupWeights, Numbers, Payload
from fairfl_flower.reweighting import (
    SMALLEST_LIKELIHOOD,
    MultiplicativeWeights,
    Target,
    add_l1_gradient,
    mixture,
    shares_of,
)
from fairfl_flower.strategies.floor import Breach, best_group_floor, breach_text, paper_threshold


class MWRSite(Local):
    class Instruction(Payload):
        p: Annotated[np.ndarray, Numbers("groups", least=SMALLEST_LIKELIHOOD)]

    queries = ("likelihoods",)
    releases = (GROUP_SIZES, TRAINING_COUNTS)

    def likelihoods(self) -> Tree:
        epsilon = self.experiment.privacy.likelihood_epsilon
        counted = epsilon is None and (self.release.min_count or self.task.most_groups > 1)
        if self.release.private or counted:
            # The regression's mean prediction is the groups' frequencies, so their counts can stand in.
            return {"likelihoods": shares_of(self.release.group_sizes(self.train))}
        return {"likelihoods": group_likelihoods(self.train, epsilon)}

    def start(self, validation: GroupCounts) -> None:
        settings, self.breach = self.settings, None
        measured = self.measure(self.train) if self.release.private else None
        # The received model has had one round fewer than this one.
        if self.round - 1 >= settings.warm_up * self.experiment.training.rounds:
            self.breach = best_group_floor(self.memory, validation, settings.eta, settings.max_best_drop)
        self.lambdas = MultiplicativeWeights(
            self.instruction["p"],
            measured.n if measured else self.release.group_sizes(self.train),
            self.memory,
            eta=settings.eta,
            max_weight=settings.max_weight,
            target=settings.target,
            pull_back=settings.pull_back if self.breach else 0,
        )
        if measured:
            # A batch's losses may not steer private training, so one noised measure serves all the steps.
            epochs = self.experiment.training.local_epochs
            self.update_lambda(measured, steps=epochs * steps_per_epoch(self.experiment, len(self.train)))

    @property
    def weights(self) -> np.ndarray:
        return self.lambdas.weights

    def update_lambda(self, seen: GroupCounts, steps: int = 1) -> None:
        self.lambdas.update(seen, steps)

    def example_weights(self, batch: Batch) -> torch.Tensor:
        return self.task.example_weights(self.weights, batch.groups)

    def largest_weight(self) -> float:
        return self.weights.max()

    def observe_batch(self, batch: Batch, outputs: torch.Tensor, losses: torch.Tensor) -> None:
        self.update_lambda(self.task.tally(outputs, batch.labels, batch.groups, losses))

    def correct_gradients(self) -> None:
        add_l1_gradient(self.model.parameters(), self.settings.l1)

    def finish(self) -> Tree:
        self.memory |= self.lambdas.state
        if self.summed:
            return {"weights": None, "breach": None}
        # The weights average 1 over the true shares, so a few rounds' would undo the likelihoods' noise.
        noised = self.experiment.privacy.likelihood_epsilon is not None
        return {"weights": None if noised else self.weights * self.lambdas.held, "breach": self.breach}


class MWR(Method):
    """Each site raises the weight of the groups that the model serves badly, batch by batch."""

    class Settings(Section):
        target: Annotated[Target, Formerly("observed")] = "uniform"
        """Where the weights start. `uniform` gives every group the same total, by the sites' likelihoods.
        `observed` starts every example at 1, as the paper's Algorithm 1 does, and the likelihoods cancel."""
        eta: float = Field(default=0.003, ge=0, le=1)
        """How fast the group weights move after each batch. With few batches a round, raise it."""
        l1: float = Field(default=1e-5, ge=0)
        """The L1 penalty on the parameters."""
        max_weight: float = Field(default=20, ge=1)
        """No example counts for more than this, where a site's mean example counts for 1."""
        warm_up: float = Field(default=1 / 3, ge=0, le=1)
        """The share of the rounds before the best-group floor applies."""
        max_best_drop: float = Field(default=0.03, ge=0, le=1)
        """How far a site's best group may fall under its record validation score."""
        pull_back: Share = 0.25
        """How far a site's weights return toward 1 in each round that it spends under the floor."""

    class Likelihoods(Payload):
        likelihoods: Annotated[np.ndarray, Numbers("groups", least=0, most=1 + TOLERANCE)]

    class Extra(Payload):
        weights: GroupWeights | None
        breach: Breach | None

    local = MWRSite
    needs_only_sums = True
    releases_likelihoods = True

    def prepare(self, round: Round) -> None:
        answers = round.ask("likelihoods", expect=self.Likelihoods)
        sites_each = len(round.summed_over) if self.summed else 1
        self.p = mixture([answer["likelihoods"] / sites_each for answer in answers.values()])

    def instruct(self, round: Round, site: str) -> Tree:
        return {"p": self.p}

    def observe(self, round: Round, updates: list[Update]) -> None:
        for update in updates:
            if (weights := update.extra["weights"]) is not None:
                round.trace_groups("group weight", np.where(weights > 0, weights, np.nan), update.site)
            if breach := update.extra["breach"]:
                round.event(update.site, "floor", breach_text(breach))

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        return {
            "group_likelihood": dict(zip(self.federation.schema.groups, self.p.tolist(), strict=True)),
            "btpr_threshold": {
                site: paper_threshold(counts, self.settings.eta) for site, counts in test.items()
            },
        }
