"""MWR, Multiplicative Weights with Regularisation.

Selialia et al. 2024, "Mitigating Group Bias in Federated Learning for Heterogeneous Devices", section 4.

1. Once, each site estimates how likely each group is, with Laplace noise if asked.
2. The server mixes these into p (equation 2).
3. A site weights group g's loss by lambda_g / p_g, and adds an L1 penalty.
4. After each batch, lambda_g *= exp(eta * loss_g), normalised (equation 3).
5. The server averages the models.
6. A site whose best group falls under its floor moves lambda back toward p.

docs/mwr.md says where this settles what the paper leaves open.
"""

import math
from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch.nn.functional import cross_entropy

from fairfl_flower.clients.likelihoods import TOLERANCE, group_likelihoods
from fairfl_flower.clients.local import Local
from fairfl_flower.config.section import Section, Share
from fairfl_flower.datasets.examples import Batch
from fairfl_flower.federation.method import Method
from fairfl_flower.federation.round import Round
from fairfl_flower.federation.updates import Update
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.privacy.plan import GROUP_SIZES, TRAINING_COUNTS, steps_per_epoch
from fairfl_flower.protocol.payloads import GroupWeights, Numbers, Payload
from fairfl_flower.strategies.floor import Breach, best_group_floor, breach_text, paper_threshold
from fairfl_flower.trees import Tree

SMALLEST_LIKELIHOOD = 0.001


class MWRSite(Local):
    class Instruction(Payload):
        p: Annotated[np.ndarray, Numbers("groups", least=SMALLEST_LIKELIHOOD)]

    queries = ("likelihoods",)
    releases = (GROUP_SIZES, TRAINING_COUNTS)

    def likelihoods(self) -> Tree:
        epsilon = self.experiment.privacy.likelihood_epsilon
        if self.release.private or (self.release.min_count and epsilon is None):
            # The regression's mean prediction is the groups' frequencies, so their counts can stand in.
            return {"likelihoods": _shares(self.release.group_sizes(self.train))}
        return {"likelihoods": group_likelihoods(self.train, epsilon)}

    def start(self, validation: GroupCounts) -> None:
        self.log_p = np.log(self.instruction["p"])
        measured = self.measure(self.train) if self.release.private else None
        self.shares = _shares(measured.n if measured else self.release.group_sizes(self.train))
        self.log_lambda = self.memory.get("log_lambda", self.log_p)
        self.latest_loss = self.memory.get("latest_loss", np.full(len(self.log_p), np.nan))
        self.breach = None
        # The received model has had one round fewer than this one.
        if self.round - 1 >= self.settings.warm_up * self.experiment.training.rounds:
            self.breach = best_group_floor(
                self.memory, validation, self.settings.eta, self.settings.max_best_drop
            )
        if self.breach:
            self.log_lambda = self.log_lambda + self.settings.pull_back * (self.log_p - self.log_lambda)
        self.normalise()
        if measured:
            # A batch's losses may not steer private training, so one noised measure serves all the steps.
            epochs = self.experiment.training.local_epochs
            self.update_lambda(measured, steps=epochs * steps_per_epoch(self.experiment, len(self.train)))

    @property
    def weights(self) -> np.ndarray:
        return np.exp(self.log_lambda - self.log_p)

    def loss(self, batch: Batch) -> torch.Tensor:
        logits = self.model(batch.inputs)
        losses = cross_entropy(logits, batch.labels, reduction="none")
        weights = torch.from_numpy(self.weights).to(losses)[batch.groups]
        seen = (
            each.cpu().numpy() for each in (batch.groups, logits.argmax(1) == batch.labels, losses.detach())
        )
        self.update_lambda(GroupCounts.tally(*seen, group_count=len(self.log_p)))
        return (weights * losses).mean()

    def weigh(self, batch: Batch) -> tuple[Batch, torch.Tensor]:
        return batch, torch.from_numpy(self.weights).to(batch.inputs)[batch.groups]

    def largest_weight(self) -> float:
        return self.weights.max()

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        # The gradient of l1 * |parameters|, added directly: through autograd it costs several times more.
        for parameter in self.model.parameters():
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach().sign(), alpha=self.settings.l1)
        optimizer.step()

    def update_lambda(self, seen: GroupCounts, steps: int = 1) -> None:
        if not (np.isfinite(seen.loss).all() and seen.held.any()):
            return  # Training has diverged, and the server will reject the model; or all is withheld.
        # A group must not lose weight for being rare: absent from the batch, its latest loss stands in.
        self.latest_loss = np.where(seen.held, seen.group_loss, self.latest_loss)
        group_loss = np.where(np.isnan(self.latest_loss), seen.loss.sum() / seen.n.sum(), self.latest_loss)
        self.log_lambda = self.log_lambda + steps * self.settings.eta * group_loss
        self.normalise()

    def normalise(self) -> None:
        """Makes the site's mean example weight 1, then caps each weight."""
        held = self.shares > 0
        log_weights = self.log_lambda - self.log_p
        if held.any():
            log_weights -= np.logaddexp.reduce(log_weights[held] + np.log(self.shares[held]))
        self.log_lambda = self.log_p + np.minimum(log_weights, math.log(self.settings.max_weight)) * held

    def finish(self) -> Tree:
        self.memory |= {"log_lambda": self.log_lambda, "latest_loss": self.latest_loss}
        # The weights average 1 over the true shares, so a few rounds' would undo the likelihoods' noise.
        noised = self.experiment.privacy.likelihood_epsilon is not None
        return {"weights": None if noised else self.weights * (self.shares > 0), "breach": self.breach}


def _shares(sizes: np.ndarray) -> np.ndarray:
    return sizes / max(sizes.sum(), 1)


class MWR(Method):
    class Settings(Section):
        eta: float = Field(default=0.003, ge=0, le=1)
        l1: float = Field(default=1e-5, ge=0)
        max_weight: float = Field(default=20, ge=1)
        warm_up: float = Field(default=1 / 3, ge=0, le=1)
        max_best_drop: float = Field(default=0.03, ge=0, le=1)
        pull_back: Share = 0.25

    class Likelihoods(Payload):
        likelihoods: Annotated[np.ndarray, Numbers("groups", least=0, most=1 + TOLERANCE)]

    class Extra(Payload):
        weights: GroupWeights | None
        breach: Breach | None

    local = MWRSite
    releases_likelihoods = True

    def prepare(self, round: Round) -> None:
        answers = round.ask("likelihoods", expect=self.Likelihoods)
        likelihoods = [answer["likelihoods"] for answer in answers.values()]
        self.p = np.maximum(np.mean(likelihoods, axis=0), SMALLEST_LIKELIHOOD)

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
