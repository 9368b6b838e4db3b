"""DRFA: AFL's worst mixture of the sites, with many local steps in a round.

Deng, Kamani and Mahdavi 2020, "Distributionally Robust Federated Averaging", in our reading.

1. The mixture lambda starts at the sites' sizes. The server draws m sites by lambda, with replacement, and
   one moment of the round.
2. Each drawn site trains, and sends its model and a snapshot from that moment. The server averages both,
   counting a site as often as it was drawn.
3. In a second exchange, the sites report F, the mean snapshot's loss on their training data.
4. lambda = the projection of lambda + gamma * F on the simplex.

`training.participation` sets m. At 1 nothing is drawn: every site trains, and counts by lambda. The paper
gives all sites K steps, and samples F from one batch at some sites. Our moment is a share of each site's own
steps, every site measures F in full, and `gamma` is the paper's K * gamma. An absent site keeps its weight.
"""

import math
from collections import ChainMap
from typing import cast

import numpy as np
from pydantic import Field, NonNegativeFloat

from fairfl_flower.federation import GroupCounts, Local, Method, Round, Tree, Update, Weights
from fairfl_flower.federation.averaging import weighted_mean
from fairfl_flower.models import get_weights, trainable_names
from fairfl_flower.privacy.plan import TRAINING_COUNTS, steps_per_epoch
from fairfl_flower.protocol.payloads import LARGEST, LikeParameters, Payload
from fairfl_flower.strategies.simplex import ascend


class DRFASite(Local):
    class Instruction(Payload):
        moment: float = Field(gt=0, le=1)

    queries = ("training_loss",)
    releases = (TRAINING_COUNTS,)

    def start(self, validation: GroupCounts) -> None:
        steps = self.experiment.training.local_epochs * steps_per_epoch(self.experiment, len(self.train))
        self.steps_to_go = math.ceil(self.instruction["moment"] * steps)
        self.snapshot: Weights | None = None

    def correct_gradients(self) -> None:
        if self.steps_to_go == 0:
            self.snapshot = get_weights(self.model)
        self.steps_to_go -= 1

    def finish(self) -> Tree:
        snapshot = self.snapshot or get_weights(self.model)
        personal = {name for each in self.together for name in each.personal_names(self.model, each.settings)}
        return {
            "snapshot": {name: snapshot[name] for name in trainable_names(self.model) if name not in personal}
        }

    def training_loss(self) -> Tree:
        return {"loss": self.measure(self.train).mean_loss}


class DRFA(Method):
    """Minimises the loss on the worst mixture of the sites, judged partway through local training.

    Each update is twice the size, and each round has a second exchange.
    """

    class Settings(Method.Settings):
        gamma: NonNegativeFloat = 0.01
        """How fast the mixture moves in a round. 0 is FedAvg, if every site takes part."""

    class Extra(Payload):
        snapshot: LikeParameters

    class Loss(Payload):
        loss: float | None = Field(ge=0, le=LARGEST)

    local = DRFASite

    def setup(self) -> None:
        total = sum(self.federation.sizes.values())
        self.mixture = {site: size / total for site, size in self.federation.sizes.items()}

    def select(self, round: Round) -> list[str]:
        sites, count = self.federation.sites, self.federation.sites_per_round
        if count == len(sites):
            self.weights = dict(self.mixture)
        else:
            times = round.rng("selection").multinomial(count, list(self.mixture.values()))
            self.weights = {site: float(each) for site, each in zip(sites, times, strict=True) if each}
        return list(self.weights)

    def instruct(self, round: Round, site: str) -> Tree:
        return {"moment": 1 - round.rng("moment").random()}

    def averaging_weight(self, round: Round, site: str) -> float:
        return self.weights[site]

    def observe(self, round: Round, updates: list[Update]) -> None:
        if updates:
            # Buffers are not in a snapshot, so those of the round's end stand in.
            snapshots = [ChainMap(update.extra["snapshot"], cast(Tree, update.model)) for update in updates]
            snapshot = weighted_mean(snapshots, [round.averaging_weights[each.site] for each in updates])
            answers = round.ask("training_loss", model=snapshot, expect=self.Loss)
            losses = {site: each["loss"] for site, each in answers.items() if each["loss"] is not None}
            gains = self.settings.gamma * np.array([losses.get(site, np.nan) for site in self.mixture])
            moved = ascend(np.array(list(self.mixture.values())), gains)
            self.mixture = dict(zip(self.mixture, moved.tolist(), strict=True))
            round.trace("training loss", losses)
        round.trace("mixture weight", self.mixture)

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        return {"mixture_weight": self.mixture}
