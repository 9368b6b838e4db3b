"""MWR+: weight moves to the badly served groups of any site, and a site that differs ends with its own model.

1. Once, each site tells its groups' sizes and its sensor's signature. The server sorts sensors into kinds,
   and each site searches for the faults that make its images look like each other kind's.
2. The server keeps a weight for each group and kind. They start with the classes balanced in every stratum.
3. A site trains on its own examples and on imitations, each with the weights of its kind. Its own weights
   also rise where it makes more mistakes than others of its kind, as far as its counts can show that.
4. The server averages the models by the weight that each site carried. A small site takes few steps, so its
   change is scaled up, as in FedNova (Wang et al. 2020).
5. weight *= (the group's error / the typical error) ^ eta, within limits.
6. At the end each site fine-tunes the shared model, and keeps that if it does better on held-out examples.

Under `privacy.epsilon`, step 3 uses the kind's weights alone, step 4 scales nothing, and step 6 is left out.
Under secure aggregation all sites are of one kind.
"""

from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from fairfl_flower.config.former import Formerly
from fairfl_flower.federation import GroupCounts, Method, Round, Tree, Update, Weights
from fairfl_flower.protocol.payloads import GroupWeights, Numbers, Payload
from fairfl_flower.strategies import imitation
from fairfl_flower.strategies.cells import holding_best, normalised
from fairfl_flower.strategies.floor import Breach, breach_text
from fairfl_flower.strategies.mwr_plus import MWRPlus
from fairfl_flower.strategies.mwr_plus_messages import Profile
from fairfl_flower.strategies.mwr_plus_v2 import small_sites, steering
from fairfl_flower.strategies.mwr_plus_v2.site_half import MWRPlusV2Site

# Private training's noise grows with the largest weight, so steering raises none past this.
PRIVATE_LIMIT = 2.5


class MWRPlusV2(Method):
    class Settings(MWRPlus.Settings):
        adapt: Annotated[bool, Formerly(False)] = True
        """Whether a site may end with a fine-tuned model of its own. With `false`, one model serves all."""
        version: Annotated[Literal[1, 2], Formerly(1)] = 2
        """1 is the method of release 0.1.0, which its stored runs resume with. It ignores `adapt`."""

    class Extra(Payload):
        tally: Annotated[np.ndarray, Numbers(2, "views", "groups", least=0)]
        mean_weight: float = Field(gt=0)
        weights: GroupWeights
        breach: Breach | None

    local = MWRPlusV2Site
    needs_only_sums = True

    @classmethod
    def version_for(cls, settings: Any) -> type[Method]:
        return MWRPlus if settings.version == 1 else cls

    def setup(self) -> None:
        self.mean_weights: dict[str, float] = {}

    def prepare(self, round: Round) -> None:
        federation, profiles = self.federation, round.ask("profile", expect=Profile)
        imitating = bool(self.settings.matched_share)
        self.kinds, self.imitations = imitation.match(round, profiles, federation.sites, imitating=imitating)
        told = np.zeros((max(self.kinds.values()) + 1, len(federation.schema.groups)))
        for site, profile in profiles.items():
            told[self.views(site)[0]] += profile["sizes"]
        # One more example for each kind, in case its sites were absent or withheld everything.
        self.sizes = told + 1 / told.shape[1]
        start = steering.balanced(told.sum(axis=0), self.classes)
        self.initial = normalised(start, self.sizes.sum(axis=0), 0, self.settings.max_weight)
        self.weights, self.errors = np.tile(self.initial, (len(told), 1)), np.zeros(told.shape)
        # A small site's private update is mostly noise, and a part with its own server step allows for steps.
        plain = self.is_private or sum(each.overrides("step_server") for each in self.together) > 1
        boosts = small_sites.boosts(np.array(list(federation.sizes.values())), federation.experiment.training)
        self.boosts = dict(zip(federation.sites, (boosts ** (not plain)).tolist(), strict=True))

    @property
    def classes(self) -> int:
        return len(self.federation.task.outcomes)

    @property
    def is_private(self) -> bool:
        return self.federation.experiment.privacy.epsilon is not None

    def views(self, site: str) -> list[int]:
        """The site's own kind, and those that it imitates."""
        return [0] if self.summed else [self.kinds[site], *(kind for kind, _ in self.imitations[site])]

    def instruct(self, round: Round, site: str) -> Tree:
        return {
            "weights": self.weights[self.views(site)],
            "sensors": [faults for _, faults in self.imitations[site]],
            "start": self.initial,
            "errors": self.errors[self.kinds[site]],
            "boost": self.boosts[site],
        }

    def check(self, update: Update) -> None:
        imitation.require_possible(update.extra["tally"], len(self.views(update.site)))
        if update.extra["mean_weight"] > self.settings.max_weight * (1 + 1e-6):
            raise ValueError("its mean_weight is over strategy.max_weight")

    def averaging_weights(self, round: Round, updates: list[Update]) -> list[float]:
        return [each.examples * each.extra["mean_weight"] * self.boosts[each.site] for each in updates]

    def step_server(self, round: Round, updates: list[Update], combined: Weights) -> Weights:
        """Longer by the mean boost, so that what the small sites gain is not taken from the large."""
        federation = self.federation
        sites = [site for each in updates for site in each.summed_over or [each.site]]
        boosts, sizes = np.array([(self.boosts[site], federation.sizes[site]) for site in sites]).T
        further = min(float(boosts @ sizes / max(sizes.sum(), 1)), small_sites.LONGEST_STEP) - 1
        return {**combined} | {
            name: np.asarray(combined[name] + further * (combined[name] - round.model[name]))
            for name in (federation.parameters if further > 0 else ())
        }

    def observe(self, round: Round, updates: list[Update]) -> None:
        validated, trained, imitated = np.zeros((3, 2, *self.weights.shape))
        for site, counts in round.validation.items():
            validated[:, self.views(site)[0]] += counts.n, counts.n - counts.correct
        for update in updates:
            own, *others = self.views(update.site)
            trained[:, own] += update.extra["tally"][:, 0]
            imitated[:, others] += update.extra["tally"][:, 1:]
            if not self.summed:
                self.report(round, update)
        # In the first round the errors are those of a random model.
        if round.number > 1:
            self.errors = (trained[1] / np.maximum(trained[0], 1)).clip(0, 1)
            self.steer(steering.error_rates(trained + imitated, validated))

    def steer(self, errors: np.ndarray) -> None:
        settings = self.settings
        least, most = steering.least_weights(self.initial, settings.min_weight), settings.max_weight
        if self.is_private:
            most = min(most, max(PRIVATE_LIMIT, self.initial.max()))
        eta = steering.pace(settings.eta, self.classes)
        moved = steering.multiplied(
            self.weights, self.initial, self.sizes, errors, eta, sparing=self.is_private
        )
        self.weights = normalised(moved, self.sizes, least, most)
        # With two classes, the worst group can only gain what the best one loses.
        if settings.hold_best and self.classes > 2:
            held = holding_best(self.weights, self.initial, errors)
            self.weights = normalised(self.weights, self.sizes, np.maximum(least, held), most)

    def report(self, round: Round, update: Update) -> None:
        weights, self.mean_weights[update.site] = update.extra["weights"], update.extra["mean_weight"]
        round.trace_groups("cell weight", np.where(weights > 0, weights, np.nan), update.site)
        if breach := update.extra["breach"]:
            round.event(update.site, "floor", breach_text(breach))

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        if self.summed:
            return {}
        return {
            "mean_weight": self.mean_weights,
            "imitates": imitation.described(self.kinds, self.imitations),
        }
