"""Reputation (RFFL): each site gets a model as good as its contribution, and cheats are removed.

Xu and Lyu 2021, "A Reputation Mechanism Is All You Need: Collaborative Fairness and Adversarial Robustness
in Federated Learning", following the authors' code.

1. Each site trains its own model. The server cuts the change to length gamma at most, which gives u.
2. g is the mean of the u, weighted by reputation r, or by size while nobody has any.
3. r = alpha * r + (1 - alpha) * cos(u, g), rescaled to sum to 1.
4. After the warm-up, a site whose r is under a third of an equal share is removed for good. That is
   `rule: published`. It takes honest sites with unusual data, and spares noise, which agrees with its own
   part of g. `rule: evidence` lifts such an r to about a third, and removes on the grounds under `rule`.
   While those grounds hold in the warm-up, r is 0.
5. A site's model gains its own u, and the share r / max(r) of g's entries that are largest.

The paper sends that reward to the site; our server keeps each site's model and sends it whole. Our r is never
negative, an absent site keeps its r and earns nothing, and the global model, which gains g, is ours.
"""

import math
from typing import Annotated, Literal

import numpy as np
from pydantic import Field, NonNegativeInt, PositiveFloat

from fairfl_flower.config.former import Formerly
from fairfl_flower.errors import UserError
from fairfl_flower.federation import GroupCounts, Method, Round, Tree, Update, Weights
from fairfl_flower.federation.averaging import weighted_mean
from fairfl_flower.strategies import conduct


