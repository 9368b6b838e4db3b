"""Numbers that are marks for "not measured", that never vary, or that are in another unit.

Sites see different patients, so a difference counts only if no difference in patients is likely to make it.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace
from statistics import median_low

from fairfl_flower.datasets.disagreements.finding import Disagreement, View
from fairfl_flower.datasets.disagreements.units import conversions
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.profiles import MARKS
from fairfl_flower.datasets.schema import Description
from fairfl_flower.datasets.summaries import Moments, pooled

# The least ratio that counts as another scale: where the column's name suggests it; for a quantity whose
# spread is under its mean; for any other; and where the figures carry privacy noise.
NAMED_RATIO, STEADY_RATIO, SKEWED_RATIO, NOISED_RATIO = 1.45, 5, 20, 8
# Between the sites' images, and their signals.
CHANNEL_RATIOS = {"image": 8, "signal": 30}
MIN_CONSTANT_ROWS = 10


def of_column(name: str, views: Mapping[str, View], is_attribute: bool) -> Iterator[Disagreement]:
    views = {site: view for site, view in views.items() if view.measured.count}
    # A 0 that stands apart at one site is an ordinary value if it is one at the others.
    zero_is_mark = _zero_is_unlikely([view for view in views.values() if not view.is_constant])
    if not zero_is_mark:
        views = {site: _with_zeros(view) for site, view in views.items()}
    yield from _piles(name, views)
    varying = {site: view for site, view in views.items() if not view.is_constant and view.measured.std}
    if varying:
        yield from _constants(name, views, varying, is_attribute)
    yield from _scales(name, {site: view for site, view in varying.items() if not view.codes})


def of_channels(descriptions: Mapping[str, Description]) -> Iterator[Disagreement]:
    kind = next(iter(descriptions.values())).kind
    sizes = {
        site: size
        for site, view in descriptions.items()
        if view.channels and (size := median_low(math.hypot(each.mean, each.std) for each in view.channels))
    }
    cause = "Check its bit_depth." if kind == "image" else "Check its units, such as uV against mV."
    usual = _middle(sizes) if sizes else ""
    for site, size in sizes.items():
        if abs(math.log(size / sizes[usual])) > math.log(CHANNEL_RATIOS[kind]):
            text = f"The {kind}s' values at {site} are {times(size / sizes[usual])} than at {usual}. {cause}"
            yield Disagreement("scale", "", (site,), text)


def in_another_unit(name: str, own: Moments, usual: Moments) -> str | None:
    """The likely cause, if new values are those of training in another unit."""
    if _is_temperature(own, usual):
        now, then = ("Fahrenheit", "Celsius") if own.mean > usual.mean else ("Celsius", "Fahrenheit")
        return f"It is probably in {now} now, and was in {then}. Convert it in the file: C = (F - 32) / 1.8."
    if not (own.std and usual.std and own.count and usual.count):
        return None
    if not (found := _conversion(name, own, usual, noised=False)) or _by_wild_values(own, usual):
        return None
    cause = found[2].replace("there", "now", 1).replace("elsewhere", "in training")
    return f"{cause} Suggested: dataset.multiply={{{name}: {found[1]:g}}}"


def _zero_is_unlikely(views: list[View]) -> bool:
    """Whether the measurements keep clear of 0, and some site has no zeros or every site has only a few."""
    whole = pooled([view.measured for view in views])
    zeros = [view.piles.counts.get("0", 0) / view.column.moments.count if view.piles else 0 for view in views]
    clear = sum(view.measured.count for view in views if view.measured.mean > 2 * view.measured.std)
    return clear > 0.8 * whole.count and min(zeros) < 0.3


def _with_zeros(view: View) -> View:
    if not view.piles or not (zeros := view.piles.counts.get("0")):
        return view
    counts = {mark: count for mark, count in view.piles.counts.items() if mark != "0"}
    others = pooled([view.piles.others, Moments(count=max(zeros, 0))])
    return replace(
        view, piles=view.piles.model_copy(update={"counts": counts, "others": others}) if counts else None
    )


def _piles(name: str, views: Mapping[str, View]) -> Iterator[Disagreement]:
    for mark in MARKS:
        piled = {site: view for site, view in views.items() if view.piles and mark in view.piles.marks}
        if piled:
            rows = sum(view.piles.counts[str(mark)] for view in piled.values() if view.piles)
            whole = sum(view.column.moments.count for view in piled.values())
            text = (
                f"'{name}' is {mark} in {rows:,} of {whole:,} training rows at {some(piled)}, apart from its "
                f"other values ({spread_of(pooled([view.measured for view in piled.values()]))}). That "
                "probably marks a value that was not measured."
            )
            yield Disagreement("pile", name, tuple(piled), text, {"missing": {name: [mark]}}, suits_all=True)


def _constants(
    name: str, views: Mapping[str, View], varying: Mapping[str, View], is_attribute: bool
) -> Iterator[Disagreement]:
    usual = pooled([view.measured for view in varying.values()])
    is_flag = all(view.codes == (0, 1) for view in varying.values())
    sites_by_value: dict[float, list[str]] = {}
    for site, view in views.items():
        value, rows = float(f"{view.measured.mean:.12g}"), view.measured.count
        if view.is_constant and rows >= MIN_CONSTANT_ROWS:
            if is_flag:
                # Even where the flag is rarest. A site may well see one sex only.
                rarest = min(each.measured.mean for each in varying.values())
                odd = value not in (0, 1) or (value == 0 and not is_attribute and (1 - rarest) ** rows < 1e-6)
            else:
                # Cantelli's bound on the chance of one such value at the other sites.
                chance = 1 / (1 + ((value - usual.mean) / usual.scale) ** 2)
                odd = chance**rows < 1e-6 or usual.mean > 2 * usual.std > 6
            if odd:
                sites_by_value.setdefault(value, []).append(site)
    for value, sites in sites_by_value.items():
        cause = "Unless no patient there has it, it" if is_flag and value == 0 else "It"
        text = (
            f"'{name}' is {value:.12g} in every training row at {some(sites)}, but varies at {some(varying)} "
            f"({spread_of(usual)}). {cause} was probably never recorded there."
        )
        mend = {"missing": {name: [int(value) if value.is_integer() else value]}}
        yield Disagreement(
            "constant", name, tuple(sites), text, mend, suits_all=usual.mean - value > 3 * usual.std
        )


def _scales(name: str, views: Mapping[str, View]) -> Iterator[Disagreement]:
    if len(views) < 2:
        return
    sizes = {site: math.hypot(view.measured.mean, view.measured.std) for site, view in views.items()}
    middle = sizes[_middle(sizes)]
    near = [site for site, size in sizes.items() if middle / 1.4 <= size <= middle * 1.4]
    usual = pooled([views[site].measured for site in near])
    for site in (site for site in views if site not in near):
        own, noised = views[site].measured, any(views[each].noised for each in (site, *near))
        told = f"'{name}' has {spread_of(own)} at {site}, but {spread_of(usual)} at {some(near)}"
        told += ", with privacy noise" * noised
        if not noised and _is_temperature(own, usual):
            cause = "One is probably in Celsius and the other in Fahrenheit."
            remedy = "No factor converts that, so do it in the file: C = (F - 32) / 1.8."
            yield Disagreement("scale", name, (site,), f"{told}. {cause} {remedy}")
        elif found := _conversion(name, own, usual, noised):
            if not noised and _by_wild_values(own, usual):
                cause = "A few values there are probably far out, through a slip or a mark for no value."
                wild = (site,) if own.std > usual.std else tuple(near)
                yield Disagreement("scale", name, wild, f"{told}. Look at {some(wild)}. {cause}")
                continue
            ratio, factor, cause = found
            text = f"{told}: {times(1 / ratio)}. {cause}"
            mend = {"multiply": {name: int(factor) if factor.is_integer() else factor}}
            yield Disagreement("scale", name, (site,), text, mend)


def _conversion(name: str, own: Moments, usual: Moments, noised: bool) -> tuple[float, float, str] | None:
    """The ratio as measured, the factor that would undo it, and the likely cause."""
    variation = max(each.std / abs(each.mean) if each.mean else math.inf for each in (own, usual))
    by_means = variation <= 2 and own.mean * usual.mean > 0
    ratio = usual.mean / own.mean if by_means else usual.std / own.std
    # The standard error of its logarithm.
    error = (variation if by_means else 3) * math.sqrt(1 / own.count + 1 / usual.count)
    least = math.exp(abs(math.log(ratio)) - 3 * error)
    # Another unit stretches the spread as much as the mean.
    mismatch = abs(math.log(usual.std / own.std / ratio)) - 2 / math.sqrt(min(own.count, usual.count))
    if noised:
        if least < (NOISED_RATIO if by_means else SKEWED_RATIO**2):
            return None
    elif mismatch > math.log(2.5):
        return None

    def misfit(factor: float) -> float:
        return abs(math.log(ratio / factor))

    tolerance = 0.5 if noised else 0.2 + 2 * error
    far = least >= (STEADY_RATIO if variation <= 1 else SKEWED_RATIO)
    if named := min(conversions(name), key=lambda each: misfit(each[0]), default=None):
        factor, theirs, ours = named
        apart = abs(own.mean - usual.mean) > own.std + usual.std and mismatch < math.log(1.5)
        if misfit(factor) <= tolerance * (1 + far) and (far or (least >= NAMED_RATIO and apart)):
            return (
                ratio,
                float(f"{factor:.6g}"),
                f"It is probably in {theirs} there, and in {ours} elsewhere.",
            )
    if not far:
        return None
    power = 10.0 ** round(math.log10(ratio))
    if misfit(power) <= tolerance:
        return ratio, power, "It is probably in another unit there."
    cause = "It is probably in another unit there. The factor is only an estimate: give the exact one."
    return ratio, float(f"{ratio:.2g}"), cause


def _by_wild_values(one: Moments, other: Moments) -> bool:
    """They stretch a steady quantity's spread far more than its mean, which no unit does."""
    steady, wild = sorted((one, other), key=lambda each: each.std)
    if steady.mean <= 2 * steady.std or wild.std <= 2 * abs(wild.mean):
        return False
    return (wild.mean / steady.mean) ** 2 < wild.std / steady.std


def _is_temperature(one: Moments, other: Moments) -> bool:
    """Of the body."""
    low, high = sorted((one, other), key=lambda each: each.mean)
    return 34 < low.mean < 40 and 94 < high.mean < 104 and low.std < 3 and high.std < 6


def _middle(sizes: Mapping[str, float]) -> str:
    """The site of median size. Of two in the middle, the earlier."""
    ordered = sorted(sizes, key=sizes.__getitem__)
    middle = ordered[(len(ordered) - 1) // 2], ordered[len(ordered) // 2]
    return next(site for site in sizes if site in middle)


def spread_of(moments: Moments) -> str:
    return f"mean {moments.mean:.4g}, SD {moments.std:.3g}"


def times(ratio: float) -> str:
    size = max(ratio, 1 / ratio)
    return f"{size:,.{1 if size < 10 else 0}f} times {'larger' if ratio > 1 else 'smaller'}"
