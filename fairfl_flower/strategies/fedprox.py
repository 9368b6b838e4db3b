"""FedProx: a proximal term holds each site near the global model.

Li et al. 2020, "Federated Optimization in Heterogeneous Networks".

A site that received w minimises its loss + (mu / 2) * |v - w|^2. The server averages as FedAvg does.

The paper draws sites in proportion to size and averages them equally; we weight them by size.
"""

from collections.abc import Mapping

import torch
from pydantic import NonNegativeFloat
from torch import nn

from fairfl_flower.clients.local import Local
from fairfl_flower.federation.method import Method
from fairfl_flower.metrics.counts import GroupCounts


def add_proximal_gradient(model: nn.Module, anchor: Mapping[str, torch.Tensor], mu: float) -> None:
    """Directly, which is cheaper than through autograd."""
    for name, parameter in model.named_parameters():
        if parameter.grad is not None:
            parameter.grad.add_(parameter.detach() - anchor[name], alpha=mu)


class FedProxSite(Local):
    releases = ()

    def start(self, validation: GroupCounts) -> None:
        self.received = {name: each.detach().clone() for name, each in self.model.named_parameters()}

    def correct_gradients(self) -> None:
        add_proximal_gradient(self.model, self.received, self.settings.mu)


class FedProx(Method):
    class Settings(Method.Settings):
        mu: NonNegativeFloat = 0.01

    local = FedProxSite
