"""The hooks through which a method changes what the server does."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from fairfl_flower.clients.local import Local
from fairfl_flower.config.section import Section
from fairfl_flower.federation.averaging import weighted_mean
from fairfl_flower.federation.members import Federation
from fairfl_flower.federation.round import Round
from fairfl_flower.federation.updates import Update
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.protocol.payloads import Payload
from fairfl_flower.trees import Tree, Weights


class ServerHooks:
    """Every default is FedAvg's."""

    class Settings(Section):
        """The keys of the experiment's `strategy` section, or of this part under `strategy.with`."""

    # The method's half at a site.
    local: ClassVar[type[Local]] = Local
    # The form of `update.extra`. An update that does not fit is rejected.
    Extra: ClassVar[type[Payload] | None] = None
    # Whether the sites send group likelihoods, which `privacy.likelihood_epsilon` covers.
    releases_likelihoods: ClassVar[bool] = False
    # Whether it needs `model.name: xgboost` instead of a network.
    grows_trees: ClassVar[bool] = False
    # Whether it makes sense only where each example has one class.
    needs_one_class: ClassVar[bool] = False
    # Whether it works from the sum over the sites alone. Only a class that sets this itself runs under
    # `privacy.secure_aggregation`.
    needs_only_sums: ClassVar[bool] = False
    # Its key under `strategy.with`, if it is a part.
    part_name: str | None = None

    def __init__(self, settings: Any, federation: Federation) -> None:
        self.settings, self.federation = settings, federation
        self.setup()

    @classmethod
    def version_for(cls, settings: Any) -> type[Any]:
        """The class that runs with these settings. A method that has changed keeps its old one so."""
        return cls

    # The hooks that compose, in the order in which they run.

    def setup(self) -> None:
        """Sets the starting state, and raises UserError for impossible settings. No site is reached yet."""

    def why_not_with(self, other: "ServerHooks") -> str | None:
        """The reason, if it makes no sense in one run with that method or part."""
        return None

    def prepare(self, round: Round) -> None:
        """Runs once, as round 0: the place for opening questions to the sites."""

    def select(self, round: Round) -> list[str]:
        """The sites that train. The others only validate."""
        sites, count = self.federation.sites, self.federation.sites_per_round
        return [sites[k] for k in sorted(round.rng("selection").choice(len(sites), count, replace=False))]

    def instruct(self, round: Round, site: str) -> Tree:
        """What a selected site gets as `Local.instruction`."""
        return {}

    def check(self, update: Update) -> None:
        """Raises ValueError for an `update.extra` that the method cannot use. Only that update is lost."""

    def averaging_weight(self, round: Round, site: str) -> float:
        """A site's weight in the mean model, where that is known before its update comes."""
        return self.federation.sizes[site]

    def averaging_weights(self, round: Round, updates: list[Update]) -> Sequence[float] | np.ndarray:
        """The same, where it depends on the updates. If all are 0, the sites' sizes stand in."""
        if self.overrides("averaging_weight"):
            return [self.averaging_weight(round, update.site) for update in updates]
        return [update.examples for update in updates]

    def combine_models(self, round: Round, updates: list[Update], weights: Sequence[float]) -> Weights:
        """One model from the sites' models, by default their weighted mean."""
        return weighted_mean([update.model for update in updates], weights)

    def step_server(self, round: Round, updates: list[Update], combined: Weights) -> Weights:
        """The next global model, on the way from `round.model` to the combined one."""
        return combined

    def observe(self, round: Round, updates: list[Update]) -> None:
        """Runs after aggregation, even in a round without updates."""

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        """For the summary and report: each entry is a value, or a dict of values by site or group."""
        return {}

    # The hooks that only the method of `strategy.name` may override.

    def model_for(self, site: str, model: Weights) -> Weights:
        """What a site trains and is judged on, given the global model."""
        return model

    def aggregate(self, round: Round, updates: list[Update]) -> Weights:
        """The next global model, from at least one update. They come in the sites' order."""
        weigher = self.weigher
        weights = list(type(weigher).averaging_weights(weigher, round, weigher.with_own_extra(updates)))
        if not any(weights):
            weights = [update.examples for update in updates]
        if weigher.weighs_sites:
            round.averaging_weights = {each.site: float(w) for each, w in zip(updates, weights, strict=True)}
        combiner = self.overriding("combine_models")
        return self.step_server(
            round, updates, combiner.combine_models(round, combiner.with_own_extra(updates), weights)
        )

    # What a method does, for `why_not_with` and the engine.

    @classmethod
    def overrides(cls, *hooks: str) -> bool:
        return any(getattr(cls, hook) is not getattr(ServerHooks, hook) for hook in hooks)

    @classmethod
    def why_not_summed(cls, settings: Any) -> str | None:
        if cls.overrides("aggregate", "combine_models", "model_for"):
            return "it makes its models from single updates, not from their weighted mean"
        if cls.overrides("averaging_weights") and not cls.local.overrides("averaging_factor"):
            return "it weights each site by that site's own figures"
        if vars(cls).get("needs_only_sums"):
            return None
        if cls.__module__.startswith("fairfl_flower.strategies."):
            return "it steers by single sites' figures"
        return f"{cls.__name__} does not declare `needs_only_sums = True`"

    @property
    def summed(self) -> bool:
        """Whether the run has secure aggregation."""
        return self.federation.experiment.privacy.secure_aggregation

    @property
    def weighs_sites(self) -> bool:
        at_sites = self.summed and self.local.overrides("averaging_factor")
        return at_sites or self.overrides("averaging_weight", "averaging_weights")

    @property
    def acts_on_examples_only(self) -> bool:
        across_sites = self.weighs_sites or self.overrides("aggregate", "combine_models", "step_server")
        return self.local.overrides("example_weights", "alter_batch") and not across_sites

    @property
    def needs_training_counts(self) -> bool:
        return self.local.measures_training is True

    @cached_property
    def together(self) -> list["ServerHooks"]:
        """The method, then the parts of `strategy.with`."""
        return [self]

    @property
    def weigher(self) -> "ServerHooks":
        """The one of them that decides how much each site counts."""
        return next((each for each in self.together if each.weighs_sites), self)

    def overriding(self, hook: str) -> "ServerHooks":
        """The one of the run's method and parts that has this hook."""
        return next((each for each in self.together if each.overrides(hook)), self)

    def with_own_extra(self, updates: list[Update]) -> list[Update]:
        """With what its own half at each site sent as `extra`."""
        name = self.part_name
        return updates if name is None else [replace(each, extra=each.parts[name]) for each in updates]
