"""Whether a column of new values has shifted as a whole, and why.

Only a mean and a spread are known of training, so each test takes the likeliest distribution that has them.
That keeps a small batch, or a skewed column, from raising a warning by chance.
"""

from collections.abc import Iterator, Mapping

import numpy as np
from scipy.special import bdtrc

from fairfl_flower.datasets import traits
from fairfl_flower.datasets.disagreements.measurements import in_another_unit, spread_of, times
from fairfl_flower.datasets.drift.usual import Gaps, Numbers
from fairfl_flower.datasets.profiles import MARKS, piles_in
from fairfl_flower.datasets.summaries import Moments

# What chance would bring about more often than this, for one column of one batch, is no warning.
CHANCE = 1e-6
# A shift of the whole takes so many values, or fewer if they are out of range, and this share of them.
FEWEST, FEWEST_OUT_OF_RANGE, LEAST_SHARE = 5, 3, 0.1
# Training might have held a mark in this share of the rows, without any site telling of it.
UNTOLD_MARKS = 0.02
FEWEST_CONSTANT = 20


def is_beyond_chance(count: int, of: int, share: float) -> bool:
    return count > 0 and bdtrc(count - 1, of, min(share, 1)) < CHANCE


def of_columns(
    columns: Mapping[str, np.ndarray], usual: Mapping[str, Numbers], noised: bool
) -> Iterator[str]:
    """Of each column's filled cells. An export writes one mark in many columns, so those share a warning."""
    marked: dict[int, list[str]] = {}
    for name, values in columns.items():
        marks = _marks(values, usual[name], noised)
        for mark in marks:
            marked.setdefault(mark, []).append(
                f"'{name}' ({(values == mark).sum():,} of {len(values):,} cells)"
            )
        yield from _of_measured(name, values[~np.isin(values, marks)], usual[name], noised)
    for mark, names in marked.items():
        yield (
            f"{', '.join(names)} {'hold' if len(names) > 1 else 'holds'} {mark}, unlike in training. That "
            "probably marks a value that was not measured. Leave those cells empty, or list "
            f"{mark} in dataset.missing."
        )


def _of_measured(name: str, values: np.ndarray, usual: Numbers, noised: bool) -> Iterator[str]:
    moments = usual.moments
    if len(values) >= FEWEST_CONSTANT and not np.ptp(values) and moments.mean > 2 * moments.std > 6:
        yield (
            f"'{name}' is {values[0]:.12g} in every filled row, but had {spread_of(moments)} in training. "
            "It was probably filled in, and not measured."
        )
    elif (far := _shifted(values, usual, noised)) is not None:
        # A file may mix two units.
        shown = far if usual.limits[0] > far.max() or far.min() > usual.limits[1] else values
        where = f" in {len(shown):,} of {len(values):,} filled rows" * (len(shown) < len(values))
        cause = in_another_unit(name, Moments.of(shown), moments) or (
            "Check its unit and its coding, or whether these are other kinds of patients."
        )
        yield (
            f"'{name}' has {spread_of(Moments.of(shown))}{where}, but had {spread_of(moments)} in training. "
            f"{cause}"
        )


def of_gaps(name: str, empty: int, rows: int, usual: Gaps | None) -> Iterator[str]:
    if usual is None or not empty:
        return
    worst = usual.at_worst_site
    if not worst and empty >= LEAST_SHARE * rows:
        yield f"'{name}' is empty in {empty:,} of {rows:,} rows, but never was in training."
    elif worst and is_beyond_chance(empty, rows, min(2 * worst + LEAST_SHARE, (1 + worst) / 2)):
        yield (
            f"'{name}' is empty in {empty:,} of {rows:,} rows, but was in {usual.overall:.0%} of those in "
            "training. It was probably lost in the export, or is no longer recorded."
        )


