"""The pull toward an anchor, which FedProx and Ditto share."""

from collections.abc import Mapping

import torch
from torch import nn


def add_proximal_gradient(model: nn.Module, anchor: Mapping[str, torch.Tensor], mu: float) -> None:
    """Of (mu / 2) * |parameters - anchor|^2. Directly, which is cheaper than through autograd."""
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            parameter.grad.add_(parameter.detach() - anchor[name], alpha=mu)
