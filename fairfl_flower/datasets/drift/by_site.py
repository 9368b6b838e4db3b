"""How far a site's inputs have moved since training, from what it told then and now."""

import math
from collections.abc import Iterator

from fairfl_flower.datasets.drift.usual import Usual
from fairfl_flower.datasets.names import fold
from fairfl_flower.datasets.traits import LOGARITHMIC
from fairfl_flower.trees import Tree

# A move is clear if, less so many standard errors, it is still of Cohen's "small" size.
ERRORS, SMALL = 3, 0.2
# The clear moves are kept, and enough of the next largest.
FEWEST_KEPT, MOST_KEPT = 3, 20


def moves(then: Usual, now: Usual, rows: tuple[int, int], *, is_table: bool) -> list[Tree]:
    """The largest first. `size` is in standard deviations, or for a share Cohen's h."""
    found = sorted(
        _moves(then, now, rows, is_table), key=lambda each: (not each["clear"], -abs(each["size"]))
    )
    return found[: min(max(sum(each["clear"] for each in found), FEWEST_KEPT), MOST_KEPT)]


def _moves(then: Usual, now: Usual, rows: tuple[int, int], is_table: bool) -> Iterator[Tree]:
    def move(
        name: str, measure: str, values: tuple[float, float], size: float, counts: tuple[float, float]
    ) -> Tree:
        error = math.sqrt(sum(1 / count for count in counts if count))
        clear = abs(size) - ERRORS * error > SMALL
        return {
            "input": name,
            "measure": measure,
            "then": values[0],
            "now": values[1],
            "size": size,
            "clear": clear,
        }

    def of_share(name: str, measure: str, before: float, after: float) -> Tree:
        size = 2 * (math.asin(math.sqrt(min(after, 1))) - math.asin(math.sqrt(min(before, 1))))
        return move(name, measure, (before, after), size, rows)

    for name, numbers in now.numbers.items():
        if name in then.numbers and (after := numbers.moments).count:
            before = then.numbers[name].moments
            size, values = (after.mean - before.mean) / before.scale, (before.mean, after.mean)
            widening = max(after.std / before.scale, 1) ** 2
            if not is_table and name in LOGARITHMIC:
                values = 10 ** min(before.mean, 300), 10 ** min(after.mean, 300)
            yield move(name, "mean", values, size, (before.count, after.count / widening))
    for name, gaps in now.gaps.items():
        if name in then.gaps and (gaps.overall or then.gaps[name].overall):
            yield of_share(name, "missing", then.gaps[name].overall, gaps.overall)
    for name, categories in now.categories.items():
        if categories.shares and name in then.categories and (shares := then.categories[name].shares):
            old, new = ({fold(k): share for k, share in own.items()} for own in (shares, categories.shares))
            each = []
            for level in shares | categories.shares:
                was, has = old.get(fold(level), 0), new.get(fold(level), 0)
                # An untold category may be among the rare rows, so only a move beyond them is sure.
                least = (
                    was or min(has, then.categories[name].rare),
                    has or min(was, categories.rare),
                )
                each.append(of_share(f"{name} = {level}", "share", *least) | {"then": was, "now": has})
            yield max(each, key=lambda found: abs(found["size"]))
