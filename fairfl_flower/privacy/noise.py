"""Randomness that nobody can repeat: OpenSSL's generator, which the operating system seeds.

Whoever knows the experiment's seed could subtract seeded noise, and torch's own CPU generator keeps only
32 bits of any seed.
"""

import math
from ssl import RAND_bytes

import numpy as np
import torch


def uniform(size: int) -> np.ndarray:
    """Strictly between 0 and 1, with 52 random bits each."""
    return uniform_from(RAND_bytes(8 * size))


def uniform_from(random: bytes) -> np.ndarray:
    # The bits fill the fraction of a float64 between 1 and 2.
    bits = np.frombuffer(random, np.uint64) >> 12 | 0x3FF << 52
    return bits.view(np.float64) - (1 - 2.0**-53)


def gaussian(std: float, *shape: int) -> torch.Tensor:
    """In float64. Rounding a noised value to less hides the gaps between floating-point samples."""
    centred = torch.from_numpy(uniform(math.prod(shape))).mul_(2).sub_(1)
    return centred.erfinv_().mul_(std * math.sqrt(2)).view(shape)


def poisson_sample(count: int, rate: float) -> np.ndarray:
    """Each of `count` positions on its own, with probability `rate`."""
    return np.flatnonzero(uniform(count) < rate)
