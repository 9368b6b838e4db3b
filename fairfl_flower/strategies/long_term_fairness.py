"""Long-term fairness (RBCS-F): picks fast sites, yet each site in at least a share beta of the rounds.

Huang et al. 2020, "An Efficiency-boosting Client Selection Scheme for Federated Learning with Fairness
Guarantee", in our reading.

1. Before each round a site says whether it is available, and gives the context
   x = (1 / free computing power, whether it sat out the last round, model size / bandwidth).
2. A ridge regression for each site predicts its time, less a bonus for what is still uncertain:
   T = max(x . inv(H) b - alpha * sqrt(x . inv(H) x), 0).
3. The server picks the m available sites that minimise v * max(T) - sum(Z), and averages as FedAvg does.
4. Each site's queue becomes Z = max(Z + beta - picked, 0), and its time joins its regression.

m is `training.participation` of the sites. Contexts and times are those of the simulated devices.
"""

import numpy as np
from pydantic import Field, NonNegativeFloat

from fairfl_flower.clients.conditions import conditions
from fairfl_flower.errors import UserError
from fairfl_flower.federation import GroupCounts, Local, Method, Round, Tree, Update
from fairfl_flower.protocol.payloads import LARGEST, Payload


class LongTermFairnessSite(Local):
    queries = ("context",)
    releases = ()

    def context(self) -> Tree:
        now = conditions(self.experiment, self.site, self.round)
        return {"available": now.available, "cpu": now.cpu_share, "bandwidth": now.megabytes_per_second}


class LongTermFairness(Method):
    class Settings(Method.Settings):
        beta: float = Field(default=0.15, ge=0, le=1)
        """Each site's minimum share of the rounds in the long run; at most `training.participation`. A site
        that is available less often cannot reach it."""
        v: NonNegativeFloat = 1
        """The turns owed that outweigh one second of round time. A site may fall short by about `v` turns for
        each second by which it is slower, so lower it when rounds are few or long."""
        alpha: NonNegativeFloat = 0.1
        """How much an uncertain time is lowered, so that the site gets tried."""

    class Context(Payload):
        available: bool
        cpu: float = Field(ge=1 / LARGEST)
        bandwidth: float = Field(ge=1 / LARGEST)

    local = LongTermFairnessSite

    def setup(self) -> None:
        sites = self.federation.sites
        self.m = self.federation.sites_per_round
        if self.settings.beta > self.m / len(sites):
            raise UserError(
                f"strategy.beta: with {self.m} of {len(sites)} sites a round, each can have a share of at "
                f"most {self.m / len(sites):.3g}. Lower beta, or raise training.participation."
            )
        self.h, self.b = {site: np.eye(3) for site in sites}, {site: np.zeros(3) for site in sites}
        self.queues, self.picks = dict.fromkeys(sites, 0.0), dict.fromkeys(sites, 0)
        self.last_trained: dict[str, int] = {}
        self.seconds = 0.0

    def prepare(self, round: Round) -> None:
        if self.m == len(self.federation.sites):
            round.event(None, "note", "every site is picked, so this is FedAvg; lower training.participation")

    def select(self, round: Round) -> list[str]:
        megabytes = sum(array.nbytes for array in round.model.values()) / 1e6
        self.contexts = {
            site: np.array(
                [
                    1 / now["cpu"],
                    self.last_trained.get(site) != round.number - 1,
                    megabytes / now["bandwidth"],
                ]
            )
            for site, now in round.ask("context", expect=self.Context).items()
            if now["available"]
        }
        times = {site: self.optimistic_time(site, x) for site, x in self.contexts.items()}
        return cheapest_set(times, self.queues, self.m, self.settings.v)

    def optimistic_time(self, site: str, x: np.ndarray) -> float:
        solved = np.linalg.solve(self.h[site], x)
        return max(float(solved @ self.b[site] - self.settings.alpha * np.sqrt(solved @ x)), 0)

    def observe(self, round: Round, updates: list[Update]) -> None:
        for site, queue in self.queues.items():
            self.picks[site] += (picked := site in round.selected)
            self.queues[site] = max(queue + self.settings.beta - picked, 0)
        for update in updates:
            x = self.contexts[update.site]
            self.h[update.site] = self.h[update.site] + np.outer(x, x)
            self.b[update.site] = self.b[update.site] + update.seconds * x
            self.last_trained[update.site] = round.number
        self.seconds += (slowest := max((update.seconds for update in updates), default=0))
        round.trace("simulated round seconds", slowest)
        round.trace("selection share", {site: picks / round.number for site, picks in self.picks.items()})
        round.trace("fairness queue", self.queues)

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        rounds, beta = self.federation.experiment.training.rounds, self.settings.beta
        return {
            "minimum_share": beta,
            "mean_simulated_round_seconds": self.seconds / rounds,
            "selection_share": {site: picks / rounds for site, picks in self.picks.items()},
            "share_shortfall": {site: max(beta - picks / rounds, 0.0) for site, picks in self.picks.items()},
        }


def cheapest_set(times: dict[str, float], queues: dict[str, float], count: int, v: float) -> list[str]:
    """Exactly: under each cap on the time, the best set holds the longest queues. Ties go to the first."""

    def cost(sites: list[str]) -> float:
        return v * max(times[site] for site in sites) - sum(queues[site] for site in sites)

    count, by_queue = min(count, len(times)), sorted(times, key=lambda site: -queues[site])
    caps = sorted(times.values())[count - 1 :]
    sets = ([site for site in by_queue if times[site] <= cap][:count] for cap in caps)
    return min(sets, key=cost, default=[])
