"""The files that a run leaves for people and programs."""

import json
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import lru_cache, reduce
from itertools import compress
from operator import add
from typing import Any

import numpy as np
import safetensors.numpy

from fairfl_flower.clients.closing import positive_of
from fairfl_flower.clients.personal import site_model_file
from fairfl_flower.federation.method import Method
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.fairness import (
    METRICS,
    AgainstGuessing,
    balanced_accuracy,
    reported_only,
    site_metrics,
)
from fairfl_flower.metrics.levels import with_missing
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.models import conversion_notes
from fairfl_flower.protocol.receipt import PUBLIC, Receipt
from fairfl_flower.protocol.sums import ALL_SITES
from fairfl_flower.runtime.cross_check import disagreements_in
from fairfl_flower.runtime.personal_models import is_personal, personal_notes, simulated_personal_models
from fairfl_flower.runtime.run_folder import RunFolder
from fairfl_flower.spreadsheet import write_csv
from fairfl_flower.storage import RUN_VERSION, write_atomically
from fairfl_flower.tasks import task_of
from fairfl_flower.trees import Tree, Weights

WITH_OFFSETS = (
    "Each site's test results include its own logit offsets, fitted on its validation split. "
    "To apply them, give --site to predict or export."
)
BY_ATTRIBUTE = (
    "The method steered by each attribute apart, so the validation curves are over those groups. The test "
    "results are by the attributes' crossing."
)
IF_GUESSING = (
    " If the validation loss did not fall, try a lower training.lr; if it was still falling, more rounds."
)


@dataclass(frozen=True)
class Standing:
    strategy: Method
    model: Weights
    # Every site's training examples: 0 at one that is only tested.
    sizes: dict[str, int]
    tested: dict[str, SiteResults]
    rounds_completed: int
    shared_test_set: bool
    notes: list[str]
    # What the private sites' descriptions cost them.
    receipts: dict[str, Receipt]
    cost: dict[str, float]
    # For the summary, beside what the folder's journals hold.
    events: list[Tree] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    entries: Tree = field(default_factory=dict)


def write_results(
    folder: RunFolder,
    standing: Standing,
    *,
    outcome: Tree | None = None,
    error: str | None = None,
    complete: Callable[[Tree], None] = lambda summary: None,
) -> None:
    """`complete` comes once the model is written, and may add to the summary."""
    summary = _summary(folder, standing, outcome or {}, error)
    _write_models(folder, standing, personal=error is None)
    write_atomically(
        folder.path / "schema.json", standing.strategy.federation.schema.crossed().model_dump_json(indent=1)
    )
    write_csv(
        folder.path / "groups.csv",
        ["site", "group", "n", "correct", "tpr", "ci_low", "ci_high", "auc", "fpr"],
        _cells(summary),
    )
    history_columns = [
        "round",
        "site",
        "n",
        "loss",
        *METRICS,
        "balanced_accuracy",
        "trained",
        "simulated_seconds",
        *(f"reported_{metric}" for metric in METRICS),
    ]
    write_csv(folder.path / "history.csv", history_columns, _history(folder, standing))
    write_csv(folder.path / "traces.csv", ["round", "quantity", "site", "group", "value"], _traces(folder))
    complete(summary)
    # Last, because its status says that the rest is whole.
    write_atomically(folder.path / "summary.json", json.dumps(_plain(summary), indent=1, allow_nan=False))


