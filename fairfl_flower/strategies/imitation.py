"""Sites that train through other sites' sensors as well as their own. matching.py has the search."""

import math
from collections.abc import Mapping
from typing import ClassVar

import numpy as np
import torch

from fairfl_flower.config.clients import Sensor
from fairfl_flower.datasets.inputs import per_channel, scaled
from fairfl_flower.datasets.sensors import describe, sense
from fairfl_flower.federation import Batch, Local, Round, Tree
from fairfl_flower.privacy.plan import GROUP_SIZES, Planned
from fairfl_flower.strategies import matching
from fairfl_flower.strategies.mwr_plus_messages import Imitations, Targets

SIGNATURE, LADDER = Planned("sensor signature", 0.005), Planned("signatures under added noise", 0.015)
# The search for an imitation tries each candidate on about this many pixels.
SAMPLED_VALUES, MIN_SAMPLED_IMAGES = 400_000, 32


def match(
    round: Round, profiles: Mapping[str, Tree], sites: list[str], *, imitating: bool
) -> tuple[dict[str, int], dict[str, list]]:
    """Each site's kind of sensor, and a [kind, faults] pair for each other kind that it can imitate."""
    kinds, signatures = matching.sort_into_kinds({site: each["signature"] for site, each in profiles.items()})
    imitations: dict[str, list] = {site: [] for site in sites}
    if imitating and len(signatures) > 1:
        others = {site: [kind for kind in range(len(signatures)) if kind != kinds[site]] for site in kinds}
        answers = round.ask(
            "imitations",
            lambda site: {"signatures": [signatures[k] for k in others[site]]},
            sites=list(kinds),
            expect=Imitations,
            lengths={"targets": len(signatures) - 1},
        )
        for site, answer in answers.items():
            pairs = zip(others[site], answer["sensors"], strict=True)
            imitations[site] = [[kind, faults] for kind, faults in pairs if faults]
    # Sites without a signature make one more kind.
    return {site: kinds.get(site, len(signatures)) for site in sites}, imitations


def described(kinds: Mapping[str, int], imitations: Mapping[str, list]) -> dict[str, list[str]]:
    """For the report. A kind goes by the name of its first site."""
    names = {kind: site for site, kind in reversed(list(kinds.items()))}
    return {
        site: [f"{names[kind]}, by {describe(Sensor(**faults))}" for kind, faults in pairs]
        for site, pairs in imitations.items()
    }


def require_possible(tally: np.ndarray, views: int) -> None:
    if tally.shape[1] != views or (tally[1] > tally[0]).any():
        raise ValueError("its tally of training mistakes is impossible")


class ImitatingSite(Local):
    """A view is a sensor that the site trains through. View 0 is its own, and the others are imitations."""

    queries = ("profile", "imitations")
    query_instructions: ClassVar = {"imitations": Targets}
    releases: ClassVar[tuple[Planned, ...]] = (GROUP_SIZES, SIGNATURE, LADDER)

    def profile(self) -> Tree:
        signature = None
        if self.train.schema.kind == "image" and not self.summed:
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

    def train_through(self, sensors: list[Tree], shares: np.ndarray, weights: np.ndarray) -> None:
        """The imitations' faults, each view's share of the examples, and its weight for each group."""
        self.sensors = [Sensor(**each) for each in sensors]
        if self.sensors and self.train.schema.kind != "image":
            raise ValueError("only images have sensors to imitate")
        self.shares = torch.tensor(shares, device=self.device)
        self.weights = torch.tensor(weights, dtype=torch.float32, device=self.device)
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
