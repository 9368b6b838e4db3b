"""What a site sends back after training, checked before any method sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import numpy as np

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.trees import Tree, Weights


@dataclass(frozen=True)
class Update:
    # The sender's name.
    site: str
    # The size of its training split.
    examples: int
    # After local training.
    model: Weights
    # The received model's results, before training. `training` needs `Local.measures_training`.
    validation: GroupCounts
    # The same on the training split.
    training: GroupCounts | None
    # From `Local.finish`.
    extra: Tree
    # How long the simulated device took.
    seconds: float
    # The `extra` of each part of `strategy.with`.
    parts: dict[str, Tree] = field(default_factory=dict)
    # Under secure aggregation `site` is ALL_SITES, the model is these sites' mean, and the rest their sum.
    summed_over: tuple[str, ...] = ()

    @property
    def training_counts(self) -> GroupCounts:
        if self.training is None:
            raise ValueError(
                "training counts and losses need `measures_training = True` on the method's Local"
            )
        return self.training

    @property
    def loss(self) -> float:
        """The received model's mean loss on the site's training split; NaN if every group is withheld."""
        loss = self.training_counts.mean_loss
        return np.nan if loss is None else loss


def losses_of(updates: list[Update]) -> np.ndarray:
    """A site whose loss is withheld gets the others' mean, so that it is neither favoured nor passed over."""
    losses = np.array([update.loss for update in updates])
    seen = ~np.isnan(losses)
    return np.where(seen, losses, losses[seen].mean() if seen.any() else 1)


def first_mismatch(model: Weights, like: Weights) -> str | None:
    if not isinstance(model, Mapping):
        return f"it is {type(model).__name__}, not a dict of arrays"
    if odd := sorted(model.keys() ^ like.keys()):
        return f"'{odd[0]}' is {'missing' if odd[0] in like else 'not part of the model'}"
    for name, expected in like.items():
        found = np.asarray(model[name])
        if (found.shape, found.dtype) != (expected.shape, expected.dtype):
            return f"'{name}' is {found.dtype} {found.shape}, not {expected.dtype} {expected.shape}"
    return None
