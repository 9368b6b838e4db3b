"""The results as Markdown."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from figures import DEFAULTS, Entry, difference, entries, strongest_baseline
from sets import FIRST_VERSION, METHODS, OURS, REAL, SETS

# For the worst group by each of several attributes.
FEWEST_IN_A_GROUP = 30


def row(cells: Iterable[str]) -> str:
    return f"| {' | '.join(cells)} |"


def table(columns: dict[str, dict[str, str]]) -> Iterator[str]:
    """From each method's cells by heading."""
    headings = ["Method", *next(iter(columns.values()))]
    yield from (row(headings), row(["---"] * len(headings)))
    yield from (row([method, *cells.values()]) for method, cells in columns.items())
    yield ""


def overall(entry: Entry, ours: Entry) -> dict[str, str]:
    def with_lead(title: str, figure) -> dict[str, str]:
        lead = "" if entry is ours else " ({:+.1f} ± {:.1f})".format(*difference(ours, entry, figure))
        return {title: f"{figure(entry):.1f}{lead}"}

    cells = with_lead("Worst cell", Entry.worst_cell) | with_lead("Worst group", Entry.worst_group)
    for number, attribute in list(enumerate(SETS[entry.name].attributes))[1:]:
        cells[f"By {attribute}"] = f"{entry.worst_group(attribute=number, fewest=FEWEST_IN_A_GROUP):.1f}"
    cells |= with_lead("Accuracy", Entry.accuracy)
    return cells if np.isnan(ours.auc) else cells | {"AUC": f"{entry.auc:.3f}"}


def by_site(entry: Entry) -> dict[str, str]:
    return {site: "{:.1f} / {:.1f}".format(*figures) for site, figures in entry.by_site().iterrows()}


def side_by_side(sets: dict[str, dict[str, Entry]]) -> Iterator[str]:
    """The worst cell and the accuracy, with a column for each set."""

    def cell(entry: Entry | None) -> str:
        return f"{entry.worst_cell():.1f} / {entry.accuracy():.1f}" if entry else ""

    def lead(found: dict[str, Entry]) -> str:
        rival = found[strongest_baseline(found)]
        return "{:+.1f} ± {:.1f}".format(*difference(found[DEFAULTS], rival, Entry.worst_cell))

    titles = {FIRST_VERSION: "MWR+, `version: 1`", OURS: "MWR+, tuned", DEFAULTS: "**MWR+, defaults**"}
    rows = {
        titles.get(method, f"`{method}`"): {title: cell(found.get(method)) for title, found in sets.items()}
        for method in (*METHODS, DEFAULTS)
        if any(method in found for found in sets.values())
    }
    return table(rows | {"Its lead in the worst cell": {title: lead(found) for title, found in sets.items()}})


def all_tables(results: Path) -> Iterator[str]:
    ended = {name: found for name in SETS if DEFAULTS in (found := entries(results, name))}
    private = [name for name in SETS if "privacy.epsilon" in SETS[name].settings]
    simulated = [name for name in SETS if name not in (*REAL, *private)]
    for names in (REAL, simulated, private):
        sets = {SETS[name].title: ended[name] for name in names if "fedavg" in ended.get(name, ())}
        if sets:
            yield from side_by_side(sets)
    for name, found in ended.items():
        yield f"## {SETS[name].title}\n"
        yield from table({method: overall(each, found[DEFAULTS]) for method, each in found.items()})
        yield from table({method: by_site(each) for method, each in found.items()})
