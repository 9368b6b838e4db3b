"""What a run's summary says, in plain words."""

from collections import Counter
from dataclasses import dataclass

from fairfl_flower.report.formats import label, listed
from fairfl_flower.report.summary import Cell, Event, Summary

WORST_CELLS = 5
MAX_EVENTS = 15
ABSENCES = ("missing", "failed", "rejected")
EVENT_TITLES = {
    "floor": "A site's best group fell under its floor",
    "missing": "A site did not reply",
    "failed": "A site reported an error",
    "rejected": "A site's reply was rejected",
    "budget": "A site's privacy budget was spent",
    "idle": "No site trained",
    "lost": "Too few sites were left for a secure sum",
}


@dataclass
class WorstCell:
    group: str
    sites: list[str]
    cell: Cell


def worst_cells(summary: Summary, *, small: bool) -> list[WorstCell]:
    """The lowest TPRs under 100%, among the cells that are too small to judge or among the others.

    Sites with the same counts for a group share an entry.
    """
    alike: dict[tuple[float, int, str], WorstCell] = {}
    for name, site in summary.sites.items():
        for group, cell in site.groups.items():
            if cell.tpr is not None and cell.tpr < 1 and cell.small == small:
                alike.setdefault((cell.tpr, -(cell.n or 0), group), WorstCell(group, [], cell)).sites.append(
                    name
                )
    return [alike[key] for key in sorted(alike)[:WORST_CELLS]]


def events_by_kind(summary: Summary) -> dict[str, list[Event]]:
    kinds: dict[str, list[Event]] = {}
    for event in summary.events:
        kinds.setdefault(EVENT_TITLES.get(event.kind, label(event.kind)), []).append(event)
    return kinds


def absences(summary: Summary) -> list[str]:
    """For each site that dropped out of an exchange: when, and which groups no other site stands in for."""
    missed: dict[str, set[int]] = {}
    for event in summary.events:
        if event.kind in ABSENCES and event.site in summary.sites:
            missed.setdefault(event.site, set()).add(event.round)
    held = {name: _groups_held(summary, name) for name in summary.sites}
    holders = Counter(group for groups in held.values() for group in groups)
    only = {site: [group for group in held[site] if holders[group] == 1] for site in missed}

    def sentence(site: str) -> str:
        rounds = sorted(round for round in missed[site] if round <= summary.rounds_planned)
        when = [f"round{'s' * (len(rounds) > 1)} {listed(rounds, 8)}"] if rounds else []
        when += ["the final test"] * (len(rounds) < len(missed[site]))
        if only[site]:
            loss = f"No other site holds {listed((f'“{group}”' for group in only[site]), 8)}."
        elif held[site]:
            loss = "Each of its groups is also held by another site."
        else:
            loss = "Which groups it holds is not known."
        return f"{site} was left out of {listed(when)}. {loss}"

    return [sentence(site) for site in sorted(missed, key=lambda site: (not only[site], -len(missed[site])))]


def _groups_held(summary: Summary, name: str) -> list[str]:
    site = summary.sites[name]
    # A shared test set says nothing of what a site holds.
    tested = [] if summary.shared_test_set else [group for group, cell in site.groups.items() if cell.n]
    return list(dict.fromkeys([*site.groups_held, *tested]))
