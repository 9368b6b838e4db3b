"""An evaluation against the run that it tests: how each site's inputs and results have moved."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

from fairfl_flower.datasets.drift.by_site import moves
from fairfl_flower.datasets.drift.usual import Usual
from fairfl_flower.datasets.schema import Description, Schema
from fairfl_flower.metrics.intervals import wilson
from fairfl_flower.tasks import task_of
from fairfl_flower.trees import Tree

FIGURES = ("auc", "dice")
# Stands for the run's sites together.
POOLED = ""


def results_to_keep(summary: Tree) -> Tree:
    """Of the run's test, by site."""
    entries = {**summary["sites"], **({POOLED: summary["overall"]} if summary.get("overall") else {})}
    return {
        site: {key: entry.get(key) for key in (*FIGURES, "ci", "count_noise")}
        | {
            "groups": {
                name: {key: cell[key] for key in ("n", "correct")} for name, cell in entry["groups"].items()
            }
        }
        for site, entry in entries.items()
    }


def drift(
    schema: Schema,
    usual: Usual,
    trained_on: Mapping[str, Description],
    results: Tree,
    descriptions: Mapping[str, Description],
    tested: Tree,
) -> Tree:
    """A site of the run is set against itself, and any other against all. `tested`: the summary's sites."""
    found = {}
    # Gaps count whether or not the model has an input for them.
    features = tuple(each.model_copy(update={"flags_missing": True}) for each in schema.features)
    as_told, total = (
        schema.model_copy(update={"features": features}),
        sum(v.examples for v in trained_on.values()),
    )
    for site, view in descriptions.items():
        inputs: list[Tree] = []
        own = trained_on.get(site)
        if view.examples and not view.privacy:
            then = Usual.of(as_told, [own], noised=False) if own and not own.privacy else usual
            rows = own.examples if own else total, view.examples
            inputs = moves(then, Usual.of(as_told, [view], noised=False), rows, is_table=bool(features))
        before = results.get(site, results.get(POOLED))
        found[site] = {
            "against": "itself" if site in results else "all sites",
            "inputs": inputs,
            "results": list(_results(schema, before, tested[site])) if before else [],
        }
    return found


def _results(schema: Schema, then: Tree, now: Tree) -> Iterator[Tree]:
    for key in FIGURES:
        pairs: list[Any] = [(each.get(key), (each.get("ci") or {}).get(key)) for each in (then, now)]
        if all(value is not None and bounds for value, bounds in pairs):
            yield _change(key, None, *((value, *bounds) for value, bounds in pairs))
    # Groups go by outcome first, whatever the attributes were then and are now.
    outcomes, named = task_of(schema).outcomes, []
    for entry in (then, now):
        cells, size = list(entry["groups"].values()), len(entry["groups"]) // len(outcomes)
        parts = {name: cells[k * size : (k + 1) * size] for k, name in enumerate(outcomes)}
        parts |= {name: [cell] for name, cell in entry["groups"].items()}
        named.append({name: _rate(own, entry.get("count_noise") or 0) for name, own in parts.items()})
    for name, after in named[1].items():
        if after and (before := named[0].get(name)):
            yield _change("tpr", name, before, after)


def _rate(cells: list[Tree], noise: float) -> tuple[float, float, float] | None:
    """With its interval."""
    if any(cell["n"] is None for cell in cells) or not (n := sum(cell["n"] for cell in cells)):
        return None
    correct = sum(cell["correct"] for cell in cells)
    low, high = wilson(correct, n, noise=noise * math.sqrt(len(cells)))
    return correct / n, float(low), float(high)


def _change(figure: str, group: str | None, then: tuple[float, ...], now: tuple[float, ...]) -> Tree:
    """Newcombe's interval for a difference, from each figure's own."""
    change = now[0] - then[0]
    low = change - math.hypot(now[0] - now[1], then[2] - then[0])
    high = change + math.hypot(now[2] - now[0], then[0] - then[1])
    return {
        "figure": figure,
        "group": group,
        "then": then[0],
        "now": now[0],
        "change": change,
        "ci": [low, high],
    }
