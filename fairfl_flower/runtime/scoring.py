"""The closing exchange on its own, for sites that did not train the model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from flwr.app import ArrayRecord, ConfigRecord, Message, MessageType
from flwr.serverapp import Grid

from fairfl_flower.clients.protocol import Briefing
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.federation.members import Federation
from fairfl_flower.federation.method import Method, to_record
from fairfl_flower.federation.round import Round
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.security.sealed_grid import SealedGrid
from fairfl_flower.trees import Tree, Weights


@dataclass(frozen=True)
class Fitted:
    """What a run has learned."""

    schema: Schema
    model: Weights
    # By site, where a site has its own.
    site_models: Mapping[str, Weights] = field(default_factory=dict)
    offsets: Mapping[str, list[float]] = field(default_factory=dict)

    def to_tree(self) -> Tree:
        return vars(self) | {"schema": self.schema.model_dump()}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        return cls(**tree | {"schema": Schema.model_validate(tree["schema"])})


class Scoring(Method):
    """Its `settings` are a `Fitted`. The sites fit nothing."""

    def model_for(self, site: str, model: Weights) -> Weights:
        return self.settings.site_models.get(site, model)

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterator[Message]:
        round = self.begin(server_round, arrays, config, grid)

        def request(site: str) -> Tree:
            return {"model": self.model_for(site, round.model), "offsets": self.settings.offsets.get(site)}

        return (
            round.exchange.request(site, MessageType.EVALUATE, request(site))
            for site in self.federation.sites
        )


def score(
    grid: SealedGrid, briefing: Briefing, sites: Sequence[str], fitted: Fitted, *, round: int, quorum: float
) -> Scoring:
    """The results are in the `round` of what is returned."""
    everyone, runtime = grid.sites, briefing.experiment.runtime.model_copy(update={"quorum": quorum})
    experiment = briefing.experiment.model_copy(update={"runtime": runtime})
    scoring = Scoring(fitted, Federation(experiment, fitted.schema, dict.fromkeys(sites, 0), ()))
    record = briefing.model_copy(update={"agreed": fitted.schema}).to_record()
    grid.narrow_to(sites)
    try:
        requests = scoring.configure_evaluate(round, to_record(fitted.model), record, grid)
        scoring.aggregate_evaluate(round, grid.send_and_receive(requests, timeout=runtime.round_timeout))
    finally:
        grid.narrow_to(everyone)
    return scoring


def results_of(closing: Round) -> dict[str, SiteResults]:
    return {site: SiteResults(counts, closing.scores.get(site)) for site, counts in closing.test.items()}
