"""Signals of any rate, length and unit, brought to one form. Arrays are leads x time."""

from collections.abc import Iterable
from fractions import Fraction

import numpy as np

from fairfl_flower.datasets.names import fold, in_order

TWELVE_LEADS = ("i", "ii", "iii", "avr", "avl", "avf", "v1", "v2", "v3", "v4", "v5", "v6")
MILLIVOLTS = {"v": 1e3, "mv": 1.0, "uv": 1e-3, "nv": 1e-6}


def in_lead_order(names: Iterable[str]) -> tuple[str, ...]:
    """The twelve ECG leads, then the others alphabetically, whatever their order in a site's files."""
    given = in_order(map(fold, names))
    standard = [lead for lead in TWELVE_LEADS if lead in given]
    return (*standard, *(lead for lead in given if lead not in standard))


def common_unit(unit: str) -> tuple[str, float]:
    """The unit that values are converted to, and the factor. Only voltages are converted."""
    unit = fold(unit)
    return ("mv", MILLIVOLTS[unit]) if unit in MILLIVOLTS else (unit, 1.0)


def fill_gaps(signal: np.ndarray) -> np.ndarray:
    """Straight lines across missing samples, and the nearest value at either end."""
    times = np.arange(signal.shape[1])
    known = np.isfinite(signal)
    return np.stack([np.interp(times, times[ok], lead[ok]) for lead, ok in zip(signal, known, strict=True)])


def resample(signal: np.ndarray, rate: float, new_rate: float) -> np.ndarray:
    """Through a low-pass filter, so that what is too fast for the new rate does not fold into it."""
    if rate == new_rate:
        return signal
    from scipy.signal import resample_poly

    ratio = Fraction(new_rate / rate).limit_denominator(100_000)
    # The filter would turn an offset into a ripple.
    level = signal.mean(axis=1, keepdims=True)
    return resample_poly(signal - level, ratio.numerator, ratio.denominator, axis=1, padtype="edge") + level


def fit_length(signal: np.ndarray, samples: int) -> np.ndarray:
    """Cut at the end, or continued at each lead's median."""
    return np.pad(signal[:, :samples], ((0, 0), (0, max(samples - signal.shape[1], 0))), mode="median")
