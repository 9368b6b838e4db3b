"""A site's last step: it fine-tunes the shared model, and keeps the result if held-out examples bear it out.

A small site's validation split could show little. So a copy is tuned on each half of the training split and
tried on the other half, and the site's model is the mean of the two copies. That trial favours the shared
model, which has trained on both halves.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import torch

from fairfl_flower.clients.stand_ins import only
from fairfl_flower.clients.training import descend
from fairfl_flower.config.privacy import Unit
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.federation import Batch, Local, Weights
from fairfl_flower.federation.averaging import weighted_mean
from fairfl_flower.models import get_weights, set_weights
from fairfl_flower.privacy.units import Owners

# In a half, or in a validation split that is to decide by itself.
FEWEST_EXAMPLES, MOST_TRIED = 10, 1000
# A stage of fine-tuning is so many rounds, spread over the run's schedule of learning rates.
STAGE = 3
# The share by which the weighted loss must fall, beyond its standard error.
LEAST_GAIN = 0.02
# A small class's count, or a small group's error, is smoothed by so many examples.
PRIOR_EXAMPLES = 3


class Trial(NamedTuple):
    # Each example's weighted loss.
    losses: np.ndarray
    # By group, the examples and the mistakes.
    counts: np.ndarray

    @property
    def worst_error(self) -> float:
        n, wrong = self.counts
        return ((wrong + PRIOR_EXAMPLES * wrong.sum() / max(n.sum(), 1)) / (n + PRIOR_EXAMPLES)).max()

    def gain_over(self, shared: "Trial", standard_errors: float) -> float:
        """As a share of the shared model's loss."""
        if len(gains := shared.losses - self.losses) < FEWEST_EXAMPLES or not shared.losses.any():
            return 0
        doubt = standard_errors * gains.std(ddof=1) / np.sqrt(len(gains))
        return np.nan_to_num((gains.mean() - doubt) / shared.losses.mean())


def adapted(local: Local, weights: np.ndarray) -> Weights | None:
    """The site's own model, or None for the shared one. `weights` are its groups'."""
    halves = halved(local.train)
    if min(map(len, halves)) < FEWEST_EXAMPLES:
        return None
    shared = get_weights(local.model)
    copies, best, best_gain, reached = [shared, shared], None, LEAST_GAIN, 0.0
    before = trials(local, copies, halves, weights)
    for _ in range(max(local.experiment.training.rounds // STAGE, 1)):
        tuned = [fine_tuned(local, each, half, weights) for each, half in zip(copies, halves, strict=True)]
        gains = []
        for candidate in ([midway(*pair) for pair in zip(copies, tuned, strict=True)], tuned):
            # Validation alone needs stronger evidence, but is fair where the shared model has memorised.
            tests = list(zip(trials(local, candidate, halves, weights), before, (1, 2), strict=True))
            gain, own, old = max(((a.gain_over(b, z), a, b) for a, b, z in tests), key=lambda each: each[0])
            if gain > best_gain and own.worst_error <= old.worst_error:
                best, best_gain = midway(*candidate), gain
            gains.append(gain)
        if gains[1] <= max(gains[0], reached + LEAST_GAIN):
            break
        copies, reached = tuned, gains[1]
    set_weights(local.model, shared)
    return best


def balanced_here(sizes: np.ndarray, start: np.ndarray, classes: int) -> np.ndarray:
    """Factors that give the site the federation's mix of classes, which the weights at the `start` reflect.

    Without them it would learn which classes are common here, at the cost of those that are not.
    """
    table, mix = sizes.reshape(classes, -1), 1 / start.reshape(classes, -1)
    expected = (mix / mix.sum(axis=0)) @ table.sum(axis=0)
    return ((expected + PRIOR_EXAMPLES) / (table.sum(axis=1) + PRIOR_EXAMPLES)).repeat(table.shape[1])


def halved(examples: Examples) -> list[Examples]:
    """Each group is divided evenly, and a patient's records stay together."""
    unit: Unit = "patient" if examples.data.layout.patients else "record"
    owners = Owners.of(examples.data, examples.rows, unit).of_record
    groups = examples.groups if examples.groups.ndim == 1 else examples.groups.max(axis=1)
    order = groups[np.unique(owners, return_index=True)[1]].argsort(kind="stable")
    sides = order.argsort()[owners] % 2
    return [only(examples, np.flatnonzero(sides == side)) for side in (0, 1)]


def midway(one: Weights, other: Weights) -> Weights:
    return weighted_mean([one, other], [1, 1])


def fine_tuned(local: Local, model: Weights, examples: Examples, weights: np.ndarray) -> Weights:
    table = torch.tensor(weights, dtype=torch.float32, device=local.device)

    def loss(batch: Batch) -> torch.Tensor:
        losses = local.task.losses(local.model(batch.inputs), batch.labels)
        return (local.task.example_weights(table, batch.groups).to(losses) * losses).mean()

    set_weights(local.model, model)
    for round in sorted({1 + k * local.experiment.training.rounds // STAGE for k in range(STAGE)}):
        descend(replace(local, round=round, train=examples), local.model, loss, lambda each: each.step())
    return get_weights(local.model)


def trials(local: Local, copies: list[Weights], halves: list[Examples], weights: np.ndarray) -> list[Trial]:
    """On all that is held out, and on the validation split alone."""

    def tried(model: Weights, whole: Examples) -> Trial:
        examples, task = only(whole, np.arange(0, len(whole), len(whole) // MOST_TRIED + 1)), local.task
        set_weights(local.model, model)
        outputs, labels = local.logits(examples), torch.from_numpy(examples.labels)
        losses = task.losses(outputs, labels)
        counts = task.tally(outputs, labels, examples.groups, losses)
        weighted = task.example_weights(weights, torch.from_numpy(examples.groups)) * losses
        return Trial(weighted.numpy(), np.array([counts.n, counts.n - counts.correct]))

    parts = [*map(tried, copies, reversed(halves)), tried(midway(*copies), local.validation)]
    losses, counts = zip(*parts, strict=True)
    return [Trial(np.concatenate(losses), np.sum(counts, axis=0)), parts[-1]]
