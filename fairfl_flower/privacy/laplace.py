"""The Laplace mechanism for a probability vector."""

from secrets import SystemRandom

import numpy as np


def laplace_noise(scale: float, size: int) -> np.ndarray:
    """Drawn from the operating system's generator: whoever knows the seed could subtract seeded noise."""
    source = SystemRandom()
    return scale * np.array([source.expovariate(1) - source.expovariate(1) for _ in range(size)])


def release_distribution(shares: np.ndarray, *, sensitivity: float, epsilon: float) -> np.ndarray:
    """An epsilon-DP version of `shares`, whose L1 sensitivity is given. Epsilon 0 reveals nothing."""
    uniform = np.full(len(shares), 1 / len(shares))
    if epsilon == 0:
        return uniform
    noised = np.maximum(shares + laplace_noise(sensitivity / epsilon, len(shares)), 0)
    return noised / noised.sum() if noised.any() else uniform
