"""The Flower Strategy that all methods extend: it runs the hooks of a method and of its parts."""

import logging
from collections import ChainMap
from collections.abc import Iterable, Iterator
from typing import Any

from flwr.app import Array, ArrayRecord, ConfigRecord, Message, MessageType, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Strategy

from fairfl_flower.clients.changes import compared_groups
from fairfl_flower.errors import RunFailed
from fairfl_flower.federation.decision import fit_decision
from fairfl_flower.federation.exchange import Exchange
from fairfl_flower.federation.hooks import ServerHooks
from fairfl_flower.federation.round import Round
from fairfl_flower.federation.spool import Spool
from fairfl_flower.federation.updates import Update, first_mismatch
from fairfl_flower.metrics.changes import Changes, Comparison
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.protocol.messages import TestReply, TrainReply, UpdateFields
from fairfl_flower.trees import Tree, Weights, non_finite

logger = logging.getLogger(__name__)

# In a checkpoint. No attribute can have this name.
PARTS = "with"
NOT_STATE = ("settings", "federation", "round", "together", "part_name")


class Method(ServerHooks, Strategy):
    """A method's half on the server. As it stands, it is FedAvg; a method overrides the hooks.

    Every attribute that a method sets on itself is checkpointed after each round, so attributes must be
    numbers, text, NumPy arrays, or lists and dicts of those.
    """

    # Flower's interface, in terms of the hooks.

    def configure_train(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterator[Message]:
        round = self.begin(server_round, arrays, config, grid)
        selected = self.choose_sites(round)
        return (
            round.exchange.request(site, MessageType.TRAIN, self.train_request(round, site, site in selected))
            for site in round.asked
        )

    def aggregate_train(
        self, server_round: int, replies: Iterable[Message]
    ) -> tuple[ArrayRecord, MetricRecord]:
        round, spool, selected = self.round, Spool(), set(self.round.selected)

        def parse(site: str, tree: Tree) -> tuple[GroupCounts, Update | None]:
            reply = TrainReply.from_tree(tree)
            validation = self._counts(reply.validation)
            if reply.update is None or site not in selected:
                return validation, None
            return validation, self._checked_update(site, validation, reply.update, spool)

        sound = round.collect(replies, parse, round.asked)
        round.validation = {site: validation for site, (validation, _) in sound.items()}
        round.updates = [update for _, update in sound.values() if update]
        round.seconds = {update.site: update.seconds for update in round.updates}
        if not round.updates:
            round.event(None, "idle", "no site sent an update, so the model is unchanged")
        return to_record(self.conclude(round)), MetricRecord(
            {"num-examples": sum(update.examples for update in round.updates)}
        )

    def configure_evaluate(
        self, server_round: int, arrays: ArrayRecord, config: ConfigRecord, grid: Grid
    ) -> Iterator[Message]:
        return self.test_requests(self.begin(server_round, arrays, config, grid))

    def aggregate_evaluate(self, server_round: int, replies: Iterable[Message]) -> MetricRecord:
        round, schema, experiment = self.round, self.federation.schema.crossed(), self.federation.experiment
        classes = len(schema.classes)

        def parse(site: str, tree: Tree) -> tuple[Any, SiteResults, list[float], TestReply] | None:
            if tree.get("withheld") and self.summed:
                return None
            reply = TestReply.from_tree(tree)
            results = SiteResults.from_tree(
                tree | {"counts": reply.test}, len(schema.groups), len(self.federation.task.outcomes)
            )
            if experiment.privacy.epsilon is None and self.federation.task.has_scores and not results.scores:
                raise ValueError("it has no score counts")
            if len(offsets := reply.offsets or []) != classes * experiment.training.site_offsets:
                raise ValueError("its logit offsets do not match the classes")
            if reply.rule and (len(reply.rule.findings) or max(reply.rule.positive + 1, classes)) != classes:
                raise ValueError("its decision rule does not match the classes")
            validation = None if reply.validation is None else self._counts(reply.validation)
            if reply.earlier:
                groups, outcomes = len(compared_groups(schema)[0]), len(self.federation.task.outcomes)
                old = reply.earlier["results"] and SiteResults.from_tree(
                    reply.earlier["results"], len(schema.groups), outcomes
                )
                round.comparisons[site] = Comparison(Changes.from_tree(reply.earlier["changes"], groups), old)
            round.unknown_categories[site] = reply.unknown
            return validation, results, offsets, reply

        sound = round.collect(replies, parse)
        for site, found in sound.items():
            if found is None:
                round.withheld.append(site)
                continue
            validation, round.results[site], round.offsets[site], reply = found
            if validation:
                round.validation[site] = validation
            if reply.rule:
                round.rules[site] = reply.rule
            if reply.adapted:
                round.adapted.append(site)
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

    def prepare_all(self, round: Round) -> None:
        for each in self.together:
            each.prepare(round)

    def choose_sites(self, round: Round) -> set[str]:
        selector = self.overriding("select")
        round.selected = selector.select(round)
        if unknown := set(round.selected) - self.federation.sizes.keys():
            raise RunFailed(f"{type(selector).__name__}.select named '{unknown.pop()}', which is not a site.")
        return set(round.selected)

    def train_request(self, round: Round, site: str, selected: bool) -> Tree:
        told = {each.part_name: each.instruct(round, site) for each in self.together if selected}
        fields = {"model": self.model_for(site, round.model), "selected": selected}
        return fields | {"instruction": told.pop(None, {})} | ({"parts": told} if told else {})

    def conclude(self, round: Round) -> Weights:
        """The next model, once the round has its updates."""
        model = self._next_model(round) if round.updates else round.model
        for each in self.together:
            each.observe(round, each.with_own_extra(round.updates))
        return model

    def test_requests(self, round: Round) -> Iterator[Message]:
        self.finish_fitting(round)

        def request(site: str) -> Tree:
            rule, offsets = round.rules.get(site, round.rule), round.offsets.get(site)
            model = self.model_for(site, round.model)
            earlier = {"earlier": self.federation.earlier(site)} if self.federation.earlier else {}
            return {"model": model, "offsets": offsets, "rule": rule and rule.model_dump(), **earlier}

        return (
            round.exchange.request(site, MessageType.EVALUATE, request(site))
            for site in self.federation.sites
        )

    def finish_fitting(self, round: Round) -> None:
        """Leaves in the closing round what the sites apply to the model's outputs."""
        fit_decision(round, lambda site: self.model_for(site, round.model))

    def all_outcomes(self, test: dict[str, GroupCounts]) -> Tree:
        test = {site: self.federation.task.from_crossing(counts) for site, counts in test.items()}
        found = dict(self.outcome(test))
        for part in self.together[1:]:
            for key, value in part.outcome(test).items():
                found[f"{key}_of_{part.part_name}" if key in found else key] = value
        return found

    def fault_in(self, model: Weights, like: Weights) -> str | None:
        return first_mismatch(model, like)

    def snapshot(self) -> Tree:
        parts = {part.part_name: _state_of(part) for part in self.together[1:]}
        return _state_of(self) | ({PARTS: parts} if parts else {})

    def restore(self, snapshot: Tree) -> None:
        vars(self).update({name: value for name, value in snapshot.items() if name != PARTS})
        for part in self.together[1:]:
            vars(part).update(snapshot[PARTS][part.part_name])

    def _checked_update(self, site: str, validation: GroupCounts, sent: UpdateFields, spool: Spool) -> Update:
        """Raises ValueError unless the method and every part can use it."""
        federation, received = self.federation, self.round.model
        personal = federation.personal_of(received)
        shared = {name: array for name, array in received.items() if name not in personal}
        if fault := self.fault_in(sent.model, like=shared):
            raise ValueError(fault)
        if sent.training is None and any(each.needs_training_counts for each in self.together):
            raise ValueError("it has no training counts")
        extras: dict[Any, Any] = {}
        for each in self.together:
            extra = sent.extra if each is self else sent.parts.get(str(each.part_name))
            if each.Extra:
                extra = each.Extra.checked(
                    extra, {"groups": len(validation.n)}, federation.parameters_of(received)
                )
            extras[each.part_name] = extra
        model: Any = spool.keep(sent.model)
        update = Update(
            site=site,
            examples=federation.sizes[site],
            # Whole, so that no hook need know what is personal.
            model=ChainMap(model, personal) if personal else model,
            validation=validation,
            training=None if sent.training is None else self._counts(sent.training),
            extra=extras.pop(None),
            seconds=sent.seconds,
            parts=extras,
        )
        for each in self.together:
            each.check(*each.with_own_extra([update]))
        return update

    def _next_model(self, round: Round) -> Weights:
        if round.sums:
            model = self.step_server(round, round.updates, round.updates[0].model)
        else:
            model = self.aggregate(round, round.updates)
        for part in self.together[1:]:
            model = part.step_server(round, part.with_own_extra(round.updates), model)
        if fault := self.fault_in(model, like=round.model) or next(non_finite(model), None):
            raise RunFailed(
                f"Round {round.number}: the aggregated model is misshapen or not finite ({fault})."
            )
        return {**model, **self.federation.personal_of(round.model)}

    def _counts(self, tree: Tree) -> GroupCounts:
        return GroupCounts.from_tree(tree, len(self.federation.schema.groups))


def _state_of(hooks: ServerHooks) -> Tree:
    return {name: value for name, value in vars(hooks).items() if name not in NOT_STATE}


def to_record(model: Weights) -> ArrayRecord:
    return ArrayRecord({name: Array(array) for name, array in model.items()})


def to_weights(record: ArrayRecord) -> Weights:
    return {name: array.numpy() for name, array in record.items()}
