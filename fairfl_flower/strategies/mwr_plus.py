"""Version 1 of MWR+, which stored runs resume with. Its results must not change. See mwr_plus_v2.

1. Once, each site tells its groups' sizes and its sensor's signature. The server sorts sensors into kinds.
2. Once, each site searches for the faults that make its own images look like each other kind's.
3. The server keeps a weight for each (site, group) cell. They start so that all classes weigh the same.
4. A site trains on its own images and on imitations, each with the weights of the cells that it stands for.
5. The server averages the models by the weight that each site carried.
6. weight *= (the cell's error / the typical error) ^ eta, within limits. A site's best group is held.
7. A site whose best group still falls under its floor has its weights moved back toward the start.

The site's half is in mwr_plus_site.py, steps 1 and 2 in imitation.py, and the arithmetic in cells.py.
"""

from typing import Annotated, Any

import numpy as np
from pydantic import Field

from fairfl_flower.config.section import Section, Share
from fairfl_flower.federation import GroupCounts, Method, Round, Tree, Update
from fairfl_flower.protocol.payloads import Numbers, Payload
from fairfl_flower.strategies import cells, imitation
from fairfl_flower.strategies.floor import best_group_floor, breach_text
from fairfl_flower.strategies.mwr_plus_messages import Profile
from fairfl_flower.strategies.mwr_plus_site import MWRPlusSite

# The floor's, as MWR's are by default.
WARM_UP, PULL_BACK = 1 / 3, 0.25


class MWRPlus(Method):
    class Settings(Section):
        eta: float = Field(default=0.5, ge=0, le=4)
        """In each round, a cell's weight grows by its relative error to this power."""
        min_weight: Share = 0.5
        """How far an example's weight may fall from a start of 1. Raise it to cost the well-served less."""
        max_weight: float = Field(default=20, ge=1)
        """No cell's examples count for more than this."""
        matched_share: float = Field(default=0.4, ge=0, le=1)
        """The largest share of a site's images that it degrades to other sites' sensors."""
        hold_best: bool = True
        """With over two classes, whether the best group keeps its share of the weight."""
        max_best_drop: float = Field(default=0.03, ge=0, le=1)
        """With over two classes, how far a site's best group may fall under its record."""

    class Extra(Payload):
        tally: Annotated[np.ndarray, Numbers(2, "views", "groups", least=0)] | None

    local = MWRPlusSite

    @classmethod
    def why_not_summed(cls, settings: Any) -> str | None:
        return "its version 1 steers by single sites' figures. Set its version to 2"

    def setup(self) -> None:
        self.row = {site: row for row, site in enumerate(self.federation.sites)}
        # Site -> a [kind, faults] pair for each kind that it imitates.
        self.imitations: dict[str, list] = {site: [] for site in self.row}
        self.records: dict[str, Tree] = {site: {} for site in self.row}

    def prepare(self, round: Round) -> None:
        profiles = round.ask("profile", expect=Profile)
        told = np.zeros((len(self.row), len(self.federation.schema.groups)))
        for site, profile in profiles.items():
            told[self.row[site]] = profile["sizes"]
        # One more example, spread as all are, stands in at a site that was absent or withheld everything.
        guessed = told + (told.sum(axis=0) + 1) / (told.sum(axis=0) + 1).sum()
        examples = np.array(list(self.federation.sizes.values()))
        self.held, self.sizes = told > 0, guessed * (examples / guessed.sum(axis=1))[:, None]
        self.initial = self.weights = self.limited(cells.balanced(told, len(self.federation.task.outcomes)))
        imitating = bool(self.settings.matched_share)
        kinds, self.imitations = imitation.match(round, profiles, list(self.row), imitating=imitating)
        self.kinds = np.array(list(kinds.values()))

    def instruct(self, round: Round, site: str) -> Tree:
        weights, shares, _ = self.views(site)
        return {"weights": weights, "shares": shares, "sensors": [each for _, each in self.imitations[site]]}

    def views(self, site: str) -> tuple[np.ndarray, np.ndarray, float]:
        row = self.row[site]
        imitated = [self.weights[self.kinds == kind].mean(axis=0) for kind, _ in self.imitations[site]]
        weights = np.array([self.weights[row], *imitated])
        return cells.views(weights, self.sizes[row], self.settings.matched_share)

    def check(self, update: Update) -> None:
        if (tally := update.extra["tally"]) is not None:
            imitation.require_possible(tally, 1 + len(self.imitations[update.site]))

    def averaging_weight(self, round: Round, site: str) -> float:
        return self.federation.sizes[site] * self.views(site)[2]

    def observe(self, round: Round, updates: list[Update]) -> None:
        # In the first round the errors are those of a random model.
        if round.number > 1:
            errors = self.errors(round, updates)
            self.weights = self.limited(cells.multiplied(self.weights, self.sizes, errors, self.settings.eta))
            if self.settings.hold_best:
                least = cells.holding_best(self.weights, self.initial, np.where(self.held, errors, np.nan))
                self.weights = self.limited(self.weights, least)
        if round.number - 1 >= WARM_UP * self.federation.experiment.training.rounds:
            self.enforce_floors(round)
        for site, row in self.row.items():
            round.trace_groups("cell weight", np.where(self.held[row], self.weights[row], np.nan), site)

    def errors(self, round: Round, updates: list[Update]) -> np.ndarray:
        """From validation and from the mistakes made in training, which are many and cost nothing."""
        validated, trained, imitated = np.zeros((3, 2, *self.weights.shape))
        for site, counts in round.validation.items():
            validated[:, self.row[site]] = counts.n, counts.n - counts.correct
        for update in updates:
            if (tally := update.extra["tally"]) is not None:
                trained[:, self.row[update.site]] = tally[:, 0]
                imitated[:, [self.first_of(kind) for kind, _ in self.imitations[update.site]]] += tally[:, 1:]
        own = validated + trained
        return cells.error_rates(
            own, *(cells.pooled(each, self.kinds) for each in (own + imitated, validated))
        )

    def enforce_floors(self, round: Round) -> None:
        for site, validation in round.validation.items():
            if breach := best_group_floor(self.records[site], validation, 0, self.settings.max_best_drop):
                row = self.row[site]
                growth = np.log(self.weights[row] / self.initial[row])
                self.weights[row] *= np.exp(PULL_BACK * (growth.mean() - growth))
                round.event(site, "floor", breach_text(breach))

    def limited(self, weights: np.ndarray, least: float | np.ndarray = 0) -> np.ndarray:
        least = np.maximum(least, self.settings.min_weight)
        return cells.normalised(weights, self.sizes, least, self.settings.max_weight)

    def first_of(self, kind: int) -> int:
        return int(np.argmax(self.kinds == kind))

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        return {
            "mean_weight": {
                site: np.average(self.weights[row], weights=self.sizes[row]) for site, row in self.row.items()
            },
            "imitates": imitation.described(dict(zip(self.row, self.kinds, strict=True)), self.imitations),
        }