class Reputation(Method):
    """Each site gets a model as good as its contribution, and sites that do not train are removed."""

    class Settings(Method.Settings):
        rule: Annotated[Literal["evidence", "published"], Formerly("published")] = "evidence"
        """`evidence` removes a site whose updates are noise, far too long, or make its own model worse. It
        needs three sites and five rounds, and misses a site that trains on partly wrong labels. Under
        `privacy.epsilon`, noise is no ground. `published` removes any site that disagrees with the rest."""
        alpha: float = Field(default=0.95, ge=0, lt=1)
        """The share of a reputation that carries over to the next round."""
        gamma: PositiveFloat = 0.15
        """The longest update that counts. The authors use 0.15 for CIFAR-10, and 0.5 for MNIST."""
        scaling: Literal["clip", "always"] = "clip"
        """`always` also stretches a shorter update to length `gamma`."""
        warm_up_rounds: NonNegativeInt = 10
        """No site is removed until these are over."""

    def setup(self) -> None:
        training = self.federation.experiment.training
        if training.participation < 1:
            raise UserError("training.participation must be 1: reputation rewards only the sites that train.")
        if training.output == "mean":
            raise UserError("training.output must be last: reputation judges each site's own last model.")
        # Of the sites that have not been removed.
        self.reputations = dict.fromkeys(self.federation.sites, 0.0)
        self.records: dict[str, Tree] = {}

    def prepare(self, round: Round) -> None:
        self.models = dict.fromkeys(self.federation.sites, round.model)
        if self.settings.warm_up_rounds >= self.federation.experiment.training.rounds:
            round.event(None, "note", "the run ends within warm_up_rounds, so no site can be removed")

    def select(self, round: Round) -> list[str]:
        return list(self.reputations)

    def model_for(self, site: str, model: Weights) -> Weights:
        return self.models[site]

    def aggregate(self, round: Round, updates: list[Update]) -> Weights:
        vector, with_vector = self.federation.vector, self.federation.with_vector
        sent = {u.site: vector(u.model) - vector(self.models[u.site]) for u in updates}
        changes = np.array([self.scaled(change) for change in sent.values()])
        before = np.array([self.reputations[update.site] for update in updates])
        weights = before if before.any() else np.array([update.examples for update in updates])
        g = weights @ changes / weights.sum()
        lengths = np.linalg.norm(changes, axis=1) * np.linalg.norm(g)
        cosines = changes @ g / np.where(lengths > 0, lengths, 1)
        after = np.maximum(self.settings.alpha * before + (1 - self.settings.alpha) * cosines, 0)
        scores = after if after.any() else weights
        if self.settings.rule == "evidence":
            suspects = self.judge(round, updates, sent)
            # Left with no reputation, an honest site would have neither a say nor a reward.
            lifted = np.maximum(scores, scores.mean() / 3) * [site not in suspects for site in sent]
            self.rate(round, list(sent), lifted if lifted.any() else scores)
        else:
            self.rate(round, list(sent), scores)
            suspects = self.disreputable(list(sent))
        self.remove(round, suspects)
        for update, change in zip(updates, changes, strict=True):
            quota = self.reputations.get(update.site, 0) / max(self.reputations.values())
            gained = vector(self.models[update.site]) + change + self.reward(round.model, g, quota)
            if update.site in self.records:
                move = gained - vector(self.models[update.site])
                conduct.follow(self.records[update.site], sent[update.site] / round.lr, move)
            self.models[update.site] = with_vector(update.model, gained)
        buffers = weighted_mean([update.model for update in updates], weights)
        return with_vector(buffers, vector(round.model) + g)

    def scaled(self, change: np.ndarray) -> np.ndarray:
        factor = self.settings.gamma / (np.linalg.norm(change) or 1)
        return change * (min(factor, 1) if self.settings.scaling == "clip" else factor)

    def rate(self, round: Round, sites: list[str], scores: np.ndarray) -> None:
        """The sites share, by their scores, the reputation that the absent ones do not hold."""
        free = max(1 - sum(r for site, r in self.reputations.items() if site not in sites), 0)
        self.reputations |= dict(zip(sites, (free * scores / scores.sum()).tolist(), strict=True))
        round.trace("reputation", self.reputations)

    def disreputable(self, sites: list[str]) -> dict[str, str]:
        threshold = 1 / (3 * len(self.reputations))
        return {
            site: f"its reputation of {self.reputations[site]:.3f} was under {threshold:.3f}"
            for site in sites
            if self.reputations[site] < threshold
        }

    def judge(self, round: Round, updates: list[Update], sent: dict[str, np.ndarray]) -> dict[str, str]:
        everyones = sum(map(conduct.unit, sent.values()))
        for update in updates:
            change, record = sent[update.site] / round.lr, self.records.setdefault(update.site, {})
            arrays = self.arrays(round.model, change)
            conduct.observe(
                record, change, arrays, everyones - conduct.unit(change), update.validation.mean_loss
            )
        noised = self.federation.experiment.privacy.epsilon is not None
        found = conduct.verdicts(self.records, self.federation.sizes, noised=noised)
        return {site: reason for site, reason in found.items() if site in sent}

    def remove(self, round: Round, reasons: dict[str, str]) -> None:
        if round.number > self.settings.warm_up_rounds:
            for site, reason in reasons.items():
                del self.reputations[site]
                self.records.pop(site, None)
                round.event(site, "removed", f"{reason}, so it no longer trains")
        total = sum(self.reputations.values())
        self.reputations = {site: r / total for site, r in self.reputations.items()}

    def reward(self, model: Weights, g: np.ndarray, quota: float) -> np.ndarray:
        """g with only that share of each array's entries, the largest."""
        reward = g.copy()
        for part in map(np.ravel, self.arrays(model, reward)):
            part[np.argsort(-np.abs(part), kind="stable")[math.ceil(quota * part.size) :]] = 0
        return reward

    def arrays(self, model: Weights, vector: np.ndarray) -> list[np.ndarray]:
        """Views of a vector, in the shapes of the model's parameters."""
        like = self.federation.parameters_of(model).values()
        parts = np.split(vector, np.cumsum([array.size for array in like])[:-1])
        return [part.reshape(array.shape) for part, array in zip(parts, like, strict=True)]

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        sites = self.federation.sites
        return {
            "sites_removed": len(sites) - len(self.reputations),
            "reputation": {site: self.reputations.get(site, 0.0) for site in sites},
            "status": {site: "kept" if site in self.reputations else "removed" for site in sites},
        }
