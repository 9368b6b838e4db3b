"""Sensor matching: how a site's images must be degraded to look like another site's.

A sensor is known only by its signature, six averages over a site's images. Nothing here reads the settings
of a simulated device.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import cache

import numpy as np
import torch

from fairfl_flower.config.clients import Sensor
from fairfl_flower.datasets.sensors import sense

# From a sensor to the signature of a site's images through it.
Trial = Callable[[Sensor], np.ndarray]

# Half a grey level: finer differences are rounding.
RESOLUTION_OF_PIXELS = 0.002
# Signatures nearer than this are of one kind of sensor. A site's mix of classes moves them about as far.
SAME_KIND = 0.25
MAX_KINDS = 8
# An imitation counts if it leaves this much distance, and it gains no further fault once it leaves half.
CLOSE_ENOUGH = 0.12
# Fault -> its limits, and the search's first step.
FAULTS = {
    "noise_std": (0, 3, 0.16),
    "blur": (0, 8, 0.64),
    "resolution": (0.05, 1, 0.32),
    "brightness": (0.02, 4, 0.32),
}
SIGNATURE_LENGTH = 6
NOISE_LADDER = (0, 0.04, 0.1, 0.2, 0.35, 0.55, 0.85, 1.4)


def signatures(pixels: torch.Tensor) -> torch.Tensor:
    """For each image, in [0, 1]: its brightness, its contrast, and its detail from coarse to finest."""

    def detail(down: int, across: int) -> torch.Tensor:
        # A difference of order k passes a frequency by sin^k of half of it: the higher k, the finer.
        differences = pixels.diff(down, dim=2).diff(across, dim=3).flatten(1)
        return differences.square().mean(dim=1).nan_to_num() / 4 ** (down + across - 1)

    contrast = 4 * pixels.var(dim=(2, 3), correction=0).mean(dim=1)
    along_axes = [(detail(order, 0) + detail(0, order)) / 2 for order in (1, 2, 4)]
    powers = torch.stack([contrast, *along_axes, detail(2, 2)], dim=1)
    return torch.column_stack([pixels.mean(dim=(1, 2, 3)), powers.sqrt()])


def distance(one: np.ndarray, other: np.ndarray) -> float:
    """The typical log ratio of two signatures' entries."""
    ratios = np.log((one + RESOLUTION_OF_PIXELS) / (other + RESOLUTION_OF_PIXELS))
    return float(np.sqrt(np.mean(ratios**2)))


def sort_into_kinds(by_site: Mapping[str, np.ndarray | None]) -> tuple[dict[str, int], list[np.ndarray]]:
    """Each site's kind of sensor, and each kind's mean signature. The farthest site founds the next kind."""
    known = {site: signature for site, signature in by_site.items() if signature is not None}
    if not known:
        return {}, []
    every = np.array(list(known.values()))
    distances = np.array([[distance(each, every[0]) for each in every]])
    while (remoteness := distances.min(axis=0)).max() >= SAME_KIND and len(distances) < MAX_KINDS:
        distances = np.vstack([distances, [distance(each, every[remoteness.argmax()]) for each in every]])
    kinds = distances.argmin(axis=0)
    means = [every[kinds == kind].mean(axis=0) for kind in range(len(distances))]
    return dict(zip(known, kinds.tolist(), strict=True)), means


def trying_on(pixels: torch.Tensor) -> Trial:
    """Every trial draws the same noise, so that the search sees a smooth landscape."""
    return lambda sensor: signatures(sense(pixels, sensor, torch.Generator().manual_seed(0))).mean(0).numpy()


def signatures_on_ladder(pixels: torch.Tensor) -> torch.Tensor:
    return torch.cat([signatures(sense(pixels, Sensor(noise_std=each))) for each in NOISE_LADDER], dim=1)


def interpolating(ladder: np.ndarray) -> Trial:
    """Trials of noise alone, read from the mean of `signatures_on_ladder`."""
    entries = ladder.reshape(len(NOISE_LADDER), -1).T
    return lambda sensor: np.array([np.interp(sensor.noise_std, NOISE_LADDER, each) for each in entries])


def imitate(target: np.ndarray, signature_through: Trial, allowed: Sequence[str]) -> Sensor | None:
    """The fewest faults that give a site's images the target's signature, if any do.

    Clipping biases the usual estimators of noise. Searching has no such bias, since the trials clip too.
    """
    miss = cache(lambda sensor: distance(signature_through(sensor), target))
    best, faults = Sensor(), list[str]()
    while miss(best) > CLOSE_ENOUGH / 2 and len(faults) < len(allowed):
        trials = {new: _descend(miss, best, [new, *faults]) for new in allowed if new not in faults}
        new = min(trials, key=lambda fault: miss(trials[fault]))
        if miss(trials[new]) > 0.8 * miss(best):
            break
        best, faults = trials[new], [*faults, new]
    return best if faults and miss(best) <= CLOSE_ENOUGH else None


def _descend(miss: Callable[[Sensor], float], sensor: Sensor, faults: list[str]) -> Sensor:
    """Compass search. A resolution is a whole number of pixels, so there is no gradient to follow."""

    def moved(fault: str, steps: float) -> Sensor:
        low, high, step = FAULTS[fault]
        value = round(min(max(getattr(sensor, fault) + steps * step, low), high), 4)
        return sensor.model_copy(update={fault: value})

    for size in 0.5 ** np.arange(6):
        while True:
            nearest = min((moved(fault, way * float(size)) for fault in faults for way in (1, -1)), key=miss)
            if miss(nearest) >= miss(sensor):
                break
            sensor = nearest
    return sensor
