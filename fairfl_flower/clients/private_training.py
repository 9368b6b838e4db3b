"""DP-SGD (Abadi et al. 2016): the training loop under `privacy.epsilon`."""

import copy
import secrets
from typing import TYPE_CHECKING

import numpy as np
import torch

from fairfl_flower.clients.private_release import PrivateRelease
from fairfl_flower.clients.training import fresh_optimizer, take_step
from fairfl_flower.datasets.augmentation import augmented
from fairfl_flower.datasets.examples import Batch, Examples
from fairfl_flower.datasets.inputs import scaled
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.models import build_model
from fairfl_flower.privacy.apart import shuffled, without_failures
from fairfl_flower.privacy.gradients import trainable
from fairfl_flower.privacy.noise import gaussian, poisson_sample
from fairfl_flower.privacy.plan import TRAINING, steps_per_epoch
from fairfl_flower.privacy.trial import trial_step
from fairfl_flower.tasks import task_of

if TYPE_CHECKING:
    from fairfl_flower.clients.local import Local


def train_privately(local: "Local", release: PrivateRelease) -> None:
    """An example's gradient is clipped and then weighted, since clipping would undo a weight on its loss.

    The noise is set for the largest weight, so every record has the same guarantee or a better one. Where
    the unit is a patient, patients are sampled, and each adds the mean of their records' clipped gradients.
    """
    experiment, model, examples = local.experiment, local.model, release.splits["train"]
    schema, bound = examples.schema, experiment.privacy.max_grad_norm
    task, owners = task_of(schema), release.owners(examples)
    expected_size = release.curator.planned(TRAINING).sampling_rate * len(local.train)
    clipped_sum = trial_step(
        with_own_weights(local, schema),
        experiment.model.name,
        schema.shape,
        task,
        expected_size,
    )
    # A fault of the method's shows here, where it depends on no record.
    changes, draws = experiment.training.augment, np.random.default_rng(secrets.randbits(128))
    local.weigh(augmented(_blank_batch(schema, local.device), schema, changes, draws))
    steps = experiment.training.local_epochs * steps_per_epoch(experiment, len(local.train))
    terms = release.curator.spend(TRAINING, steps)
    # Rounded as the weights are, so that none is rounded past it.
    largest = float(
        torch.tensor(local.weigher.largest_weight(), dtype=torch.float32).nan_to_num(0).clamp(min=0)
    )
    parameters, optimizer = trainable(model), fresh_optimizer(local, model)
    sensor = torch.Generator(local.device).manual_seed(secrets.randbits(63))

    def weighted_sum(chosen: np.ndarray) -> list[torch.Tensor]:
        batch, weights = local.weigh(augmented(batch_of(examples, chosen, sensor), schema, changes, draws))
        weights = weights.to(local.device, torch.float32).nan_to_num(0).clamp(0, largest)
        if release.curator.unit == "patient":
            weights = weights * torch.from_numpy(owners.shares[chosen]).to(local.device)
        return clipped_sum(model, batch.inputs, batch.labels, weights, bound, task.losses)

    model.train()
    for _ in range(steps):
        chosen = shuffled(owners.records_of(poisson_sample(len(owners), terms.sampling_rate)))
        std = terms.noise_multiplier * bound * largest
        sums = [gaussian(std, *parameter.shape).to(local.device) for parameter in parameters]
        for parts in without_failures(weighted_sum, chosen):
            for total, part in zip(sums, parts, strict=True):
                total += part
        for parameter, total in zip(parameters, sums, strict=True):
            parameter.grad = torch.empty_like(parameter).copy_(total.div_(expected_size))
        take_step(local, optimizer)


def with_own_weights(local: "Local", schema: Schema) -> torch.nn.Module:
    """A copy of the model for trials, without the weights that the server sent."""
    model = copy.deepcopy(local.model)
    fresh = build_model(local.experiment.model, schema.shape, len(schema.classes), seed=0, task=schema.task)
    model.load_state_dict(fresh.state_dict(), strict=False)
    return model


def batch_of(examples: Examples, chosen: np.ndarray, sensor: torch.Generator) -> Batch:
    labels, groups = (
        torch.from_numpy(each[chosen]).to(sensor.device) for each in (examples.labels, examples.groups)
    )
    return Batch(scaled(examples.schema, examples.sensed(chosen, sensor)), labels, groups)


def _blank_batch(schema: Schema, device: torch.device) -> Batch:
    """An example of each group."""
    labels, groups = task_of(schema).blank_examples(np.arange(len(schema.groups)), schema.shape)
    inputs = torch.zeros(len(groups), *schema.shape, device=device)
    return Batch(inputs, torch.from_numpy(labels).to(device), torch.from_numpy(groups).to(device))
