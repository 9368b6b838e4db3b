"""One class an example. A group is a class within a stratum, and its score is its true-positive rate."""

import math
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.fairness import AgainstGuessing, against_guessing
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.tasks.task import Task


class Classification(Task):
    one_class = has_scores = True

    def targets(self, own: np.ndarray, places: np.ndarray) -> np.ndarray:
        if ((labels := places[own]) < 0).any():
            raise LookupError("a class has no place")
        return labels

    def groups_of(self, targets: np.ndarray, strata: np.ndarray) -> np.ndarray:
        return targets * len(self.strata) + strata

    def blank_targets(self, outcomes: np.ndarray, input_shape: tuple[int, ...]) -> np.ndarray:
        return outcomes

    @staticmethod
    def losses(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return cross_entropy(outputs, targets, reduction="none")

    @property
    def loss_cap(self) -> float:
        return 2 + math.log(len(self.classes))

    def scores(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return outputs.argmax(dim=1) == targets

    def probabilities(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.softmax(dim=1)

    def predictions(self, probabilities: torch.Tensor) -> list[dict[str, Any]]:
        columns, likeliest = [f"p_{name}" for name in self.classes], probabilities.argmax(dim=1).tolist()
        return [
            {"prediction": self.classes[best], **dict(zip(columns, row, strict=True))}
            for best, row in zip(likeliest, probabilities.tolist(), strict=True)
        ]

    def score_counts(self, outputs: np.ndarray, groups: np.ndarray) -> ScoreCounts:
        return ScoreCounts.tally(outputs, groups, len(self.strata))

    def against_guessing(self, counts: GroupCounts, copies: int) -> AgainstGuessing | None:
        return against_guessing(counts, len(self.classes), copies)
