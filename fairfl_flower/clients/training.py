"""The one local training loop."""

from typing import TYPE_CHECKING

import torch

from fairfl_flower.clients.sgd import SGD
from fairfl_flower.randomness import keyed_seed

if TYPE_CHECKING:
    from fairfl_flower.clients.local import Local


def train(local: "Local") -> None:
    recipe, optimizer = local.experiment.training, fresh_optimizer(local)
    local.model.train()
    for epoch in range(recipe.local_epochs):
        seed = keyed_seed(local.experiment.seed, local.site, local.round, "epoch", epoch)
        for batch in local.train.batches(recipe.batch_size, seed, local.device, shuffle=True):
            optimizer.zero_grad()
            with torch.autocast(local.device.type, torch.bfloat16, enabled=recipe.precision == "bfloat16"):
                loss = local.loss(batch)
            loss.backward()
            local.step(optimizer)


def fresh_optimizer(local: "Local") -> torch.optim.Optimizer:
    recipe = local.experiment.training
    parameters = [parameter for parameter in local.model.parameters() if parameter.requires_grad]
    if recipe.optimizer == "adam":
        return torch.optim.AdamW(
            parameters, local.lr, (recipe.momentum, 0.999), weight_decay=recipe.weight_decay
        )
    return SGD(parameters, local.lr, recipe.momentum, weight_decay=recipe.weight_decay)
