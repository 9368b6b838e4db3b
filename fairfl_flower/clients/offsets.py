"""A site's own offset for each class's logit: a finishing step for any method."""

import numpy as np
import torch

from fairfl_flower.datasets.examples import Examples

STEP, STEPS, LEAST_GAIN = 0.05, 100, 0.001
# The most that the site's best group, and its mean over groups, may pay.
MAX_BEST_DROP, MAX_MEAN_DROP = 0.03, 0.02
# A group's rate is drawn toward the mean as if by this many more examples, so that a tiny one does not lead.
PRIOR_EXAMPLES = 10
SOFTNESS = 0.5


def fit_offsets(logits: torch.Tensor, validation: Examples) -> np.ndarray:
    """Raises the worst group's class a step at a time, and keeps the step at which the worst was highest."""
    schema = validation.schema
    sizes, offsets = validation.group_sizes, np.zeros(len(schema.classes))
    held, values = np.flatnonzero(sizes), logits.double().numpy()
    if len(held) < 2:
        return offsets

    def rates() -> np.ndarray:
        right = soft_correct(values + offsets, validation.labels)
        groups = validation.groups.reshape(len(right), -1)
        return np.bincount(groups.ravel(), right.repeat(groups.shape[1]), len(sizes))[held] / sizes[held]

    before, kept, highest = rates(), offsets.copy(), -np.inf
    for _ in range(STEPS):
        now = rates()
        if now.max() < before.max() - MAX_BEST_DROP or now.mean() < before.mean() - MAX_MEAN_DROP:
            break
        trusted = (now * sizes[held] + before.mean() * PRIOR_EXAMPLES) / (sizes[held] + PRIOR_EXAMPLES)
        if trusted.min() > highest + LEAST_GAIN:
            kept, highest = offsets.copy(), trusted.min()
        offsets[held[trusted.argmin()] // len(schema.strata)] += STEP
    return kept


def soft_correct(logits: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """Near 1 for a right answer and near 0 for a wrong one. Smooth, so that single examples decide less."""
    own = np.arange(logits.shape[1]) == labels[:, None]
    margins = logits[own] - np.where(own, -np.inf, logits).max(axis=1)
    return (1 + np.tanh(margins / SOFTNESS / 2)) / 2
