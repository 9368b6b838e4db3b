"""A few numbers for each image or signal, by which new ones are compared with those of training."""

import numpy as np

BRIGHTNESS, CONTRAST, GRAIN, CENTRE, COLOUR = "brightness", "contrast", "grain", "centre", "colour"
BASELINE, AMPLITUDE = "baseline", "amplitude"
# Given as logarithms to base 10, so that a hundredth is as far off as a hundredfold.
LOGARITHMIC = (CONTRAST, GRAIN, AMPLITUDE)


def traits_of(values: np.ndarray) -> dict[str, np.ndarray]:
    """Of unscaled examples: images in [0, 1], or signals. A blank one has no logarithms, so gets NaN."""
    is_image, each = values.ndim == 4, tuple(range(1, values.ndim))
    level = values.mean(axis=each, dtype=np.float64)
    spread = np.sqrt(values.var(axis=each[1:], dtype=np.float64).mean(axis=1))
    steps = np.abs(np.diff(values, axis=-1)).sum(axis=each, dtype=np.float64) / values[0].size
    varies = varying_channels(values) > 0
    size = np.log10(np.where(varies, spread, np.nan))
    grain = np.log10(np.where(varies & (steps > 0), steps, np.nan)) - size
    if not is_image:
        return {BASELINE: level, AMPLITUDE: size, GRAIN: grain}
    down, across = (slice(3 * side // 8, side - 3 * side // 8) for side in values.shape[2:])
    centre = values[:, :, down, across].mean(axis=each, dtype=np.float64) - level
    traits = {BRIGHTNESS: level, CONTRAST: size, GRAIN: grain, CENTRE: centre}
    if values.shape[1] == 3:
        traits[COLOUR] = np.abs(np.diff(values, axis=1)).mean(axis=each, dtype=np.float64)
    return traits


def varying_channels(values: np.ndarray) -> np.ndarray:
    """For each example. A flat lead, like a blank image, is a missing one."""
    return (np.ptp(values.reshape(*values.shape[:2], -1), axis=2) > 0).sum(axis=1)
