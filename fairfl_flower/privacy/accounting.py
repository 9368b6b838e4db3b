"""What releases cost, for a record or a patient that is added or removed.

dp-accounting is imported only where it is used, since that takes a second.
"""

import math
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Literal, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

if TYPE_CHECKING:
    from fairfl_flower.privacy.losses import Releases

Split = Literal["train", "validation", "test"]
# What rounding in composing the loss distributions may hide of delta, for each step and each run.
ROUNDING = 1e-14
# With more in one run, a step's loss is too small for a grid that is quick.
MOST_STEPS = 200_000
# A plan stays so far inside its budget, so that no other order of summing passes it.
MARGIN = 1.0002
# Of the Renyi accountant. Few and mostly whole: a fractional order takes long.
ORDERS = (
    2,
    2.75,
    3,
    3.25,
    3.5,
    4,
    4.5,
    *range(5, 17),
    18,
    20,
    24,
    28,
    32,
    40,
    48,
    64,
    96,
    128,
    192,
    256,
    512,
)


class Charge(BaseModel):
    """So many Gaussian releases of one statistic, or so many steps of training."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    what: str
    split: Split
    # The noise's standard deviation over the most, in L2, by which one unit moves the statistic.
    noise_multiplier: PositiveFloat
    sampling_rate: float = Field(default=1, gt=0, le=1)
    count: PositiveInt = 1
    # The chance, each time, that it shows a name which only one unit holds.
    delta: float = Field(default=0, ge=0, lt=1)


def epsilon_of(runs: Iterable[Iterable[Charge]], delta: float) -> float:
    """For all the runs together. A unit is in one split of each run, but it may be any."""
    from fairfl_flower.privacy.losses import epsilon_of_runs, epsilon_of_split

    charged = [charges for charges in map(list, runs) if charges]
    delta -= math.fsum(each.count * each.delta for charges in charged for each in charges)
    if delta <= 0:
        return np.inf

    def together(runs: list[tuple["Releases", ...]]) -> float:
        steps = [each.times for run in runs for split in run for each in split.sampled]
        rounding = ROUNDING * (sum(steps) + 100 * (len(runs) - 1))
        if rounding > delta / 10 or max(steps, default=0) > MOST_STEPS:
            return _by_renyi(runs, delta)
        if len(runs) == 1:
            return epsilon_of_split(runs[0][0], delta - rounding)
        return epsilon_of_runs(runs, delta - rounding)

    splits = [_by_split(charges) for charges in charged]
    if len(splits) > 1:
        return float(together(splits))
    return float(max((together([(each,)]) for run in splits for each in run), default=0))


def noise_for_one(epsilon: float, delta: float) -> float:
    """The noise multiplier of one release, without sampling, that spends it all."""
    from dp_accounting import get_sigma_gaussian

    return MARGIN * get_sigma_gaussian(epsilon, delta)


@lru_cache(maxsize=256)
def with_least_noise(steps: Charge, others: tuple[Charge, ...], epsilon: float, delta: float) -> Charge:
    """`steps` with the noise, to a thousandth of itself, at which it and the run's `others` just fit."""
    from scipy.optimize import brentq

    delta -= math.fsum(each.count * each.delta for each in others if each.split != steps.split)
    beside = [each for each in others if each.split == steps.split]

    fitting = []

    def excess(log_noise: float) -> float:
        tried = steps.model_copy(update={"noise_multiplier": math.exp(log_noise)})
        share = MARGIN * epsilon_of([[*beside, tried]], delta) / epsilon
        fitting.extend([tried] * (share <= 1))
        return math.log(np.clip(share, 1e-9, 1e9))

    # The search starts where the central limit theorem puts the answer (Bu et al. 2020).
    left = noise_for_one(epsilon, delta) ** -2 - _precision(beside)
    near = -math.log(math.log1p(left / (steps.count * steps.sampling_rate**2))) / 2
    stride = math.copysign(0.1, excess(near))
    while excess(near + stride) * stride > 0:
        near, stride = near + stride, 2 * stride
    brentq(excess, near, near + stride, xtol=1e-3)
    return min(fitting, key=lambda each: each.noise_multiplier)


def whole_budget(epsilon: float, delta: float) -> Charge:
    """One release that spends it all, as a stand-in for a run whose plan is not known."""
    return Charge(what="", split="test", noise_multiplier=noise_for_one(epsilon, delta))


def epsilon_for_several(records: int, epsilon: float, delta: float) -> float:
    """What so many records together get, at the same delta."""
    from dp_accounting import get_epsilon_gaussian

    return get_epsilon_gaussian(noise_for_one(epsilon, delta) / records, delta)


def _by_split(charges: Sequence[Charge]) -> tuple["Releases", ...]:
    from fairfl_flower.privacy.losses import Releases, Steps

    def releases(own: list[Charge]) -> Releases:
        sampled = (each for each in own if each.sampling_rate < 1)
        steps = sorted(Steps(each.noise_multiplier, each.sampling_rate, each.count) for each in sampled)
        return Releases(_precision(own), tuple(steps))

    splits = ([each for each in charges if each.split == split] for split in get_args(Split))
    return tuple(releases(own) for own in splits if own)


def _precision(charges: Iterable[Charge]) -> float:
    return math.fsum(each.count / each.noise_multiplier**2 for each in charges if each.sampling_rate == 1)


def _by_renyi(runs: Sequence[Sequence["Releases"]], delta: float) -> float:
    """Looser, but it holds at any delta and length. Each run counts, at each order, as its dearest split."""
    from dp_accounting.rdp import compute_epsilon

    def of_split(releases: "Releases") -> np.ndarray:
        return np.sum([times * _divergence(noise, rate) for noise, rate, times in releases.parts], axis=0)

    total = np.sum([np.max([of_split(each) for each in run], axis=0) for run in runs], axis=0)
    return compute_epsilon(ORDERS, total, delta)[0]


@lru_cache(maxsize=4096)
def _divergence(noise_multiplier: float, sampling_rate: float) -> np.ndarray:
    """Of one release, at each order."""
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
    from dp_accounting.rdp import RdpAccountant

    event = PoissonSampledDpEvent(sampling_rate, GaussianDpEvent(noise_multiplier))
    return RdpAccountant(ORDERS).compose(event).rdp
