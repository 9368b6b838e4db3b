"""A mask an image. A group is a size of lesion within a stratum, and its score is its mean Dice.

A target gives each pixel's class, and class 0 is the background. An image's Dice is the mean over the other
classes that are in its mask or in the prediction. If both are empty it is 1, so an image without a lesion
scores 1 or 0. Such images have a group of their own, and stay out of `dice`.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.levels import attribute_tables
from fairfl_flower.metrics.ranking import rate
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.tasks.lesion_sizes import MEDIUM, SIZES, lesion_shares, size_of
from fairfl_flower.tasks.task import Task
from fairfl_flower.trees import Tree

PIXELS = (-2, -1)
# Soft Dice's smoothing for a class that an image lacks, as a share of the image. With the usual one pixel, a
# stray pixel costs half of what a missed lesion does, and the model learns to draw too little.
ABSENT_SMOOTHING = 0.1


class Masks(Task):
    @property
    def outcomes(self) -> tuple[str, ...]:
        return SIZES

    def targets(self, own: np.ndarray, places: np.ndarray) -> np.ndarray:
        if (places < 0).any():
            raise LookupError("a class has no place")
        return places.astype(np.uint8)[own]

    def groups_of(self, targets: np.ndarray, strata: np.ndarray) -> np.ndarray:
        return size_of(lesion_shares(targets)) * len(self.strata) + strata

    def blank_targets(self, outcomes: np.ndarray, input_shape: tuple[int, ...]) -> np.ndarray:
        area = math.prod(input_shape[1:])
        marked = np.array([0, 1, math.ceil(MEDIUM * area), area // 2])[outcomes]
        return (np.arange(area) < marked[:, None]).astype(np.uint8).reshape(-1, *input_shape[1:])

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (len(self.classes), *input_shape[1:])

    def losses(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Cross-entropy plus soft Dice. Each image has its own Dice, never the batch's."""
        logs, truth = outputs.float().contiguous().log_softmax(dim=1), self._by_class(targets)
        chances, marked = logs[:, 1:].exp(), truth[:, 1:]
        overlap, area = (chances * marked).sum(PIXELS), marked.sum(PIXELS)
        smoothing = torch.where(area > 0, 1, ABSENT_SMOOTHING * math.prod(targets.shape[1:]))
        dice = (2 * overlap + smoothing) / (chances.sum(PIXELS) + area + smoothing)
        return -(logs * truth).sum(dim=1).mean(PIXELS) + (1 - dice).clamp(min=0).mean(dim=1)

    @property
    def loss_cap(self) -> float:
        return 2 + math.log(len(self.classes))

    def scores(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        drawn, marked = (self._by_class(each)[:, 1:] for each in (outputs.max(dim=1).indices, targets))
        sizes = drawn.sum(PIXELS) + marked.sum(PIXELS)
        dice, present = 2 * (drawn & marked).sum(PIXELS).double() / sizes.clamp(min=1), (sizes > 0).sum(dim=1)
        return torch.where(present > 0, dice.sum(dim=1) / present.clamp(min=1), 1)

    def _by_class(self, masks: torch.Tensor) -> torch.Tensor:
        return masks[:, None] == torch.arange(len(self.classes), device=masks.device)[:, None, None]

    def probabilities(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.softmax(dim=1)

    def predictions(self, probabilities: torch.Tensor) -> list[dict[str, Any]]:
        """`mask` holds each pixel's class. The other columns are the classes' shares of the image."""
        masks = probabilities.max(dim=1).indices.to(torch.uint8).numpy()
        return [
            {"mask": mask}
            | {f"share_{name}": float((mask == k).mean()) for k, name in enumerate(self.classes) if k}
            for mask in masks
        ]

    def summary(
        self, results: SiteResults, attributes: Mapping[str, Sequence[str]], positive: int | None
    ) -> Tree:
        found, strata = super().summary(results, attributes, positive), np.arange(len(self.strata))
        for cell in found["groups"].values():
            cell |= {"dice": cell["tpr"], "auc": None, "fpr": None, "ppv": None, "npv": None, "intervals": {}}
        whole = _figures(results.restratified(0 * strata, 1).counts)
        return found | {
            "dice": whole["dice"],
            "with_lesion": whole["with_lesion"],
            "empty": whole["empty"],
            "ci": found["ci"] | whole["ci"],
            "attributes": attribute_tables(results, attributes, _table),
        }


def _table(results: SiteResults, levels: Sequence[str], level_of_stratum: np.ndarray) -> Tree:
    """A level without examples is left out."""
    by_level = {
        name: results.restratified(np.where(level_of_stratum == number, 0, -1), 1).counts
        for number, name in enumerate(levels)
    }
    return {name: _figures(each) for name, each in by_level.items() if each.held.any() or _hidden(each).any()}


def _figures(counts: GroupCounts) -> Tree:
    """Of counts with a group for each size."""
    lesions = _cell(counts, slice(1, None))
    cells = {name: _cell(counts, slice(k, k + 1)) for k, name in enumerate(SIZES)}
    empty = cells[SIZES[0]]
    return {
        "dice": lesions["tpr"],
        "with_lesion": lesions["n"],
        "empty": {"n": empty["n"], "left_clear": empty["tpr"], "ci": empty["ci"]},
        "ci": {"dice": lesions["ci"]},
        "count_noise": counts.noise,
        "classes": cells,
    }


def _cell(counts: GroupCounts, groups: slice) -> Tree:
    """Wilson's interval suits a mean of scores from 0 to 1 too, and errs on the wide side."""
    if _hidden(counts)[groups].any():
        return dict.fromkeys(("n", "correct", "tpr", "ci"))
    n, total = int(counts.n[groups].sum()), float(counts.correct[groups].sum())
    mean = rate(total, n, counts.noise * math.sqrt(len(counts.n[groups])))
    return {"n": n, "correct": total, "tpr": mean and mean.value, "ci": mean and [mean.low, mean.high]}


def _hidden(counts: GroupCounts) -> np.ndarray:
    return counts.n < 0 if counts.withheld is None else counts.withheld
