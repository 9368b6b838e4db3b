"""MWR+ at a site. server_half.py lists the steps."""

from typing import Annotated, Self

import numpy as np
import torch
from pydantic import Field, model_validator

from fairfl_flower.config.clients import Sensor
from fairfl_flower.federation import Batch, GroupCounts, Tree, Weights
from fairfl_flower.privacy.plan import TRAINING_COUNTS
from fairfl_flower.protocol.payloads import Numbers, Payload
from fairfl_flower.strategies import cells, matching
from fairfl_flower.strategies.floor import best_group_floor
from fairfl_flower.strategies.imitation import ImitatingSite
from fairfl_flower.strategies.mwr_plus import PULL_BACK, WARM_UP
from fairfl_flower.strategies.mwr_plus_v2 import steering
from fairfl_flower.strategies.mwr_plus_v2.adaptation import adapted, balanced_here
from fairfl_flower.strategies.mwr_plus_v2.small_sites import LARGEST_BOOST

SMALLEST_WEIGHT = 1e-12


class MWRPlusV2Site(ImitatingSite):
    class Instruction(Payload):
        # A row for the site's own kind of sensor, and one for each that it imitates.
        weights: Annotated[np.ndarray, Numbers("views", "groups", least=SMALLEST_WEIGHT)]
        sensors: list[Sensor] = Field(max_length=matching.MAX_KINDS)
        start: Annotated[np.ndarray, Numbers("groups", least=SMALLEST_WEIGHT)]
        # Last round's training errors at all sites of its kind.
        errors: Annotated[np.ndarray, Numbers("groups", least=0, most=1)]
        boost: float = Field(ge=1, le=LARGEST_BOOST)

        @model_validator(mode="after")
        def _a_row_for_each_view(self) -> Self:
            if len(self.weights) != 1 + len(self.sensors):
                raise ValueError("'weights' should have a row for its own sensor and each of the 'sensors'")
            return self

    releases = (*ImitatingSite.releases, TRAINING_COUNTS)

    def start(self, validation: GroupCounts) -> None:
        settings, weights = self.settings, self.instruction["weights"].astype(float)
        self.breach: Tree | None = None
        self.met = 0
        if self.release.private:
            # No batch may steer private training, so one noised measure takes the tally's place.
            self.measured = self.measure(self.train)
            sizes = self.measured.n
        else:
            sizes = self.release.group_sizes(self.train)
            least = steering.least_weights(self.instruction["start"], settings.min_weight)
            weights[0] = (weights[0] * self.own_factors(validation)).clip(least, settings.max_weight)
        self.own_weights, self.held = weights[0], sizes > 0
        # One more example, in case every group is withheld.
        views = cells.views(weights, sizes + 1 / len(sizes), settings.matched_share)
        weights, shares, self.mean_weight = views
        self.train_through(self.instruction["sensors"], shares, weights)

    def own_factors(self, validation: GroupCounts) -> np.ndarray:
        """How much more than at other sites of its kind each group counts here."""
        settings, told, memory = self.settings, self.instruction, self.memory
        factors, classes = memory.get("factors", np.ones(len(validation.n))), len(self.task.outcomes)
        if memory.get("round") == self.round - 1 and told["errors"].any():
            eta = steering.pace(settings.eta, classes)
            factors = steering.own_factors(factors, memory["counts"], told["errors"], eta)
        if classes > 2 and self.round - 1 >= WARM_UP * self.experiment.training.rounds:
            self.breach = best_group_floor(memory, validation, 0, settings.max_best_drop)
        if self.breach:
            growth = np.log(told["weights"][0] * factors / told["start"])
            factors = factors * np.exp(PULL_BACK * (growth.mean() - growth))
        memory["factors"] = factors
        return factors

    def observe_batch(self, batch: Batch, outputs: torch.Tensor, losses: torch.Tensor) -> None:
        # In later passes the model has just seen each example.
        if self.met < len(self.train):
            super().observe_batch(batch, outputs, losses)
        self.met += len(losses)

    def finish(self) -> Tree:
        tally = self.tally.cpu().numpy()
        if self.release.private:
            tally[:, 0] = self.measured.n, self.measured.n - self.measured.correct
        else:
            tally = tally * (tally[0] >= self.release.min_count) * self.held
            self.memory |= {"round": self.round, "counts": tally[:, 0]}
            self.memory |= {"weights": self.own_weights, "start": self.instruction["start"]}
        if self.summed:
            return {"tally": tally}
        weights = self.own_weights * self.held
        return {"tally": tally, "mean_weight": self.mean_weight, "weights": weights, "breach": self.breach}

    def averaging_factor(self) -> float:
        return self.mean_weight * self.instruction["boost"]

    def adapt(self) -> Weights | None:
        if not (self.settings.adapt and "weights" in self.memory):
            return None
        sizes = self.train.group_sizes
        weights = self.memory["weights"] * balanced_here(sizes, self.memory["start"], len(self.task.outcomes))
        return adapted(self, cells.normalised(weights, sizes + 1 / len(sizes), 0, self.settings.max_weight))
