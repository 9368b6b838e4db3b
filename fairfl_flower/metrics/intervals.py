"""Confidence intervals for rates and for AUC."""

from statistics import NormalDist

import numpy as np
from numpy.typing import ArrayLike

# Standard errors in a 95% interval's half.
Z = NormalDist().inv_cdf(0.975)


def wilson(
    successes: ArrayLike, n: ArrayLike, confidence: float = 0.95, noise: float = 0
) -> tuple[np.ndarray, np.ndarray]:
    """Wilson's score interval, which stays honest at rates near 0 or 1. Needs n > 0.

    `noise` is the standard deviation of privacy noise on the successes, and apart from that on the failures.
    """
    z = NormalDist().inv_cdf((1 + confidence) / 2)
    successes, n = np.asarray(successes, float), np.asarray(n, float)
    if noise:
        return _with_noise(successes, n, z, noise)
    centre = (successes + z**2 / 2) / (n + z**2)
    half = z * np.sqrt(successes * (n - successes) / n + z**2 / 4) / (n + z**2)
    rate = successes / n
    return (centre - half).clip(0, rate), (centre + half).clip(rate, 1)


def _with_noise(
    successes: np.ndarray, n: np.ndarray, z: float, noise: float
) -> tuple[np.ndarray, np.ndarray]:
    """The rates p for which (successes - p n)^2 <= z^2 (n p (1 - p) + noise^2 (p^2 + (1 - p)^2))."""
    spread, rate = z**2 * (n - 2 * noise**2), successes / n
    a, b, c = n**2 + spread, successes * n + spread / 2, successes**2 - (z * noise) ** 2
    bounded = a > 0
    centre, half = (each / np.where(bounded, a, 1) for each in (b, np.sqrt(np.maximum(b**2 - a * c, 0))))
    low, high = np.where(bounded, centre - half, 0), np.where(bounded, centre + half, 1)
    return np.clip(low, 0, rate), np.clip(high, rate, 1)


def least_fall(before: tuple[int, int], after: tuple[int, int], noise: float = 0) -> float:
    """The smallest fall between two (successes, n) rates that the data support.

    The lower end of Newcombe's 95% interval for the difference.
    """
    rate_before, rate_after = before[0] / before[1], after[0] / after[1]
    low_before, high_after = wilson(*before, noise=noise)[0], wilson(*after, noise=noise)[1]
    return float(rate_before - rate_after - np.hypot(rate_before - low_before, high_after - rate_after))


def auc_interval(auc: float, m: float, n: float, measured: float, noise: float = 0) -> tuple[float, float]:
    """Newcombe's score interval (Statistics in Medicine, 2006), from m positives and n negatives.

    Unlike DeLong's it stays honest near 1 and in small samples. It is widened where DeLong's variance,
    `measured`, is the larger, and by the variance that privacy `noise` adds.
    """
    m, n, auc = float(m), float(n), float(auc)

    def modelled(at: float) -> float:
        return at * (1 - at) * (1 + ((m + n) / 2 - 1) * ((1 - at) / (2 - at) + at / (1 + at))) / (m * n)

    scale = max(float(measured) / modelled(auc), 1) if 1e-9 < auc < 1 - 1e-9 else 1

    def bound(outside: float) -> float:
        inside = auc
        for _ in range(24):
            middle = (inside + outside) / 2
            fits = (middle - auc) ** 2 <= Z**2 * (scale * modelled(middle) + noise)
            inside, outside = (middle, outside) if fits else (inside, middle)
        return outside

    return bound(0.0), bound(1.0)