def _summary(folder: RunFolder, standing: Standing, outcome: Tree, error: str | None) -> Tree:
    experiment, federation = folder.experiment, standing.strategy.federation
    schema, closing, tested = federation.schema.crossed(), standing.strategy.round, standing.tested
    groups, classes, task = schema.groups, len(schema.classes), task_of(schema)
    untested = SiteResults(GroupCounts(*np.zeros((3, len(groups)), np.int64)))
    pooled = reduce(add, tested.values()) if tested else untested
    held = _groups_held(folder, standing, len(groups))
    decision = experiment.decision
    positive = (
        positive_of(decision, schema)
        if decision and decision.positive
        else task.positive_class(pooled.counts)
    )
    attributes = {
        each.name: with_missing(each.name, each.levels)[: len(each.titles)] for each in schema.attributes
    }
    # Copies of one test set are not more examples, so they are never pooled.
    overall = task.summary(pooled, attributes, positive) if tested and not standing.shared_test_set else None
    notes = (
        conversion_notes(experiment.model, schema.shape, classes, schema.task)
        + [BY_ATTRIBUTE] * federation.schema.apart
    )
    judged = task.against_guessing(pooled.counts, len(tested) if standing.shared_test_set else 1)
    decided = None
    if decision and decision.is_fitted:
        rule = closing.rule and closing.rule.model_dump()
        decided = decision.model_dump() | {
            "positive": None if positive is None else schema.classes[positive],
            "rule": rule,
        }
    return {
        "format_version": RUN_VERSION,
        "status": "failed" if error else "completed",
        "error": error,
        "strategy": experiment.strategy.name,
        "with": list(experiment.strategy.parts),
        "personal": is_personal(standing.strategy),
        "has_global_model": not federation.personal,
        "dataset": experiment.dataset.name,
        "model": experiment.model.name,
        "seed": experiment.seed,
        "rounds_completed": standing.rounds_completed,
        "rounds_planned": experiment.training.rounds,
        "shared_test_set": standing.shared_test_set,
        "task": schema.task,
        "label": experiment.dataset.label,
        "positive_class": None if positive is None else schema.classes[positive],
        "audit": list(pooled.audits),
        "comparator": experiment.dataset.comparator,
        "decision": decided,
        "sites": {
            site: {
                "training_examples": size,
                "groups_held": list(compress(groups, held[site])),
                **task.summary(tested.get(site, untested), attributes, positive),
                **({"adapted": True} if site in closing.adapted else {}),
                "logit_offsets": closing.offsets.get(site) or None,
                "decision": closing.rules[site].model_dump() if site in closing.rules else None,
            }
            for site, size in standing.sizes.items()
        },
        "overall": overall,
        "beats_guessing": judged and judged.beats,
        "warnings": ([_guessing(judged, not folder.is_evaluation)] if judged and not judged.beats else [])
        + standing.warnings
        + closing.warnings
        + disagreements_in(folder),
        "privacy": _privacy(folder, standing),
        **_secure_aggregation(standing),
        "outcome": outcome,
        "events": standing.events + [event for journal in folder.journals() for event in journal["events"]],
        "notes": standing.notes
        + notes
        + personal_notes(folder, standing.strategy)
        + [WITH_OFFSETS] * (experiment.training.site_offsets and not folder.is_evaluation),
        "cost": standing.cost,
        **standing.entries,
    }


def _groups_held(folder: RunFolder, standing: Standing, count: int) -> dict[str, np.ndarray]:
    held = {site: np.zeros(count, bool) for site in standing.sizes}
    if standing.strategy.summed and standing.shared_test_set:
        return held
    if standing.strategy.federation.schema.apart or standing.strategy.summed:
        # Only the test is counted by these groups, or by site.
        return held | {site: each.counts.held for site, each in standing.tested.items()}
    for journal in folder.journals():
        for site, counts in journal["validation"].items():
            held[site] |= np.array(counts["n"]) > 0
    return held


def _guessing(judged: AgainstGuessing, trained: bool) -> str:
    return (
        "As far as the test examples can tell, the model is no better than always guessing one class: its "
        f"balanced accuracy over all sites is {judged.model:.1%}, and guessing gives {judged.guessing:.1%}."
    ) + IF_GUESSING * trained


