"""q-FedAvg: sites with a higher loss count for more.

Li, Sanjabi, Beirami and Smith 2020, "Fair Resource Allocation in Federated Learning".

With F a site's loss on the received model w, and g = (w - its model) / lr:

    h = q * F^(q - 1) * |g|^2 + F^q / lr
    w' = w - sum(a * F^q * g) / sum(a * h)

That is a step of at most 1 from w toward the mean of the models with weights a * F^q. We compute it in that
form, which cannot overflow. Buffers take that mean whole.

The paper has a = 1 (`weighting: uniform`) and draws sites by size; our default a is the site's size.
"""

from typing import Literal

import numpy as np
from pydantic import NonNegativeFloat

from fairfl_flower.federation import Local, Method, Round, Update, Weights
from fairfl_flower.federation.updates import losses_of
from fairfl_flower.strategies.simplex import softmax

SMALLEST_LOSS = 1e-10


class QFedAvgSite(Local):
    measures_training = True
    releases = ()


class QFedAvg(Method):
    class Settings(Method.Settings):
        q: NonNegativeFloat = 0.01
        """A site counts in proportion to its loss to this power, and 0 is FedAvg. The server's step shrinks
        as it grows, so the default is a tenth of Flower's. If the trace `server step` is near 0, lower it or
        add rounds."""
        weighting: Literal["size", "uniform"] = "size"
        """Whether sites also count by their size. `uniform` is the paper's."""

    local = QFedAvgSite

    def averaging_weights(self, round: Round, updates: list[Update]) -> np.ndarray:
        sizes = [update.examples if self.settings.weighting == "size" else 1 for update in updates]
        return softmax(np.log(sizes) + self.settings.q * np.log(losses_of(updates) + SMALLEST_LOSS))

    def step_server(self, round: Round, updates: list[Update], combined: Weights) -> Weights:
        vector, weights = self.federation.vector, self.averaging_weights(round, updates)
        received, losses = vector(round.model), losses_of(updates) + SMALLEST_LOSS
        moved = np.array([np.square(vector(update.model) - received).sum() for update in updates])
        step = 1 / (1 + self.settings.q * weights @ (moved / losses) / round.lr)
        round.trace("averaging weight", round.averaging_weights)
        round.trace("server step", step)
        return self.federation.with_vector(combined, received + step * (vector(combined) - received))