def of_traits(found: dict[str, np.ndarray], usual: dict[str, Numbers], kind: str) -> Iterator[str]:
    # By how much each has moved.
    moves = {
        name: float(np.median(far)) - numbers.moments.mean
        for name, numbers in usual.items()
        if name in found
        and (far := _shifted(found[name][np.isfinite(found[name])], numbers, noised=False)) is not None
    }
    for name, move in moves.items():
        before = usual[name].moments.mean
        change = (
            f"{times(10**move)} than"
            if name in traits.LOGARITHMIC
            else f"about {before + move:.3g}, and was {before:.3g}"
        )
        yield f"The {kind}s' {name} is {change} in training. {_cause(name, moves, usual, kind)}"


def _cause(name: str, moves: dict[str, float], usual: dict[str, Numbers], kind: str) -> str:
    centre = usual[traits.CENTRE].moments.mean if traits.CENTRE in moves else 0
    if centre * (centre + moves.get(traits.CENTRE, 0)) < 0 and name in (traits.BRIGHTNESS, traits.CENTRE):
        return "They are probably inverted."
    if name == traits.GRAIN:
        smoother = "blurred or enlarged" if kind == "image" else "filtered, or sampled at another rate"
        return f"They are probably {'noisier' if moves[name] > 0 else smoother}."
    if name == traits.COLOUR:
        return "They probably come from another camera, or one set is grey."
    if kind == "signal":
        is_scaled = name == traits.AMPLITUDE or traits.AMPLITUDE in moves
        return "Check their units, such as uV against mV." if is_scaled else "Check their zero level."
    return "Check their bit depth, window, exposure and polarity."


def _most_beyond(values: np.ndarray, usual: Numbers, noised: bool) -> np.ndarray:
    """The share of any site's training values that can have lain as far out on that side (Cantelli)."""
    distance = np.maximum(usual.means[0] - values, values - usual.means[1]).clip(0)
    # A noised spread is of clipped values, and may be too small.
    return 1 / (1 + (distance / usual.moments.scale / (1 + noised)) ** 2)


def _shifted(values: np.ndarray, usual: Numbers, noised: bool) -> np.ndarray | None:
    """The values that lie further out on one side than so many can, if there are such."""
    (low, high), counts = usual.limits, np.arange(1, len(values) + 1)
    for side in (1, -1):
        ordered = side * np.sort(side * values)[::-1]
        outside = ordered > high if side > 0 else ordered < low
        enough = counts >= np.maximum(
            np.where(outside, FEWEST_OUT_OF_RANGE, FEWEST), LEAST_SHARE * len(values)
        )
        chances = bdtrc(counts - 1, len(values), _most_beyond(ordered, usual, noised))
        if (sure := enough & (side * (ordered - usual.moments.mean) > 0) & (chances < CHANCE)).any():
            return ordered[outside] if (sure & outside).any() else ordered[: counts[sure].max()]
    return None


def _marks(values: np.ndarray, usual: Numbers, noised: bool) -> list[int]:
    """Those that many of the values are, and that training did not hold like that."""
    piles, (low, high), found = piles_in(values, FEWEST), usual.limits, []
    for mark in MARKS:
        count = int((values == mark).sum())
        if count < FEWEST_OUT_OF_RANGE or mark in usual.marks:
            continue
        share = float(_most_beyond(np.array(mark), usual, noised))
        if mark < 0 and usual.has_negatives is False:
            share = min(share, 3 / usual.moments.count)
        elif piles and mark in piles.marks and (mark < 0 or share < 0.2):
            share = min(share, UNTOLD_MARKS)
        elif low <= mark <= high and (mark or usual.moments.mean < 2 * usual.moments.std):
            continue
        # 99 is a mark among ages, but not among temperatures in Fahrenheit.
        is_usual = mark > 0 and np.isclose(values[values != mark], mark, rtol=0.1).any()
        if not is_usual and is_beyond_chance(count, len(values), share):
            found.append(mark)
    return found
