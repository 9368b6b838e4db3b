"""MWR's arithmetic (Selialia et al. 2024, section 4). It knows nothing of experiments or messages."""

import math
from collections.abc import Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Literal

import numpy as np

from fairfl_flower.metrics.counts import GroupCounts

if TYPE_CHECKING:
    import torch

SMALLEST_LIKELIHOOD = 0.001
# Where lambda starts: with every group alike, or at p, as the paper's Algorithm 1 prints it.
Target = Literal["uniform", "observed"]


def mixture(likelihoods: Sequence[np.ndarray]) -> np.ndarray:
    """Equation 2: p, from each site's group likelihoods."""
    return np.maximum(np.mean(likelihoods, axis=0), SMALLEST_LIKELIHOOD)


def shares_of(sizes: np.ndarray) -> np.ndarray:
    return sizes / max(sizes.sum(), 1)


class MultiplicativeWeights:
    """One site's lambda during one round, in log space. An example of group g counts lambda_g / p_g times.

    `sizes` are the site's training examples in each group, and `state` is an earlier round's, or empty.
    `pull_back` first moves lambda so far toward p.
    """

    def __init__(
        self,
        p: np.ndarray,
        sizes: np.ndarray,
        state: Mapping[str, np.ndarray],
        *,
        eta: float,
        max_weight: float,
        target: Target,
        pull_back: float = 0,
    ) -> None:
        self.log_p, self.shares, self.eta, self.max_weight = np.log(p), shares_of(sizes), eta, max_weight
        first = self.log_p if target == "observed" else np.full(len(p), -math.log(len(p)))
        self.log_lambda = state.get("log_lambda", first)
        self.latest_loss = state.get("latest_loss", np.full(len(p), np.nan))
        self.log_lambda = self.log_lambda + pull_back * (self.log_p - self.log_lambda)
        self._normalise()

    @property
    def weights(self) -> np.ndarray:
        return np.exp(self.log_lambda - self.log_p)

    @property
    def held(self) -> np.ndarray:
        return self.shares > 0

    @property
    def state(self) -> dict[str, np.ndarray]:
        return {"log_lambda": self.log_lambda, "latest_loss": self.latest_loss}

    def update(self, seen: GroupCounts, steps: int = 1) -> None:
        """Equation 3: lambda_g *= exp(eta * loss_g), so many times."""
        if not (np.isfinite(seen.loss).all() and seen.held.any()):
            return  # Training has diverged, and the server will reject the model; or all is withheld.
        # A group must not lose weight for being rare: absent from the batch, its latest loss stands in.
        self.latest_loss = np.where(seen.held, seen.group_loss, self.latest_loss)
        group_loss = np.where(np.isnan(self.latest_loss), seen.loss.sum() / seen.n.sum(), self.latest_loss)
        self.log_lambda = self.log_lambda + steps * self.eta * group_loss
        self._normalise()

    def _normalise(self) -> None:
        """Makes the site's mean example weight 1, then caps each weight."""
        held, log_weights = self.held, self.log_lambda - self.log_p
        if held.any():
            log_weights -= np.logaddexp.reduce(log_weights[held] + np.log(self.shares[held]))
        self.log_lambda = self.log_p + np.minimum(log_weights, math.log(self.max_weight)) * held


def add_l1_gradient(parameters: Iterable["torch.Tensor"], l1: float) -> None:
    """Of l1 * |parameters|. Through autograd it costs several times more."""
    for parameter in parameters:
        if parameter.grad is not None:
            parameter.grad.add_(parameter.detach().sign(), alpha=l1)
