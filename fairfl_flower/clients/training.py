"""The one local training loop."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import TYPE_CHECKING

import torch
from torch import nn

from fairfl_flower.clients.features import stored_features
from fairfl_flower.clients.sgd import SGD
from fairfl_flower.datasets.augmentation import augmented
from fairfl_flower.datasets.examples import Batch
from fairfl_flower.randomness import keyed_rng, keyed_seed

if TYPE_CHECKING:
    from fairfl_flower.clients.local import Local


def train(local: "Local") -> None:
    descend(local, local.model, local.loss, lambda optimizer: take_step(local, optimizer))


def descend(
    local: "Local",
    model: nn.Module,
    loss_of: Callable[[Batch], torch.Tensor],
    step: Callable[[torch.optim.Optimizer], None],
) -> None:
    recipe = local.experiment.training
    stored = stored_features(model, local.train, local.device, recipe.batch_size, training=True)
    with nullcontext() if recipe.augment else stored:
        _descend(local, model, loss_of, step)


def _descend(
    local: "Local",
    model: nn.Module,
    loss_of: Callable[[Batch], torch.Tensor],
    step: Callable[[torch.optim.Optimizer], None],
) -> None:
    recipe, optimizer = local.experiment.training, fresh_optimizer(local, model)
    mixed = recipe.precision == "bfloat16"
    model.train()
    for epoch in range(recipe.local_epochs):
        seed = keyed_seed(local.experiment.seed, local.site, local.round, "epoch", epoch)
        draws = keyed_rng(seed, "augment") if recipe.augment else None
        for batch in local.train.batches(recipe.batch_size, seed, local.device, shuffle=True):
            if draws:
                batch = augmented(batch, local.train.schema, recipe.augment, draws)
            optimizer.zero_grad()
            with torch.autocast(local.device.type, torch.bfloat16) if mixed else nullcontext():
                loss = loss_of(batch)
            loss.backward()
            step(optimizer)


def take_step(local: "Local", optimizer: torch.optim.Optimizer) -> None:
    """The parts correct the gradients first, so that a method's own `step` cannot skip them."""
    for part in local.together[1:]:
        part.correct_gradients()
    local.step(optimizer)


def fresh_optimizer(local: "Local", model: nn.Module) -> torch.optim.Optimizer:
    recipe = local.experiment.training
    parameters = [parameter for parameter in model.parameters() if parameter.requires_grad]
    if recipe.optimizer == "adam":
        return torch.optim.AdamW(
            parameters, local.lr, (recipe.momentum, 0.999), weight_decay=recipe.weight_decay
        )
    return SGD(parameters, local.lr, recipe.momentum, weight_decay=recipe.weight_decay)
