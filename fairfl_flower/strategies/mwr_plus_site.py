"""MWR+ at a site. mwr_plus.py lists the steps."""

import math
from typing import ClassVar

import numpy as np
import torch

from fairfl_flower.config.clients import Sensor
from fairfl_flower.datasets.inputs import per_channel, scaled
from fairfl_flower.datasets.sensors import sense
from fairfl_flower.federation import Batch, GroupCounts, Local, Tree
from fairfl_flower.privacy.plan import GROUP_SIZES, Planned
from fairfl_flower.strategies import matching
from fairfl_flower.strategies.mwr_plus_messages import Targets, Views

SIGNATURE, LADDER = Planned("sensor signature", 0.005), Planned("signatures under added noise", 0.015)
# The search for an imitation tries each candidate on about this many pixels.
SAMPLED_VALUES, MIN_SAMPLED_IMAGES = 400_000, 32


class MWRPlusSite(Local):
    """A view is a sensor that the site trains through. View 0 is its own, and the others are imitations."""

    Instruction = Views
    queries = ("profile", "imitations")
    query_instructions: ClassVar = {"imitations": Targets}
    releases = (GROUP_SIZES, SIGNATURE, LADDER)

    def profile(self) -> Tree:
        signature = None
        if self.train.schema.kind == "image":
            signature = self.release.mean(SIGNATURE.what, self.train, matching.signatures)
        return {"sizes": self.release.group_sizes(self.train), "signature": signature}

    def imitations(self) -> Tree:
        """For each of the instruction's signatures, the faults that give it, or None."""
        if self.release.private:
            # Each trial on the images would be a release, so all are made at once, for noise alone.
            ladder = self.release.mean(LADDER.what, self.train, matching.signatures_on_ladder)
            through, faults = matching.interpolating(ladder), ["noise_std"]
        else:
            through, faults = matching.trying_on(self.sample()), list(matching.FAULTS)
        found = [matching.imitate(target, through, faults) for target in self.instruction["signatures"]]
        return {"sensors": [each and each.model_dump(exclude_defaults=True) for each in found]}

    def sample(self) -> torch.Tensor:
        count = max(SAMPLED_VALUES // math.prod(self.train.schema.shape), MIN_SAMPLED_IMAGES)
        chosen = np.random.default_rng(self.train.fixed_seed).permutation(len(self.train))[:count]
        return self.train.sensed(chosen, torch.Generator().manual_seed(self.train.fixed_seed))

    def start(self, validation: GroupCounts) -> None:
        self.sensors = [Sensor(**each) for each in self.instruction["sensors"]]
        if self.sensors and self.train.schema.kind != "image":
            raise ValueError("only images have sensors to imitate")
        self.shares = torch.tensor(self.instruction["shares"], device=self.device)
        # A row for each view.
        self.weights = torch.tensor(self.instruction["weights"], dtype=torch.float32, device=self.device)
        # The examples met in training, and the mistakes on them, by view and group.
        self.tally = torch.zeros((2, *self.weights.shape), dtype=torch.float64, device=self.device)

    def alter_batch(self, batch: Batch) -> Batch:
        inputs, self.views = self.view(batch.inputs)
        return batch._replace(inputs=inputs)

    def example_weights(self, batch: Batch) -> torch.Tensor:
        return self.task.example_weights(self.weights[self.views], batch.groups)

    def observe_batch(self, batch: Batch, outputs: torch.Tensor, losses: torch.Tensor) -> None:
        groups = batch.groups.view(len(losses), -1)
        cells, met = (self.views[:, None], groups.clamp(min=0)), (groups >= 0).double()
        missed = 1 - self.task.scores(outputs, batch.labels).double().view(groups.shape)
        self.tally[0].index_put_(cells, met, accumulate=True)
        self.tally[1].index_put_(cells, met * missed, accumulate=True)

    def largest_weight(self) -> float:
        return float(self.weights.max())

    def view(self, inputs: torch.Tensor) -> tuple[torch.Tensor, torch.Tensor]:
        """Draws a view for each example, and degrades it to suit."""
        if not self.sensors:
            return inputs, torch.zeros(len(inputs), dtype=torch.int64, device=self.device)
        schema, viewed = self.train.schema, inputs.clone()
        views = torch.multinomial(self.shares, len(inputs), replacement=True)
        pixels = inputs * per_channel(schema.std, inputs) + per_channel(schema.mean, inputs)
        with torch.autocast(self.device.type, enabled=False):
            for view, sensor in enumerate(self.sensors, start=1):
                if (chosen := views == view).any():
                    viewed[chosen] = scaled(schema, sense(pixels[chosen], sensor))
        return viewed, views

    def finish(self) -> Tree:
        if self.release.private:
            return {"tally": None}
        tally = self.tally.cpu().numpy()
        return {"tally": tally * (tally[0] >= self.release.min_count * self.experiment.training.local_epochs)}
