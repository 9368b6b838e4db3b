"""The closing exchange on its own, for sites that did not train the model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Self

from fairfl_flower.clients.protocol import Briefing
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.federation.members import Federation
from fairfl_flower.federation.method import Method, to_record
from fairfl_flower.federation.round import Round
from fairfl_flower.protocol.rule import Rule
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
    rules: Mapping[str, Rule] = field(default_factory=dict)
    # The decision at every other site.
    rule: Rule | None = None

    def to_tree(self) -> Tree:
        rules = {site: each.model_dump() for site, each in self.rules.items()}
        rule = self.rule and self.rule.model_dump()
        return vars(self) | {"schema": self.schema.model_dump(), "rules": rules, "rule": rule}

    @classmethod
    def from_tree(cls, tree: Tree) -> Self:
        rules = {site: Rule(**each) for site, each in tree["rules"].items()}
        rule = tree["rule"] and Rule(**tree["rule"])
        parsed: Tree = {"schema": Schema.model_validate(tree["schema"]), "rules": rules, "rule": rule}
        return cls(**tree | parsed)


class Scoring(Method):
    """Its `settings` are a `Fitted`. The sites fit nothing."""

    def model_for(self, site: str, model: Weights) -> Weights:
        return self.settings.site_models.get(site, model)

    def finish_fitting(self, round: Round) -> None:
        round.offsets, round.rule, round.rules = (
            dict(self.settings.offsets),
            self.settings.rule,
            dict(self.settings.rules),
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
