"""A round, and the close of a run, under secure aggregation. The hooks get one update: that of all sites."""

from collections.abc import Sequence

import numpy as np
from flwr.app import MessageType

from fairfl_flower.errors import RunFailed
from fairfl_flower.federation.method import Method
from fairfl_flower.federation.round import Round, without_round
from fairfl_flower.federation.secure_sums import Question, TooFewLeft, Total
from fairfl_flower.federation.updates import Update, first_mismatch
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.summable import counts_from_sum, results_from_sum
from fairfl_flower.protocol.sums import ALL_SITES
from fairfl_flower.security.secagg.group import MIN_SITES
from fairfl_flower.trees import Tree, Weights


def train_by_sums(method: Method, round: Round) -> Weights:
    """The next model. Sites that are not selected sit the round out, since they could hide no update."""
    federation = method.federation
    method.choose_sites(round)
    if len(round.selected) < MIN_SITES:
        raise RunFailed(f"Round {round.number}: secure aggregation needs {MIN_SITES} selected sites or more.")
    weigher = method.weigher

    def terms(roster: list[str]) -> Tree:
        weights = {site: float(weigher.averaging_weight(round, site)) for site in roster}
        if not any(weights.values()):
            weights = {site: federation.sizes[site] for site in roster}
        return {"weights": weights, "parameters": federation.parameters}

    question = Question(
        "round",
        MessageType.TRAIN,
        lambda site: method.train_request(round, site, selected=True),
        round.model,
        terms,
        again=len(round.selected) == len(federation.sizes),
    )
    try:
        total = round.add_up(question, round.selected)
    except TooFewLeft as reason:
        round.event(None, "lost", f"{without_round(reason)} The model is unchanged")
    else:
        round.validation = {ALL_SITES: _counts(round, total.wide["validation"])}
        round.seconds = total.seconds
        if total.wide["weight"] > 0:
            round.updates = [_pooled_update(method, round, total)]
    return method.conclude(round)


def _pooled_update(method: Method, round: Round, total: Total) -> Update:
    weight, federation = float(total.wide["weight"]), method.federation
    changes = total.wide["changes"] | total.narrow["changes"]
    model = dict(federation.personal_of(round.model))
    for name, change in changes.items():
        mean = (received := round.model[name]) + change / weight
        model[name] = np.asarray(mean if received.dtype.kind == "f" else np.rint(mean), received.dtype)
    if fault := first_mismatch(model, round.model):
        raise RunFailed(f"Round {round.number}: the sum of the updates is misshapen ({fault}).")
    extra, *others = (
        summed | {key: _divided(each, weight) for key, each in averaged.items()}
        for summed, averaged in zip(total.wide["extras"], total.narrow["extras"], strict=True)
    )
    return Update(
        site=ALL_SITES,
        examples=sum(federation.sizes[site] for site in total.sites),
        model={name: model[name] for name in round.model},
        validation=round.validation[ALL_SITES],
        training=total.wide["training"] and _counts(round, total.wide["training"]),
        extra=extra,
        seconds=max(total.seconds.values()),
        parts={str(part.part_name): each for part, each in zip(method.together[1:], others, strict=True)},
        summed_over=tuple(total.sites),
    )


def _divided(arrays: Weights, weight: float) -> Weights:
    return {name: np.asarray(each / weight) for name, each in arrays.items()}


def close_by_sums(round: Round, *, pools_tests: bool) -> None:
    """After the test: the last model's validation counts, and the test results that sites withhold."""
    answered = [site for site in round.federation.sites if site in round.results or site in round.withheld]
    again = pools_tests and round.withheld == answered
    if total := _closing_sum(round, "validation", answered, again=again):
        round.validation = {ALL_SITES: _counts(round, total.wide)}
    if pools_tests and (total := _closing_sum(round, "test", round.withheld, again=False)):
        round.results[ALL_SITES] = results_from_sum(total.wide, len(total.sites))
        round.adapted_in_sum = int(total.wide["adapted"])


def _closing_sum(round: Round, split: str, sites: Sequence[str], *, again: bool) -> Total | None:
    if len(sites) < MIN_SITES:
        return None
    question = Question(
        split, MessageType.EVALUATE, lambda _: {}, terms=lambda _: {"split": split}, again=again
    )
    return round.try_adding_up(f"the {split} counts", question, sites)


def _counts(round: Round, total: Tree) -> GroupCounts:
    return counts_from_sum(total, len(round.federation.schema.groups))
