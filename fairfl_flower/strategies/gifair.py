"""GIFAIR-FL, in its global form: penalises the differences between the losses of cohorts of sites.

Yue, Nouiehed and Al Kontar 2021, "GIFAIR-FL: A Framework for Group and Individual Fairness in Federated
Learning", in our reading. Its "groups" are sets of sites, which we call cohorts; by default each site is one.

1. After training, a site reports its model's training loss. A cohort's loss L is the mean of its sites'.
2. A site with a share p of all examples, in cohort i of s sites, has the rank r = sum_j sign(L_i - L_j).
3. In the next round it multiplies its loss by 1 + lambda * r / (p * s). The server averages as FedAvg does.

`strength` is lambda as a share of the largest value that keeps every multiplier positive. Until every site
has reported once, all multipliers are 1.
"""

from collections import Counter

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat

from fairfl_flower.errors import UserError
from fairfl_flower.federation import Batch, Local, Method, Round, Tree, Update
from fairfl_flower.federation.requirements import require_known, require_sgd
from fairfl_flower.privacy.plan import TRAINING_COUNTS
from fairfl_flower.protocol.payloads import Payload


class GIFAIRSite(Local):
    class Instruction(Payload):
        multiplier: PositiveFloat

    releases = (TRAINING_COUNTS,)

    def loss(self, batch: Batch) -> torch.Tensor:
        return self.instruction["multiplier"] * super().loss(batch)

    def weigh(self, batch: Batch) -> tuple[Batch, torch.Tensor]:
        return batch, torch.full((len(batch.labels),), self.largest_weight())

    def largest_weight(self) -> float:
        return self.instruction["multiplier"]

    def finish(self) -> Tree:
        return {"loss": self.measure(self.train).mean_loss}


class GIFAIR(Method):
    class Settings(Method.Settings):
        strength: float = Field(default=0.5, ge=0, lt=1)
        """The paper's lambda, as a share of its upper limit. 0 is FedAvg. Adam would cancel it, and is
        refused."""
        cohorts: list[list[str]] = Field(default_factory=list)
        """Lists of sites that are ranked together. Any other site is a cohort of its own."""

    class Extra(Payload):
        loss: NonNegativeFloat | None

    local = GIFAIRSite

    def setup(self) -> None:
        require_sgd(self.federation, "Adam cancels a factor on the loss")
        sites, listed = (
            self.federation.sites,
            Counter(site for each in self.settings.cohorts for site in each),
        )
        require_known("cohorts", listed, "site", sites)
        if repeated := [site for site, count in listed.items() if count > 1]:
            raise UserError(f"strategy.cohorts: '{repeated[0]}' is listed twice. Put it in one cohort.")
        self.cohorts = [
            *filter(None, self.settings.cohorts),
            *([site] for site in sites if site not in listed),
        ]
        self.losses: dict[str, float] = {}
        self.multipliers = dict.fromkeys(sites, 1.0)

    def instruct(self, round: Round, site: str) -> Tree:
        round.trace("loss multiplier", {site: self.multipliers[site]})
        return {"multiplier": self.multipliers[site]}

    def observe(self, round: Round, updates: list[Update]) -> None:
        self.losses |= {each.site: each.extra["loss"] for each in updates if each.extra["loss"] is not None}
        sizes, others = self.federation.sizes, len(self.cohorts) - 1
        if len(self.losses) < len(sizes) or not others:
            return
        losses = np.array([np.mean([self.losses[site] for site in cohort]) for cohort in self.cohorts])
        # p * s, but for the total size, which cancels.
        mass = {site: sizes[site] * len(cohort) for cohort in self.cohorts for site in cohort}
        penalty = self.settings.strength * min(mass.values()) / others
        for cohort, loss in zip(self.cohorts, losses, strict=True):
            rank = float(np.sign(loss - losses).sum())
            self.multipliers |= {site: 1 + penalty * rank / mass[site] for site in cohort}
