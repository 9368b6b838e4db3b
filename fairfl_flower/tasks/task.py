"""What methods, loops, privacy and reports may know of the thing that is learned."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.fairness import AgainstGuessing, site_summary
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.metrics.small_cells import too_small
from fairfl_flower.trees import Tree


@dataclass(frozen=True)
class Task(ABC):
    """Gives every example a loss, and every group a score between 0 and 1.

    A group is an outcome crossed with a stratum, the stratum varying fastest. An array of `groups` has an
    entry for each example or, where an example can be in several, a row for each, negative for none.
    Whatever a task computes for an example must not depend on the others: privacy rests on that.
    """

    # Whether each example has one class, and a model gives a logit for each class.
    one_class: ClassVar[bool] = False
    # Whether it has `score_counts`.
    has_scores: ClassVar[bool] = False

    # A model is built for so many outputs.
    classes: tuple[str, ...]
    strata: tuple[str, ...]

    # Targets and groups.

    @property
    def outcomes(self) -> tuple[str, ...]:
        return self.classes

    @property
    def most_groups(self) -> int:
        """That one example can be in."""
        return 1

    @abstractmethod
    def targets(self, own: np.ndarray, places: np.ndarray) -> np.ndarray:
        """A site's targets in the agreed classes. `places` gives each of its own classes' place, or -1.

        Raises LookupError if a target needs a class that has no place.
        """

    @abstractmethod
    def groups_of(self, targets: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """From each example's targets and stratum."""

    @abstractmethod
    def blank_targets(self, outcomes: np.ndarray, input_shape: tuple[int, ...]) -> np.ndarray:
        """Made-up examples with those outcomes, for trials that must not touch a record."""

    # A model's outputs.

    def output_shape(self, input_shape: tuple[int, ...]) -> tuple[int, ...]:
        return (len(self.classes),)

    @abstractmethod
    def losses(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """One for each example, and never negative."""

    @property
    @abstractmethod
    def loss_cap(self) -> float:
        """Under differential privacy, a higher loss is reported as this."""

    @abstractmethod
    def scores(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """How well each example does in each of its groups: true or false, or a number from 0 to 1."""

    @abstractmethod
    def probabilities(self, outputs: torch.Tensor) -> torch.Tensor:
        """What `predict` works from, and an exported model gives."""

    @abstractmethod
    def predictions(self, probabilities: torch.Tensor) -> list[dict[str, Any]]:
        """For each example, the columns that `predict` writes after its id."""

    def named(self, predicted: Any) -> str:
        """What a decision rule has predicted for one example."""
        return self.classes[predicted]

    def score_counts(
        self, outputs: np.ndarray, groups: np.ndarray, deciding: np.ndarray
    ) -> ScoreCounts | None:
        """The histograms behind AUC, if the task has one. The predictions follow from `deciding`."""
        return None

    # The run's summary.

    def positive_class(self, counts: GroupCounts) -> int | None:
        """The class that sensitivity is about, if there is an evident one."""
        return None

    def summary(
        self, results: SiteResults, attributes: Mapping[str, Sequence[str]], positive: int | None
    ) -> Tree:
        """Of one site, or of all. `attributes` names the levels of those that make the strata."""
        return site_summary(results.counts, results.scores, self.groups, len(self.outcomes))

    def against_guessing(self, counts: GroupCounts, copies: int) -> AgainstGuessing | None:
        """None if the task has no such baseline."""
        return None

    # What follows from the above, for every task.

    @property
    def group_count(self) -> int:
        return len(self.outcomes) * len(self.strata)

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(f"{name}/{each}" if each else name for name in self.outcomes for each in self.strata)

    @property
    def outcome_of_group(self) -> np.ndarray:
        return np.arange(self.group_count) // len(self.strata)

    @property
    def stratum_of_group(self) -> np.ndarray:
        return np.arange(self.group_count) % len(self.strata)

    def blank_examples(
        self, groups: np.ndarray, input_shape: tuple[int, ...]
    ) -> tuple[np.ndarray, np.ndarray]:
        """The targets and groups of a made-up example in each of those groups."""
        targets = self.blank_targets(self.outcome_of_group[groups], input_shape)
        return targets, self.groups_of(targets, self.stratum_of_group[groups])

    def group_sizes(self, groups: np.ndarray) -> np.ndarray:
        return np.bincount(groups[groups >= 0], minlength=self.group_count)

    def from_crossing(self, counts: GroupCounts) -> GroupCounts:
        """Test results, which are by the attributes' crossing, in this task's groups."""
        return counts

    def small_groups(self, sizes: np.ndarray, min_count: int) -> np.ndarray:
        """Those that `privacy.min_count` withholds."""
        return too_small(sizes, min_count)

    def in_any(self, chosen: np.ndarray, groups: np.ndarray) -> np.ndarray:
        """Whether each example is in a group for which `chosen` is true."""
        members = groups if groups.ndim > 1 else groups[:, None]
        return (chosen[members] & (members >= 0)).any(axis=1)

    def example_weights(self, by_group: torch.Tensor | np.ndarray, groups: torch.Tensor) -> torch.Tensor:
        """The mean weight of each example's groups, or 1 without any. `by_group` may have a row for each."""
        table = torch.as_tensor(by_group, device=groups.device).expand(len(groups), -1)
        if groups.ndim == 1:
            return table.gather(1, groups[:, None])[:, 0]
        inside = groups >= 0
        total, count = (table.gather(1, groups.clamp(min=0)) * inside).sum(dim=1), inside.sum(dim=1)
        return torch.where(count > 0, total / count.clamp(min=1), 1)

    def tally(
        self, outputs: torch.Tensor, targets: Any, groups: Any, losses: torch.Tensor | None = None
    ) -> GroupCounts:
        """An example adds 1, its score and its loss to each of its groups, whatever the model gives."""
        targets, groups = torch.as_tensor(targets), torch.as_tensor(groups).cpu().numpy()
        found = (self.losses(outputs, targets) if losses is None else losses).cpu().numpy()
        scores, inside = self.scores(outputs, targets).cpu().numpy(), groups >= 0
        members, count = groups[inside], self.group_count
        loss = np.bincount(members, found[inside.nonzero()[0]], minlength=count)
        if scores.dtype == bool:
            correct = np.bincount(members[scores[inside]], minlength=count)
        else:
            correct = np.bincount(members, np.nan_to_num(scores[inside]).clip(0, 1), minlength=count)
        return GroupCounts(np.bincount(members, minlength=count), correct, loss)
