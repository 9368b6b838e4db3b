"""TERM: minimises the tilted loss (1 / t) * log(mean(exp(t * loss))).

Li, Beirami, Sanjabi and Smith 2021, "Tilted Empirical Risk Minimization".

t > 0 favours what is served badly, t < 0 discounts outliers, and t = 0 is the plain mean.

- `over: sites`: the server averages with weights size * exp(t * F), where F is the received model's loss
  on a site's training data.
- `over: examples`: each site tilts the losses within a batch, and the server averages as FedAvg does.

The authors' code smooths the weights' sum across rounds. We normalise in each round, so t = 0 is FedAvg.
"""

import math
from collections.abc import Sequence
from typing import Any, Literal

import numpy as np
import torch

from fairfl_flower.federation import Batch, Local, Method, Round, Update
from fairfl_flower.federation.updates import losses_of
from fairfl_flower.strategies.simplex import softmax


class TERMSite(Local):
    @classmethod
    def why_not_private(cls, settings: Any) -> str | None:
        if settings.over == "examples":
            return "over: examples makes each example's weight depend on its batch. Use over: sites"
        return None

    @property
    def measures_training(self) -> bool:  # type: ignore[override]
        return self.settings.over == "sites"

    def loss(self, batch: Batch) -> torch.Tensor:
        if self.settings.over == "sites" or not (t := self.settings.t):
            return super().loss(batch)
        losses = self.task.losses(self.model(batch.inputs), batch.labels)
        return (torch.logsumexp(t * losses, dim=0) - math.log(len(losses))) / t


class TERM(Method):
    class Settings(Method.Settings):
        t: float = 0.1
        """The tilt. The MWR paper's code has -1, over examples."""
        over: Literal["sites", "examples"] = "sites"
        """Whether the server's average is tilted, or each batch's losses."""

    local = TERMSite

    @property
    def weighs_sites(self) -> bool:
        return self.settings.over == "sites"

    needs_training_counts = weighs_sites

    def averaging_weights(self, round: Round, updates: list[Update]) -> Sequence[float] | np.ndarray:
        if not self.weighs_sites:
            return super().averaging_weights(round, updates)
        sizes = np.array([math.log(each.examples) for each in updates])
        weights = softmax(sizes + self.settings.t * losses_of(updates))
        round.trace("averaging weight", {each.site: w for each, w in zip(updates, weights, strict=True)})
        return weights
