"""FedProx: a proximal term holds each site near the global model.

Li et al. 2020, "Federated Optimization in Heterogeneous Networks".

A site that received w minimises its loss + (mu / 2) * |v - w|^2. The server averages as FedAvg does.

The paper draws sites in proportion to size and averages them equally; we weight them by size.
"""

from pydantic import NonNegativeFloat

from fairfl_flower.federation import GroupCounts, Local, Method
from fairfl_flower.strategies.proximal import add_proximal_gradient


class FedProxSite(Local):
    releases = ()

    def start(self, validation: GroupCounts) -> None:
        self.received = {name: each.detach().clone() for name, each in self.model.named_parameters()}

    def correct_gradients(self) -> None:
        add_proximal_gradient(self.model, self.received, self.settings.mu)


class FedProx(Method):
    class Settings(Method.Settings):
        mu: NonNegativeFloat = 0.01
        """The weight of the proximal term. The authors search from 0.001 to 1, and 0 is FedAvg."""

    local = FedProxSite
    needs_only_sums = True
