"""The trimmed mean: in each coordinate, the sites' highest and lowest values are left out.

Yin et al. 2018, "Byzantine-Robust Distributed Learning: Towards Optimal Statistical Rates", in our reading.

Of n updates, the floor(beta * n) at each end go, and the rest count equally, whatever the sites' sizes.
The paper trims gradients. We trim models, buffers included, and at least one at each end.
"""

from collections.abc import Sequence

import numpy as np
from pydantic import Field

from fairfl_flower.errors import UserError
from fairfl_flower.federation import Method, Round, Update, Weights

FEWEST = 3


class TrimmedMean(Method):
    class Settings(Method.Settings):
        beta: float = Field(default=0.2, gt=0, lt=0.5)
        """The share of the updates left out at each end. With under three updates the model stays as it is.
        An honest site with unusual data is trimmed as readily as a cheat, so check its results."""

    def setup(self) -> None:
        if (count := self.federation.sites_per_round) < FEWEST:
            raise UserError(f"strategy: trimmed-mean needs {FEWEST} or more sites in a round, not {count}.")

    def combine_models(self, round: Round, updates: list[Update], weights: Sequence[float]) -> Weights:
        if len(updates) < FEWEST:
            round.event(None, "idle", f"under {FEWEST} updates cannot be trimmed, so the model is unchanged")
            return round.model
        cut, combined = max(int(self.settings.beta * len(updates)), 1), {}
        for name, like in round.model.items():
            ranked = np.sort([update.model[name] for update in updates], axis=0)
            mean = ranked[cut:-cut].mean(axis=0, dtype=np.float64)
            combined[name] = np.asarray(mean if like.dtype.kind == "f" else np.rint(mean), like.dtype)
        return combined
