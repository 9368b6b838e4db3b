"""Ditto: each site also trains a model of its own, held near the global one, and is judged on that.

Li, Hu, Beirami and Smith 2021, "Ditto: Fair and Robust Federated Learning Through Personalization", in our
reading.

The global model trains as it would without Ditto. Then a site that received w takes a round of steps on its
own model v, for its loss + (mu / 2) * |v - w|^2. v starts as the first w. Our loss has the example weights
of the method that Ditto runs with.

This doubles a site's work. Whatever uses validation results, such as MWR's floor, sees the second model's.
"""

import copy
from typing import Any

from pydantic import NonNegativeFloat

from fairfl_flower.federation import GroupCounts, Local, Method, Tree, Weights
from fairfl_flower.models import get_weights, set_weights
from fairfl_flower.strategies.proximal import add_proximal_gradient


class DittoSite(Local):
    @classmethod
    def why_not_private(cls, settings: Any) -> str | None:
        return "a site's counts would describe its own model, which learns from the records without noise"

    def personal_model(self) -> Weights | None:
        return self.memory.get("model")

    def inherit(self, own: Weights) -> None:
        self.memory["model"] = {name: own[name] for name in get_weights(self.model)}

    def start(self, validation: GroupCounts) -> None:
        self.own = copy.deepcopy(self.model)

    def finish(self) -> Tree:
        received = {name: each.detach().clone() for name, each in self.own.named_parameters()}
        if earlier := self.personal_model():
            set_weights(self.own, earlier)
        self.train_aside(self.own, lambda: add_proximal_gradient(self.own, received, self.settings.mu))
        self.memory["model"] = get_weights(self.own)
        return {}


class Ditto(Method):
    class Settings(Method.Settings):
        mu: NonNegativeFloat = 0.1
        """The paper's lambda: how strongly a site's own model is held near the global one. 0 is `alone`."""

    local = DittoSite
    needs_only_sums = True