def _privacy(folder: RunFolder, standing: Standing) -> Tree:
    """Each site's last word on what it has spent."""
    settings, strategy = folder.experiment.privacy, standing.strategy
    receipts = {site: receipt.model_dump() for site, receipt in standing.receipts.items()}
    for journal in folder.journals():
        receipts |= journal.get("privacy", {})
    sends_likelihoods = any(each.releases_likelihoods for each in strategy.together)
    unprotected = {
        "epsilon": None,
        "delta": None,
        "likelihood_epsilon": settings.likelihood_epsilon if sends_likelihoods else None,
    }
    terms = {"unit": settings.unit, "public": PUBLIC}
    return {
        site: unprotected | (receipts[site] | terms if site in receipts else {}) for site in standing.sizes
    }


def _secure_aggregation(standing: Standing) -> Tree:
    if not standing.strategy.summed:
        return {}
    withheld, pooled = standing.strategy.round.withheld, ALL_SITES in standing.tested
    adapted = {"adapted": count} if (count := standing.strategy.round.adapted_in_sum) else {}
    return {"secure_aggregation": {"withheld": withheld, "withheld_in_overall": pooled, **adapted}}


def _write_models(folder: RunFolder, standing: Standing, personal: bool) -> None:
    frozen = standing.strategy.federation.frozen
    models: dict[str, Weights] = {"model.safetensors": {**frozen, **standing.model}}
    for site in standing.strategy.federation.sites if personal else ():
        if (own := standing.strategy.model_for(site, standing.model)) is not standing.model:
            models[site_model_file(site)] = {**frozen, **own}
    if personal:
        models |= {site_model_file(site): own for site, own in simulated_personal_models(folder)}
    for name, model in models.items():
        contiguous = {key: np.asarray(array, order="C") for key, array in model.items()}
        write_atomically(folder.path / name, safetensors.numpy.save(contiguous))


def _cells(summary: Tree) -> Iterator[Tree]:
    for site, results in summary["sites"].items():
        for group, cell in results["groups"].items():
            low, high = cell["ci"] or (None, None)
            yield {"site": site, "group": group, **cell, "ci_low": low, "ci_high": high}


def _history(folder: RunFolder, standing: Standing) -> Iterator[Tree]:
    """A round's validation results describe the model of the round before, and are filed under that."""
    seconds: dict[str, float] = {}
    federation = standing.strategy.federation
    most_groups = federation.task.most_groups if federation.schema.apart else 1

    @lru_cache(maxsize=4096)
    def rates(n: tuple[int, ...], correct: tuple[float, ...], withheld: tuple[bool, ...]) -> Tree:
        """Small sites have the same counts again and again."""
        tree = {"n": n, "correct": correct, "loss": n} | ({"withheld": withheld} if withheld else {})
        counts = GroupCounts.from_tree(tree, len(n))
        return {
            "n": counts.n.sum() // most_groups,
            **site_metrics(counts),
            **{f"reported_{key}": rate for key, rate in (reported_only(counts) or {}).items()},
            "balanced_accuracy": balanced_accuracy(counts, len(federation.task.outcomes)),
        }

    for journal in folder.journals(first=1):
        for site in journal["validation"] | seconds:
            trained = bool(seconds) if site == ALL_SITES else site in seconds
            row = {"round": journal["round"] - 1, "site": site, "trained": int(trained)}
            if tree := journal["validation"].get(site):
                row |= rates(*(tuple(tree.get(key, ())) for key in ("n", "correct", "withheld")))
                row["loss"] = GroupCounts.from_tree(tree, len(tree["n"])).mean_loss
            yield row | {"simulated_seconds": seconds.get(site)}
        seconds = journal["seconds"]


def _traces(folder: RunFolder) -> Iterator[Tree]:
    for journal in folder.journals():
        for quantity, site, group, value in journal["traces"]:
            yield {
                "round": journal["round"],
                "quantity": quantity,
                "site": site,
                "group": group,
                "value": value,
            }


def _plain(node: Any) -> Any:
    """JSON's own types, with null for what is undefined."""
    if isinstance(node, np.ndarray | np.generic):
        node = node.tolist()
    if isinstance(node, dict):
        return {key: _plain(value) for key, value in node.items()}
    if isinstance(node, list | tuple):
        return [_plain(item) for item in node]
    return None if isinstance(node, float) and not np.isfinite(node) else node
