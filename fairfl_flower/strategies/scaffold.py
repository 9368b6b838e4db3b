"""SCAFFOLD, option II: control variates cancel each site's drift from the common direction.

Karimireddy et al. 2020, "SCAFFOLD: Stochastic Controlled Averaging for Federated Learning".

1. The server's variate c and each site's c_k start at 0. A site adds c - c_k to every gradient.
2. After K steps from w to w_k, it changes c_k by (w - w_k) / (K * lr) - c, and sends that change too.
3. The server steps toward the mean model by `server_lr`, and keeps c the mean of all the c_k.

The paper weights sites equally (`weighting: uniform`) and has no momentum. We weight by size, and K counts
each gradient as often as momentum applies it. Buffers have no variate and take the mean whole. Beside a
method that weights sites, c takes those weights: by size, it would cancel them.
Under secure aggregation the server holds no c_k to weight anew, so there each site sends c_k - c instead of
its change. That gives the same c while every site takes part.

Each message carries a second array as large as the model. Adam is refused. If a reply is lost, the site goes
back to the variate that the server last heard of.
"""

from typing import Literal

import numpy as np
import torch
from pydantic import PositiveFloat

from fairfl_flower.federation import (
    ALL_SITES,
    GroupCounts,
    Local,
    Method,
    Round,
    ServerHooks,
    Tree,
    Update,
    Weights,
)
from fairfl_flower.federation.averaging import weighted_sum
from fairfl_flower.federation.requirements import require_sgd
from fairfl_flower.models import get_weights
from fairfl_flower.protocol.payloads import LikeParameters, Payload


class ScaffoldSite(Local):
    class Instruction(Payload):
        c: LikeParameters
        heard: int

    releases = ()
    averaged = ("change",)

    def start(self, validation: GroupCounts) -> None:
        self.c, self.received = self.instruction["c"], get_weights(self.model)
        # By the last round that the server heard of: a change lost on the way must not count here either.
        self.heard = str(self.instruction["heard"])
        self.c_k = self.memory.get(self.heard) or {name: np.zeros_like(c) for name, c in self.c.items()}
        self.corrections = [
            (parameter, torch.as_tensor(self.c[name] - self.c_k[name]).to(parameter))
            for name, parameter in self.model.named_parameters()
            if name in self.c
        ]
        self.velocity = self.steps = 0.0

    def correct_gradients(self) -> None:
        for parameter, correction in self.corrections:
            if parameter.grad is not None:
                parameter.grad.add_(correction)
        self.velocity = self.experiment.training.momentum * self.velocity + 1
        self.steps += self.velocity

    def finish(self) -> Tree:
        trained, distance = get_weights(self.model), max(self.steps, 1) * self.lr
        change = {
            name: np.asarray((self.received[name] - trained[name]) / distance - c)
            for name, c in self.c.items()
        }
        changed = {name: np.asarray(self.c_k[name] + change[name]) for name in change}
        self.memory = {self.heard: self.c_k, str(self.round): changed}
        if self.instruction.get("weights_move"):
            return {"change": {name: np.asarray(changed[name] - c) for name, c in self.c.items()}}
        return {"change": change}


class Scaffold(Method):
    class Settings(Method.Settings):
        server_lr: PositiveFloat = 1
        """The server's step toward the mean model."""
        weighting: Literal["size", "uniform"] = "size"
        """Whether sites count by their size. `uniform` is the paper's."""

    class Extra(Payload):
        change: LikeParameters

    local = ScaffoldSite
    needs_only_sums = True

    def setup(self) -> None:
        require_sgd(self.federation, "it reads the mean gradient off how far a site has moved", "scaffold")
        sizes, by_size = self.federation.sizes, self.settings.weighting == "size"
        total = sum(sizes.values())
        self.shares = {site: size / total if by_size else 1 / len(sizes) for site, size in sizes.items()}
        self.heard = dict.fromkeys(sizes, 0)
        # Each site's c_k, which the server needs only while the shares move.
        self.variates: dict[str, Tree] = {}

    @property
    def weighs_sites(self) -> bool:
        return self.settings.weighting == "uniform"

    def why_not_with(self, other: ServerHooks) -> str | None:
        if other.overrides("aggregate", "combine_models", "model_for"):
            return "control variates steer every site toward the sites' weighted mean, which it does not take"
        return None

    def prepare(self, round: Round) -> None:
        self.c = {name: np.zeros(round.model[name].shape) for name in self.federation.parameters}

    def instruct(self, round: Round, site: str) -> Tree:
        c = {name: array.astype(round.model[name].dtype) for name, array in self.c.items()}
        weights_move = self.summed and self.weigher is not self
        return {"c": c, "heard": self.heard[site]} | ({"weights_move": True} if weights_move else {})

    def averaging_weight(self, round: Round, site: str) -> float:
        return self.shares[site]

    def step_server(self, round: Round, updates: list[Update], combined: Weights) -> Weights:
        received, target = self.federation.vector(round.model), self.federation.vector(combined)
        return self.federation.with_vector(combined, received + self.settings.server_lr * (target - received))

    def observe(self, round: Round, updates: list[Update]) -> None:
        heard = [site for update in updates for site in update.summed_over or [update.site]]
        self.heard |= dict.fromkeys(heard, round.number)
        changes = {update.site: update.extra["change"] for update in updates}
        if self.summed:
            self.c = weighted_sum(self.c, changes, {ALL_SITES: sum(self.shares[site] for site in heard)})
            return
        if self.weighs_sites or not (weights := round.averaging_weights):
            self.c = weighted_sum(self.c, changes, self.shares)
            return
        zero = {name: np.zeros_like(c) for name, c in self.c.items()}
        for site, change in changes.items():
            self.variates[site] = weighted_sum(self.variates.get(site, zero), {site: change}, {site: 1})
        scale = sum(self.shares[site] for site in weights) / sum(weights.values())
        self.shares |= {site: scale * weight for site, weight in weights.items()}
        self.c = weighted_sum(zero, self.variates, self.shares)
