"""What releases cost, by dp-accounting's Renyi accountant, for a record that is added or removed."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal, get_args

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt

Split = Literal["train", "validation", "test"]
# Few and mostly whole: a fractional order takes long, and one near 1 does not converge.
ORDERS = (2, 2.75, 3, 3.25, 3.5, 4, 4.5, *range(5, 17), 18, 20, 24, 28, 32, 40, 48, 64, 96, 128, 192, 256)


class Charge(BaseModel):
    """So many Gaussian releases of one statistic, or so many steps of training."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    what: str
    split: Split
    # The noise's standard deviation over the most, in L2, by which one record moves the statistic.
    noise_multiplier: PositiveFloat
    sampling_rate: float = Field(default=1, gt=0, le=1)
    count: PositiveInt = 1
    # The chance, each time, that it shows a name which only one record holds.
    delta: float = Field(default=0, ge=0, lt=1)


def epsilon_of(runs: Iterable[Iterable[Charge]], delta: float) -> float:
    """For all the runs together. A record is in one split of each run, but it may be any.

    The last run's splits are tried in turn. Each earlier run counts, at each order, as its dearest split.
    """
    from dp_accounting.rdp import compute_epsilon

    nothing = np.zeros(len(ORDERS))
    totals = [nothing]
    for charges in runs:
        by_split = dict.fromkeys(get_args(Split), nothing)
        for each in charges:
            divergence = each.count * _divergence(each.noise_multiplier, each.sampling_rate)
            by_split[each.split] = by_split[each.split] + divergence
            delta -= each.count * each.delta
        totals = [np.max(totals, axis=0) + divergence for divergence in by_split.values()]
    return max(float(compute_epsilon(ORDERS, total, delta)[0]) for total in totals) if delta > 0 else np.inf


def least_noise(charges: Callable[[float], Iterable[Charge]], epsilon: float, delta: float) -> float:
    """The noise multiplier, to a thousandth of itself, at which a run's `charges` just stay in the budget."""
    low, high = 0.1, 1e5
    while high > 1.001 * low:
        middle = (low * high) ** 0.5
        low, high = (low, middle) if epsilon_of([charges(middle)], delta) <= epsilon else (middle, high)
    return high


def whole_budget(epsilon: float, delta: float) -> Charge:
    """One release that spends it all, as a stand-in for a run whose plan is not known."""

    def release(noise: float) -> Charge:
        return Charge(what="", split="test", noise_multiplier=noise)

    return release(least_noise(lambda noise: [release(noise)], epsilon, delta))


def epsilon_for_several(records: int, epsilon: float, delta: float) -> float:
    """What so many records together get, at the same delta."""
    from dp_accounting import get_epsilon_gaussian

    return get_epsilon_gaussian(whole_budget(epsilon, delta).noise_multiplier / records, delta)


@lru_cache(maxsize=4096)
def _divergence(noise_multiplier: float, sampling_rate: float) -> np.ndarray:
    """Of one release, at each order."""
    from dp_accounting import GaussianDpEvent, PoissonSampledDpEvent
    from dp_accounting.rdp import RdpAccountant

    event = PoissonSampledDpEvent(sampling_rate, GaussianDpEvent(noise_multiplier))
    return RdpAccountant(ORDERS).compose(event).rdp
