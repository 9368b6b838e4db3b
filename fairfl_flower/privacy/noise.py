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
    bits = np.frombuffer(random, np.uint64) >> 12
    bits |= 0x3FF << 52
    values = bits.view(np.float64)
    values -= 1 - 2.0**-53
    return values


def gaussian(std: float, *shape: int) -> torch.Tensor:
    """In float64. Rounding a noised value to less hides the gaps between floating-point samples."""
    size = math.prod(shape)
    # Box and Muller's transform, in place.
    pairs = torch.from_numpy(uniform(size + size % 2)).view(2, -1)
    radius = pairs[0].log().mul_(-2 * std**2).sqrt_()
    torch.cos(pairs[1].mul_(2 * math.pi), out=pairs[0])
    pairs[1].sin_()
    return pairs.mul_(radius).flatten()[:size].view(shape)


def poisson_sample(count: int, rate: float) -> np.ndarray:
    """Each of `count` positions on its own, with probability `rate`."""
    return np.flatnonzero(uniform(count) < rate)
