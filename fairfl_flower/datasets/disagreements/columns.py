"""Columns that a site lacks, or holds under another name."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from difflib import SequenceMatcher

from fairfl_flower.datasets.disagreements.finding import Disagreement, View
from fairfl_flower.datasets.disagreements.vocabularies import tell_of_one_thing
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.schema import Description
from fairfl_flower.datasets.summaries import column_keys

# Beyond so many pairs of unmatched names, the files have too little in common for any to be a near miss.
MAX_PAIRS = 10_000


def lined_up(
    descriptions: Mapping[str, Description],
) -> tuple[dict[str, dict[str, View]], list[Disagreement]]:
    """Column -> site -> its view. A near-named column stands under the others' name, to be compared too."""
    keys = column_keys(description.columns for description in descriptions.values())
    # A site without training rows tells of no column.
    held = {site: _views(each, keys) for site, each in descriptions.items() if each.columns}
    holders = Counter(key for own in held.values() for key in own)
    # The commoner name wins, and then the earlier site's.
    rank = {key: place for place, (key, _) in enumerate(holders.most_common())}
    first: dict[str, View] = {}
    for own in held.values():
        first = own | first
    renamed: dict[tuple[str, str], list[str]] = {}
    for site, own in held.items():
        lacking = {key: first[key] for key in holders if key not in own}
        extra = {key: view for key, view in own.items() if holders[key] < len(held)}
        for theirs, ours in _pairs(extra, lacking):
            if rank[ours] < rank[theirs] and not any(
                theirs in each and ours in each for each in held.values()
            ):
                renamed.setdefault((own[theirs].column.name, ours), []).append(site)
                own[ours] = own.pop(theirs)
    columns = {
        first[key].column.name: views
        for key in holders
        if (views := {site: own[key] for site, own in held.items() if key in own})
    }
    found = [_misnamed(theirs, first[ours].column.name, sites) for (theirs, ours), sites in renamed.items()]
    return columns, found + _absent(columns, list(held))


def _views(description: Description, keys: Mapping[str, str]) -> dict[str, View]:
    piles, noised = description.profile.piles if description.profile else {}, description.privacy is not None
    return {keys[each.name]: View(each, piles.get(each.name), noised) for each in description.columns}


def _pairs(extra: Mapping[str, View], lacking: Mapping[str, View]) -> list[tuple[str, str]]:
    """The likeliest first, each name once."""
    if len(extra) * len(lacking) > MAX_PAIRS:
        return []
    scored = [
        (
            _name_likeness(fold(one.column.name), fold(other.column.name)) + _value_likeness(one, other),
            theirs,
            ours,
        )
        for theirs, one in extra.items()
        for ours, other in lacking.items()
    ]
    # Values alone pair two columns only if no other pair of those columns is as alike.
    strong = [each for each in scored if each[0] >= 1]
    pairs: list[tuple[str, str]] = []
    for score, theirs, ours in sorted(strong, key=lambda each: -each[0]):
        rivals = sum(each[0] == score and (each[1] == theirs or each[2] == ours) for each in strong)
        if rivals == 1 and not any(theirs == one or ours == other for one, other in pairs):
            pairs.append((theirs, ours))
    return pairs


def _name_likeness(one: str, other: str) -> float:
    """1 or more for a shortening, initials, an added unit or a slip; otherwise 0."""
    words = sorted(
        (re.findall(r"[^\W_]+", name.replace("gender", "sex")) for name in (one, other)),
        key=lambda each: len("".join(each)),
    )
    short, long = map("".join, words)
    numbers = [re.findall("[0-9]+", name) for name in (short, long)]
    if not short or (all(numbers) and numbers[0] != numbers[1]):
        return 0
    ratio, letters = SequenceMatcher(None, short, long).ratio(), iter(long)
    shortened = short[0] == long[0] and len(short) > 1 and all(letter in letters for letter in short)
    return 1 + ratio if shortened or set(words[0]) <= set(words[1]) or ratio >= 0.8 else 0


def _value_likeness(one: View, other: View) -> float:
    """1 for the same categories or the same measurement, -2 for numbers against text, otherwise 0."""
    if {one.column.holds, other.column.holds} == {"numbers", "text"}:
        return 0 if one.codes or other.codes else -2
    if one.column.categories:
        return float(tell_of_one_thing(one.column.categories, other.column.categories))
    a, b = one.measured, other.measured
    spread = min(a.std, b.std)
    alike = abs(a.mean - b.mean) < 0.5 * spread and max(a.std, b.std) < 1.4 * spread
    return float(alike and abs(a.mean) > 2 * spread and not (one.codes or other.codes))


def _misnamed(theirs: str, ours: str, sites: Sequence[str]) -> Disagreement:
    text = (
        f"At {some(sites)} there is a column '{theirs}' but no '{ours}'. They are probably one column under "
        "two names. As it is, the model takes them for two."
    )
    return Disagreement("name", ours, tuple(sites), text, {"rename": {theirs: ours}})


def _absent(columns: Mapping[str, Mapping[str, View]], sites: Sequence[str]) -> list[Disagreement]:
    by_sites: dict[tuple[str, ...], list[str]] = {}
    for name, views in columns.items():
        if without := tuple(site for site in sites if site not in views):
            by_sites.setdefault(without, []).append(name)
    return [
        Disagreement(
            "absent",
            names[0],
            without,
            f"There is no column {some((f'{name!r}' for name in names), 20)} at {some(without)}, so it "
            "counts as missing in every row there. If it is there under another name, give that site a "
            "rename. If the model should not use it, list it in dataset.drop.",
        )
        for without, names in by_sites.items()
    ]
