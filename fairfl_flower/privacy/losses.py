"""Privacy loss distributions of Gaussian releases, from dp-accounting. Each is rounded towards more loss."""

import math
from collections.abc import Sequence
from functools import lru_cache, reduce
from typing import NamedTuple

import numpy as np
from dp_accounting import get_epsilon_gaussian
from dp_accounting.pld.pld_pmf import DensePLDPmf, create_pmf_pessimistic_connect_dots_fixed_gap
from dp_accounting.pld.privacy_loss_mechanism import AdjacencyType, GaussianPrivacyLoss

DIRECTIONS = (AdjacencyType.REMOVE, AdjacencyType.ADD)
# The grid has at least so many points to the spread of one step's loss, unless that makes too many.
FINENESS, MOST_POINTS, WIDEST_GAP = 5, 1 << 14, 1 / 16
# The grid on which runs are composed: so many points to the epsilon of the dearest.
POINTS_TO_A_RUN = 64
# The chance that is taken as an infinite loss.
TAIL = 1e-15


class Steps(NamedTuple):
    noise: float
    sampling_rate: float
    times: int


class Releases(NamedTuple):
    """All of one split in one run."""

    # Without sampling, Gaussian releases are exactly one, whose 1 / noise**2 is the sum of theirs.
    precision: float
    sampled: tuple[Steps, ...]

    @property
    def parts(self) -> tuple[Steps, ...]:
        return (*self.sampled, Steps(self.precision**-0.5, 1, 1)) if self.precision else self.sampled


@lru_cache(maxsize=1024)
def epsilon_of_split(releases: Releases, delta: float) -> float:
    if not releases.sampled:
        return get_epsilon_gaussian(releases.precision**-0.5, delta)
    return max(_composed(releases, each).get_epsilon_for_delta(delta) for each in DIRECTIONS)


def epsilon_of_runs(runs: Sequence[tuple[Releases, ...]], delta: float) -> float:
    """Each run counts, at each epsilon, as its dearest split."""
    dearest = max(epsilon_of_split(each, delta) for run in runs for each in run)
    gap = _power_of_2(max(dearest, 1e-3) / POINTS_TO_A_RUN)
    totals = (reduce(_compose, [_envelope(run, each, gap) for run in runs]) for each in DIRECTIONS)
    return max(total.get_epsilon_for_delta(delta) for total in totals)


@lru_cache(maxsize=256)
def _envelope(splits: tuple[Releases, ...], direction: AdjacencyType, gap: float) -> DensePLDPmf:
    each_split = [_composed(each, direction) for each in splits]
    # Any reach is safe: what lies above it counts as an infinite loss, and what lies below is moved up.
    top = math.ceil(max(each.get_epsilon_for_delta(100 * TAIL) for each in each_split) / gap) + 1
    epsilons = np.arange(-top, top + 1) * gap
    return _with_deltas(
        np.max([each.get_delta_for_epsilon(epsilons) for each in each_split], axis=0), -top, gap
    )


@lru_cache(maxsize=64)
def _composed(releases: Releases, direction: AdjacencyType) -> DensePLDPmf:
    parts = releases.parts
    reach = max(10 / part.noise + part.noise**-2 for part in parts)
    gap = _power_of_2(max(min(_spread(parts[0]) / FINENESS, WIDEST_GAP), reach / MOST_POINTS))
    each_part = [(_one_step(noise, rate, direction, gap), times) for noise, rate, times in parts]
    return reduce(
        _compose, [one if times == 1 else one.self_compose(times, TAIL) for one, times in each_part]
    )


def _power_of_2(most: float) -> float:
    """A grid that seldom changes lets most of the work be kept."""
    return 2.0 ** math.floor(math.log2(most))


def _spread(steps: Steps) -> float:
    """Of one step's loss, roughly: the root of its Renyi divergence of order 2."""
    return math.sqrt(math.log1p(steps.sampling_rate**2 * math.expm1(min(steps.noise**-2, 100))))


@lru_cache(maxsize=64)
def _one_step(noise: float, sampling_rate: float, direction: AdjacencyType, gap: float) -> DensePLDPmf:
    loss = GaussianPrivacyLoss(noise, sampling_prob=sampling_rate, adjacency_type=direction)
    bounds = loss.connect_dots_bounds()
    low, high = math.floor(bounds.epsilon_lower / gap), math.ceil(bounds.epsilon_upper / gap)
    return _with_deltas(loss.get_delta_for_epsilon(np.arange(low, high + 1) * gap), low, gap)


def _with_deltas(deltas: np.ndarray, low: int, gap: float) -> DensePLDPmf:
    """The distribution that has at least these deltas at the epsilons `low * gap` and up."""
    falling = np.maximum.accumulate(np.clip(deltas, 0, 1)[::-1])[::-1]
    return create_pmf_pessimistic_connect_dots_fixed_gap(
        gap, low, low + len(deltas) - 1, falling
    ).to_dense_pmf()


def _compose(one: DensePLDPmf, other: DensePLDPmf) -> DensePLDPmf:
    return one.compose(other)
