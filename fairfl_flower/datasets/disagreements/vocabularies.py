"""Labels, levels and categories that the sites write differently."""

import re
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import median_low

from fairfl_flower.datasets.disagreements.finding import BLANK, Disagreement, View
from fairfl_flower.datasets.names import distinct, fold, in_order, some

# Site -> its names for a column's values.
Vocabularies = Mapping[str, Sequence[str]]

# Each family's meanings, and the usual words for each.
FAMILIES = [
    [set(words.split()) for words in family]
    for family in (
        (
            "1 yes y true t positive pos present ja oui si sí sim",
            "0 -1 no n false f negative neg absent nein non",
        ),
        ("f female woman women w weiblich femme", "m male man men männlich homme"),
        ("dead died deceased expired death", "alive survived survivor living"),
    )
]
# Fewer rows may lack a third code by chance.
MIN_ROWS_FOR_CODES = 20


def of_classes(label: str | None, classes: Vocabularies) -> Iterator[Disagreement]:
    for found in _compare(label or "", classes, fewest=1):
        yield replace(found, kind="labels", mend=found.mend if label else {})


def of_levels(name: str, levels: Vocabularies) -> Iterator[Disagreement]:
    for found in _compare(name, levels, fewest=2):
        yield replace(found, stops=False)


def of_feature(name: str, views: Mapping[str, View], levels: Vocabularies | None) -> Iterator[Disagreement]:
    """`levels` are those of the group attribute of that name, of which the sites tell even the rare ones."""
    holds = {view.column.holds for view in views.values()}
    numbers = [view for view in views.values() if view.column.holds == "numbers" and not view.is_constant]
    coded = all(view.codes and view.measured.count >= MIN_ROWS_FOR_CODES for view in numbers)
    if levels is None and "text" not in holds and not coded:
        return
    own = {site: view.column.categories or tuple(map(str, view.codes)) for site, view in views.items()}
    mixed = holds >= {"numbers", "text"}
    for found in _compare(name, levels or own, fewest=1 if mixed else 2):
        yield replace(found, stops=mixed)


def tell_of_one_thing(one: Collection[str], other: Collection[str]) -> bool:
    """Whether two columns' categories mean the same, and say more than yes or no."""
    one, other = set(map(fold, one)), set(map(fold, other))
    same = one == other or (len(one) == len(other) and bool(_translation(one, other)))
    return same and len(one) > 1 and _family(one, strays=0) is not FAMILIES[0]


def _compare(name: str, vocabularies: Vocabularies, fewest: int) -> Iterator[Disagreement]:
    """Unless they mean the same, names that no other site has count only from `fewest` on each side."""
    sites_by_names: dict[frozenset[str], list[str]] = {}
    for site, names in vocabularies.items():
        if names:
            sites_by_names.setdefault(frozenset(map(fold, names)), []).append(site)
    if not sites_by_names:
        return
    spelling = {fold(each): each for each in distinct(n for names in vocabularies.values() for n in names)}
    main, *strangers = _camps(sites_by_names)
    ours = frozenset().union(*main)
    subject = f"'{name}'" if name else "The label"

    def finding(sites: list[str], cause: str, recode: Mapping[str, str], **more: bool) -> Disagreement:
        theirs = in_order(each for site in sites for each in vocabularies[site])
        others = [site for names in main for site in sites_by_names[names] if site not in sites]
        there = in_order(each for site in others for each in vocabularies[site])
        contrast = f", but {some(there, 8)} at {some(others)}" if others else ""
        text = f"{subject} is {some(theirs, 8)} at {some(sites)}{contrast}. {cause}"
        recode = {spelling[old]: spelling.get(new, new) for old, new in sorted(recode.items())}
        return Disagreement(
            "levels", name, tuple(sites), text, {"recode": {name: recode}} if recode else {}, **more
        )

    def usual_size(camp: list[frozenset[str]]) -> int:
        """Sites that each hold one value, such as their kind of ward, differ without disagreeing."""
        return median_low(len(names) for names in camp for _ in sites_by_names[names])

    for camp in strangers:
        theirs = frozenset().union(*camp)
        sites = [site for names in camp for site in sites_by_names[names]]
        if recode := _translation(theirs, ours):
            cause = "They are probably the same values, written differently."
            yield finding(sites, cause, recode, suits_all=True, stops=True)
        elif min(usual_size(camp), usual_size(main)) >= fewest:
            blanks = dict.fromkeys(theirs, BLANK) if len(theirs) <= min(len(ours), 8) else {}
            yield finding(sites, "No value is shared, so they may be coded differently.", blanks, stops=True)
    yield from (
        finding(sites, cause, recode, **more)
        for sites, cause, recode, more in _within_camp({names: sites_by_names[names] for names in main})
    )


