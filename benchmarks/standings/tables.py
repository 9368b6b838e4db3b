"""The results as Markdown."""

from collections.abc import Iterable, Iterator
from pathlib import Path

import numpy as np
from figures import DEFAULTS, Entry, difference, entries
from sets import SETS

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


def all_tables(results: Path) -> Iterator[str]:
    for name, chosen in SETS.items():
        if DEFAULTS in (found := entries(results, name)):
            yield f"## {chosen.title}\n"
            yield from table({method: overall(each, found[DEFAULTS]) for method, each in found.items()})
            yield from table({method: by_site(each) for method, each in found.items()})
