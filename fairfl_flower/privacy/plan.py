"""Every release of a run and its noise, fixed before round 1."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from fairfl_flower.config import Experiment
from fairfl_flower.privacy.accounting import Charge, Split, noise_for_one, with_least_noise
from fairfl_flower.privacy.failures import Refusal

TRAINING = "training steps"
# Of a split's budget, the most that statistics may take, and of delta what names may.
MAX_STATISTICS_SHARE, NAMES_DELTA_SHARE = 0.6, 0.01


@dataclass(frozen=True)
class Planned:
    """A statistic that a site will release."""

    # The name under which it is released.
    what: str
    # Of its split's budget, for all its releases. They are shares of 1 / noise**2, not of epsilon.
    share: float = 0.02
    # Whether it is released in every round.
    each_round: bool = False
    # In each round, or else in the run.
    times: int = 1
    # The split whose budget pays for it.
    split: Split = "train"


def counts_of(split: Split) -> str:
    """The name under which a model's results on a split are released."""
    return f"{'training' if split == 'train' else split} counts"


TRAINING_COUNTS = Planned(counts_of("train"), 0.05, each_round=True)
GROUP_SIZES = Planned("group sizes", 0.01)
DECISION_SCORES = Planned("validation scores", 0.4, split="validation")
CHANGES = Planned("changes from the earlier model", 0.5, split="test")
CATEGORIES = Planned("category names", 0.025)


def plan_statistics(experiment: Experiment, planned: Sequence[Planned]) -> list[Charge]:
    """No record is in two splits, so each split has the whole budget."""
    if experiment.decision and experiment.decision.is_fitted:
        planned = [*planned, DECISION_SCORES]
    if experiment.model.continue_from and not experiment.only_evaluates:
        planned = [*planned, CHANGES]
    names = [TRAINING, counts_of("validation"), counts_of("test")]
    taken = {"train": 0.0, "validation": 0.0, "test": 0.0}
    for each in planned:
        taken[each.split] += each.share
        if each.what in names:
            raise Refusal(f"strategy.name: '{each.what}' is planned already. Remove it from `releases`.")
        if each.share <= 0 or each.times < 1 or taken[each.split] > MAX_STATISTICS_SHARE:
            raise Refusal(
                f"strategy.name: '{each.what}' needs a share and times above 0, and the shares of a split "
                f"may add up to {MAX_STATISTICS_SHARE}."
            )
        names.append(each.what)
    privacy, rounds = experiment.privacy, experiment.training.rounds
    names_delta = NAMES_DELTA_SHARE * privacy.delta * (CATEGORIES in planned)
    whole = noise_for_one(privacy.required_epsilon, privacy.delta - names_delta)

    def charge(what: str, split: Split, share: float, count: int) -> Charge:
        noise, delta = whole * math.sqrt(count / share), names_delta * (what == CATEGORIES.what)
        return Charge(what=what, split=split, noise_multiplier=noise, count=count, delta=delta)

    return [
        *(charge(p.what, p.split, p.share, p.times * (rounds if p.each_round else 1)) for p in planned),
        charge(counts_of("validation"), "validation", 1 - taken["validation"], rounds + 1),
        charge(counts_of("test"), "test", 1 - taken["test"], 1),
    ]


def steps_per_epoch(experiment: Experiment, examples: int) -> int:
    return math.ceil(examples / experiment.training.batch_size)


def plan_training(experiment: Experiment, statistics: list[Charge], examples: int) -> Charge:
    """Training gets all that the statistics leave. `examples` is the noised size, never the true one."""
    recipe, steps = experiment.training, steps_per_epoch(experiment, examples)
    count = recipe.rounds * recipe.local_epochs * steps
    training = Charge(what=TRAINING, split="train", noise_multiplier=1, sampling_rate=1 / steps, count=count)
    privacy = experiment.privacy
    return with_least_noise(training, tuple(statistics), privacy.required_epsilon, privacy.delta)
