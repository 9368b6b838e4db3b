"""DP-SGD (Abadi et al. 2016): the training loop under `privacy.epsilon`."""

import secrets
from typing import TYPE_CHECKING

import numpy as np
import torch

from fairfl_flower.clients.release import PrivateRelease
from fairfl_flower.clients.training import fresh_optimizer
from fairfl_flower.datasets.examples import Batch, Examples
from fairfl_flower.datasets.inputs import scaled
from fairfl_flower.privacy.gradients import examples_at_once, trainable
from fairfl_flower.privacy.noise import gaussian, poisson_sample
from fairfl_flower.privacy.plan import TRAINING, steps_per_epoch
from fairfl_flower.privacy.trial import trial_step

if TYPE_CHECKING:
    from fairfl_flower.clients.local import Local


def train_privately(local: "Local", release: PrivateRelease) -> None:
    """An example's gradient is clipped and then weighted, since clipping would undo a weight on its loss.

    The noise is set for the largest weight, so every record has the same guarantee or a better one.
    """
    experiment, model, examples = local.experiment, local.model, release.splits["train"]
    clipped_sum = trial_step(
        model, experiment.model.name, examples.schema.shape, len(examples.schema.classes)
    )
    steps = experiment.training.local_epochs * steps_per_epoch(experiment, len(local.train))
    terms, bound = release.curator.spend(TRAINING, steps), experiment.privacy.max_grad_norm
    expected_size, largest = terms.sampling_rate * len(local.train), float(local.largest_weight())
    parameters, optimizer, at_once = trainable(model), fresh_optimizer(local), examples_at_once(model)
    sensor = torch.Generator(local.device).manual_seed(secrets.randbits(63))
    model.train()
    for _ in range(steps):
        chosen = poisson_sample(len(examples), terms.sampling_rate)
        std = terms.noise_multiplier * bound * largest
        sums = [gaussian(std, *parameter.shape).to(local.device) for parameter in parameters]
        for first in range(0, len(chosen), at_once):
            batch, weights = local.weigh(_batch(examples, chosen[first : first + at_once], sensor))
            weights = weights.to(batch.inputs).nan_to_num(0).clamp(0, largest)
            for total, part in zip(sums, clipped_sum(model, *batch[:2], weights, bound), strict=True):
                total += part
        for parameter, total in zip(parameters, sums, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(total).div_(expected_size)
        local.step(optimizer)


def _batch(examples: Examples, chosen: np.ndarray, sensor: torch.Generator) -> Batch:
    labels, groups = (
        torch.from_numpy(each[chosen]).to(sensor.device) for each in (examples.labels, examples.groups)
    )
    return Batch(scaled(examples.schema, examples.sensed(chosen, sensor)), labels, groups)
