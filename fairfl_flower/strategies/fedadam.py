"""FedAdam: the server takes an Adam step along the sites' mean change.

Reddi et al. 2021, "Adaptive Federated Optimization", Algorithm 2, in our reading. With d the mean change:

    m = beta1 * m + (1 - beta1) * d
    v = beta2 * v + (1 - beta2) * d^2
    w' = w + server_lr * m / (sqrt(v) + tau)

m starts at 0 and v at tau^2, with no bias correction. Buffers take the mean whole.
"""

import numpy as np
from pydantic import Field, PositiveFloat

from fairfl_flower.federation import Method, Round, Update, Weights


class FedAdam(Method):
    class Settings(Method.Settings):
        server_lr: PositiveFloat = 0.01
        """About how far a weight moves in a round."""
        beta1: float = Field(default=0.9, ge=0, lt=1)
        """The decay of the mean change."""
        beta2: float = Field(default=0.99, ge=0, lt=1)
        """The decay of its square."""
        tau: PositiveFloat = 0.001
        """Changes much smaller than this are not scaled up."""

    needs_only_sums = True

    def setup(self) -> None:
        self.m, self.v = 0.0, self.settings.tau**2

    def step_server(self, round: Round, updates: list[Update], combined: Weights) -> Weights:
        settings, received = self.settings, self.federation.vector(round.model)
        d = self.federation.vector(combined) - received
        self.m = settings.beta1 * self.m + (1 - settings.beta1) * d
        self.v = settings.beta2 * self.v + (1 - settings.beta2) * d**2
        step = settings.server_lr * self.m / (np.sqrt(self.v) + settings.tau)
        return self.federation.with_vector(combined, received + step)