def _within_camp(
    sites_by_names: Mapping[frozenset[str], list[str]],
) -> Iterator[tuple[list[str], str, dict[str, str], dict[str, bool]]]:
    """Sites that share some values may still write others differently, or number them from another start."""
    holders: Counter[str] = Counter()
    for names, sites in sites_by_names.items():
        holders.update(dict.fromkeys(sorted(names), len(sites)))
    commonest: dict[object, str] = {}
    recode, family = {}, _family(holders, strays=1)
    for name, _ in holders.most_common():
        if (kept := commonest.setdefault(_meaning(name, family), name)) != name:
            recode[name] = kept
    # Where one site holds both, -1 and 0 are two values.
    if any({"-1", "0"} <= names for names in sites_by_names):
        recode = {old: new for old, new in recode.items() if "-1" not in (old, new)}
    if recode:
        sites = [site for names, own in sites_by_names.items() if names & recode.keys() for site in own]
        cause = "Some of these are probably one value, written in two ways."
        yield sites, cause, recode, {"suits_all": True, "stops": len(set(recode.values())) > 1}
    elif not any(names == holders.keys() for names in sites_by_names):
        usual = max(sites_by_names, key=lambda names: len(sites_by_names[names]))
        for names, sites in sites_by_names.items():
            if {_first_code(names), _first_code(usual)} == {0, 1} and len(names) == len(usual):
                yield sites, "The codes probably start at another number.", dict.fromkeys(names, BLANK), {}


def _camps(sites_by_names: Mapping[frozenset[str], list[str]]) -> list[list[frozenset[str]]]:
    """The vocabularies, joined wherever they share a name. First the camp of most sites, or the earlier."""
    order = {names: place for place, names in enumerate(sites_by_names)}
    camps: list[tuple[frozenset[str], list[frozenset[str]]]] = []
    for names in sites_by_names:
        joined = [camp for camp in camps if camp[0] & names]
        camps = [camp for camp in camps if not camp[0] & names]
        members = [*(member for _, each in joined for member in each), names]
        camps.append((names.union(*(union for union, _ in joined)), members))
    return sorted(
        (sorted(members, key=order.__getitem__) for _, members in camps),
        key=lambda members: (-sum(len(sites_by_names[each]) for each in members), order[members[0]]),
    )


def _translation(theirs: Collection[str], ours: Collection[str]) -> dict[str, str]:
    """Each of their names as one of ours, by meaning or as a shortening. Empty unless all are certain."""
    family, found = _family([*theirs, *ours], strays=0), {}
    for name in theirs:
        matches = [each for each in ours if _meaning(each, family) == _meaning(name, family)] or [
            each for each in ours if _shortens(name, each) or _shortens(each, name)
        ]
        if len(matches) != 1:
            return {}
        found[name] = matches[0]
    return found if len(set(found.values())) == len(found) else {}


def _family(names: Collection[str], strays: int) -> list[set[str]]:
    """The one that holds all the names but for `strays`, which may not be codes. It tells what 'f' means."""
    for family in FAMILIES:
        outside = [name for name in names if not any(name in words for words in family)]
        if len(outside) <= strays and not any(map(str.isdigit, outside)):
            return family
    return []


def _meaning(name: str, family: Sequence[set[str]]) -> object:
    meant = next((place for place, words in enumerate(family) if name in words), None)
    # Signs and decimal points tell values apart, as in A+ and A-.
    return re.sub(r"(?<=[^\W\d])[ _./-]+(?=[^\W\d])|\.$", "", name) if meant is None else meant


def _shortens(short: str, long: str) -> bool:
    return short.rstrip(".").isalpha() and long.startswith(short.rstrip("."))


def _first_code(names: Collection[str]) -> int | None:
    """0 or 1, if the names count up from it."""
    return next((k for k in (0, 1) if set(names) == set(map(str, range(k, k + len(names))))), None)
