"""One class an example. A group is a class within a stratum, and its score is its true-positive rate."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch.nn.functional import cross_entropy

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.diagnostic import positive_class
from fairfl_flower.metrics.fairness import AgainstGuessing, against_guessing
from fairfl_flower.metrics.levels import attribute_tables, level_table, pooled_figures
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.tasks.task import Task
from fairfl_flower.trees import Tree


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

    def score_counts(self, outputs: np.ndarray, groups: np.ndarray, deciding: np.ndarray) -> ScoreCounts:
        return ScoreCounts.tally(outputs, groups, len(self.strata), predicted=deciding.argmax(axis=1))

    def positive_class(self, counts: GroupCounts) -> int | None:
        return positive_class(self.classes, counts)

    def summary(
        self, results: SiteResults, attributes: Mapping[str, Sequence[str]], positive: int | None
    ) -> Tree:
        strata = np.arange(len(self.strata))
        table = partial(level_table, classes=self.classes, positive=positive)
        tables = attribute_tables(results, attributes, table)
        found = super().summary(results, attributes, positive)
        _, figures = pooled_figures(results, strata >= 0, positive)
        crossing = {"strata": table(results, self.strata, strata)} if len(attributes) > 1 else {}
        return figures | found | {"ci": found["ci"] | figures["ci"], "attributes": tables} | crossing

    def against_guessing(self, counts: GroupCounts, copies: int) -> AgainstGuessing | None:
        return against_guessing(counts, len(self.classes), copies)
