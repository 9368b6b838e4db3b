"""A simulated device's availability and speed in a round: from the seed, never from the clock."""

from dataclasses import dataclass

from fairfl_flower.config import Experiment
from fairfl_flower.randomness import keyed_rng

EXAMPLES_PER_SECOND = 1000
COLD_START_SECONDS = 1.0


@dataclass(frozen=True)
class Conditions:
    available: bool
    # Free computing power, where an idle device of speed 1 has 1.
    cpu_share: float
    megabytes_per_second: float
    # What the device cannot know beforehand.
    jitter: float

    def seconds(self, examples: int, megabytes: float, cold: bool) -> float:
        """To train on so many examples and send the model; `cold` after sitting out the last round."""
        computing = examples / (EXAMPLES_PER_SECOND * self.cpu_share)
        return (computing + cold * COLD_START_SECONDS + megabytes / self.megabytes_per_second) * self.jitter


def conditions(experiment: Experiment, site: str, round: int) -> Conditions:
    device, rng = experiment.clients.device(site), keyed_rng(experiment.seed, site, round, "conditions")
    return Conditions(
        available=rng.random() < device.availability,
        cpu_share=device.speed * rng.uniform(0.5, 1),
        megabytes_per_second=device.megabytes_per_second * rng.uniform(0.5, 1),
        jitter=rng.uniform(0.9, 1.1),
    )
