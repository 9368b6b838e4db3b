"""FedProx: a proximal term holds each site near the global model.

Li et al. 2020, "Federated Optimization in Heterogeneous Networks".

A site that received w minimises its loss + (mu / 2) * |v - w|^2. The server averages as FedAvg does.

The paper draws sites in proportion to size and averages them equally; we weight them by size.
"""

import torch
from pydantic import NonNegativeFloat

from fairfl_flower.clients.local import Local
from fairfl_flower.federation.method import Method
from fairfl_flower.metrics.counts import GroupCounts


class FedProxSite(Local):
    releases = ()

    def start(self, validation: GroupCounts) -> None:
        self.received = [parameter.detach().clone() for parameter in self.model.parameters()]

    def step(self, optimizer: torch.optim.Optimizer) -> None:
        # The term's gradient, added directly, which is cheaper than through autograd.
        for parameter, received in zip(self.model.parameters(), self.received, strict=True):
            if parameter.grad is not None:
                parameter.grad.add_(parameter.detach() - received, alpha=self.settings.mu)
        optimizer.step()


class FedProx(Method):
    class Settings(Method.Settings):
        mu: NonNegativeFloat = 0.01

    local = FedProxSite
