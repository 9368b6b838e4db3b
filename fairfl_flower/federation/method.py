"""The Flower Strategy that all methods extend."""

import logging
from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fairfl_flower.clients.local import Local
from fairfl_flower.config.section import Section
from fairfl_flower.errors import RunFailed
from fairfl_flower.federation.averaging import weighted_mean
from fairfl_flower.federation.exchange import Exchange
from fairfl_flower.federation.members import Federation
from fairfl_flower.federation.round import Round
from fairfl_flower.federation.spool import Spool
from fairfl_flower.federation.updates import Update, first_mismatch
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.protocol.payloads import Payload
from fairfl_flower.trees import Tree, Weights, non_finite

logger = logging.getLogger(__name__)


class Method(Strategy):
    """A method's half on the server. As it stands, it is FedAvg; a method overrides the hooks.

    Every attribute that a method sets on itself is checkpointed after each round, so attributes must be
    numbers, text, NumPy arrays, or lists and dicts of those.
    """

    class Settings(Section):
        """The keys of the experiment's `strategy` section, beside `name`."""

    local: ClassVar[type[Local]] = Local
    # The form of `update.extra`. An update that does not fit is rejected.
    Extra: ClassVar[type[Payload] | None] = None
    # Whether the sites send group likelihoods, which `privacy.likelihood_epsilon` covers.
    releases_likelihoods: ClassVar[bool] = False
    # Whether it needs `model.name: xgboost` instead of a network.
    grows_trees: ClassVar[bool] = False

    def __init__(self, settings: Any, federation: Federation) -> None:
        self.settings, self.federation = settings, federation
        self.setup()

    # The hooks, in the order in which they run.

    def setup(self) -> None:
        """Sets the starting state, and raises UserError for impossible settings. No site is reached yet."""

    def prepare(self, round: Round) -> None:
        """Runs once, as round 0: the place for opening questions to the sites."""

    def select(self, round: Round) -> list[str]:
        """The sites that train. The others only validate."""
        sites, count = self.federation.sites, self.federation.sites_per_round
        return [sites[k] for k in sorted(round.rng("selection").choice(len(sites), count, replace=False))]

    def model_for(self, site: str, model: Weights) -> Weights:
        """What a site trains and is judged on, given the global model."""
        return model

    def instruct(self, round: Round, site: str) -> Tree:
        """What a selected site gets as `Local.instruction`."""
        return {}

    def check(self, update: Update) -> None:
        """Raises ValueError for an `update.extra` that the method cannot use. Only that update is lost."""

    def aggregate(self, round: Round, updates: list[Update]) -> Weights:
        """The next global model, from at least one update. They come in the sites' order."""
        return weighted_mean([update.model for update in updates], [update.examples for update in updates])

    def observe(self, round: Round, updates: list[Update]) -> None:
        """Runs after aggregation, even in a round without updates."""

    def outcome(self, test: dict[str, GroupCounts]) -> Tree:
        """For the summary and report: each entry is a value, or a dict of values by site or group."""
        return {}

    # Flower's interface, in terms of the hooks.

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterator[Message]:
        round = self.begin(server_round, arrays, config, grid)
        round.selected = self.select(round)
        selected = set(round.selected)
        if unknown := selected - self.federation.sizes.keys():
            raise RunFailed(f"{type(self).__name__}.select named '{unknown.pop()}', which is not a site.")

        def request(site: str) -> Tree:
            instruction = self.instruct(round, site) if site in selected else {}
            model = self.model_for(site, round.model)
            return {"model": model, "selected": site in selected, "instruction": instruction}

        return (
            round.exchange.request(site, MessageType.TRAIN, request(site)) for site in self.federation.sites
        )

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        round, spool, selected = self.round, Spool(), set(self.round.selected)

        def parse(site: str, reply: Tree) -> tuple[GroupCounts, Update | None]:
            validation = self._counts(reply["validation"])
            if reply["update"] is None or site not in selected:
                return validation, None
            if fault := self.fault_in(reply["update"]["model"], like=round.model):
                raise ValueError(fault)
            reply["update"]["model"] = spool.keep(reply["update"]["model"])
            if self.Extra:
                groups, parameters = {"groups": len(validation.n)}, self.federation.parameters_of(round.model)
                reply["update"]["extra"] = self.Extra.checked(reply["update"]["extra"], groups, parameters)
            if reply["update"]["training"] is None and self.needs_training_counts:
                raise ValueError("it has no training counts")
            update = Update.from_tree(reply["update"], site, self.federation.sizes[site], validation)
            self.check(update)
            return validation, update

        sound = round.collect(replies, parse)
        round.validation = {site: validation for site, (validation, _) in sound.items()}
        round.updates = [update for _, update in sound.values() if update]
        if not round.updates:
            round.event(None, "idle", "no site sent an update, so the model is unchanged")
        model = self.aggregate(round, round.updates) if round.updates else round.model
        if fault := self.fault_in(model, like=round.model) or next(non_finite(model), None):
            raise RunFailed(
                f"Round {round.number}: the aggregated model is misshapen or not finite ({fault})."
            )
        self.observe(round, round.updates)
        return to_record(model), MetricRecord(
            {"num-examples": sum(update.examples for update in round.updates)}
        )

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterator[Message]:
        round = self.begin(server_round, arrays, config, grid)
        return (
            round.exchange.request(site, MessageType.EVALUATE, {"model": self.model_for(site, round.model)})
            for site in self.federation.sites
        )

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        def parse(site: str, reply: Tree) -> tuple[GroupCounts, GroupCounts, ScoreCounts | None, list[float]]:
            schema = self.federation.schema
            private = self.federation.experiment.privacy.epsilon is not None
            scores = None if private else ScoreCounts.from_tree(reply["scores"], len(schema.groups))
            offsets = [float(each) for each in reply.get("offsets") or ()]
            if len(offsets) != len(schema.classes) * self.federation.experiment.training.site_offsets:
                raise ValueError("its logit offsets do not match the classes")
            return self._counts(reply["validation"]), self._counts(reply["test"]), scores, offsets

        round = self.round
        sound = round.collect(replies, parse)
        for site, results in sound.items():
            round.validation[site], round.test[site], scores, round.offsets[site] = results
            if scores:
                round.scores[site] = scores
        return MetricRecord({"num-sites": len(sound)})

    def summary(self) -> None:
        logger.info("%s(%s) on %d sites", type(self).__name__, self.settings, len(self.federation.sizes))

    # For the round loop.

    def begin(self, number: int, arrays: ArrayRecord, briefing: ConfigRecord, grid: Grid) -> Round:
        runtime = self.federation.experiment.runtime
        exchange = Exchange(
            grid, self.federation.sites, briefing, number, runtime.quorum, runtime.round_timeout
        )
        self.round = Round(self.federation, exchange, to_weights(arrays))
        return self.round

    @property
    def needs_training_counts(self) -> bool:
        return self.local.measures_training is True

    def fault_in(self, model: Weights, like: Weights) -> str | None:
        return first_mismatch(model, like)

    def snapshot(self) -> Tree:
        return {
            name: value
            for name, value in vars(self).items()
            if name not in ("settings", "federation", "round")
        }

    def restore(self, snapshot: Tree) -> None:
        vars(self).update(snapshot)

    def _counts(self, tree: Tree) -> GroupCounts:
        return GroupCounts.from_tree(tree, len(self.federation.schema.groups))


def to_record(model: Weights) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in model.items()})


def to_weights(record: ArrayRecord) -> Weights:
    return {name: array.numpy() for name, array in record.items()}
