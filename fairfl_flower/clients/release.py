"""The way out for every statistic of a site's examples: as it is, or with small cells withheld."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np
import torch

from fairfl_flower.clients.changes import changes_on, small_groups
from fairfl_flower.clients.closing import questions, tested
from fairfl_flower.clients.evaluation import count_results
from fairfl_flower.datasets.drift.usual import unknown_rows
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.metrics.changes import Changes, Comparison
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.tasks import task_of

Logits = Callable[[Examples], torch.Tensor]
Model = tuple[Logits, Rule | None]
# From a batch of examples as the sensor delivers them, unscaled, to a row of numbers in [0, 1] for each.
Statistic = Callable[[torch.Tensor], torch.Tensor]


@dataclass
class Release:
    """Without differential privacy."""

    private: ClassVar[bool] = False
    min_count: int = 0

    def counts(self, examples: Examples, logits: Logits, what: str | None = None) -> GroupCounts:
        counts = count_results(logits(examples), examples)
        return counts.withholding(self._small(examples))

    def closing_counts(self, examples: Examples, logits: Logits) -> GroupCounts:
        return self.counts(examples, logits)

    def test_results(self, examples: Examples, logits: Logits, rule: Rule | None = None) -> SiteResults:
        return tested(examples, logits(examples), rule, self.min_count)

    def comparison(self, examples: Examples, old: Model, new: Model) -> Comparison:
        """Of the earlier model with the new one."""
        before = old[0](examples), old[1]
        sums = changes_on(examples, before, (new[0](examples), new[1]))
        hidden = small_groups(examples.schema, sums[:4].sum(axis=0).round(), self.min_count)
        results = tested(without_extras(examples), *before, self.min_count)
        return Comparison(Changes.of(sums, hidden), results)

    def unknown_categories(self, examples: Examples) -> dict[str, int]:
        return unknown_rows(examples.schema, examples.data.source, examples.rows, self.min_count)

    def decision_scores(self, examples: Examples, logits: Logits, rule: Rule) -> ScoreCounts | None:
        """Of the rule's class against the rest. With a group withheld, they would mislead the fit."""
        if self._small(examples).any():
            return None
        odds = rule.log_odds(logits(examples).double()).numpy()
        return ScoreCounts.tally(np.c_[np.zeros(len(odds)), odds], 1 * (examples.labels == rule.positive), 1)

    def finding_scores(self, examples: Examples, logits: Logits) -> list[ScoreCounts | None]:
        """The same for each finding."""
        return [
            None if self._small(asked).any() else ScoreCounts.tally(found.numpy(), asked.labels, 1)
            for asked, found, _ in questions(examples, logits(examples))[:-1]
        ]

    def group_sizes(self, examples: Examples) -> np.ndarray:
        """0 for a group that is withheld."""
        return examples.group_sizes * ~self._small(examples)

    def mean(self, what: str, examples: Examples, statistic: Statistic) -> np.ndarray:
        return rows_of(examples, statistic).mean(axis=0)

    def settle(self) -> None:
        """Enters what has been released in the ledger, before any of it is stored."""

    def _small(self, examples: Examples) -> np.ndarray:
        return task_of(examples.schema).small_groups(examples.group_sizes, self.min_count)


def rows_of(examples: Examples, statistic: Statistic) -> np.ndarray:
    generator = torch.Generator().manual_seed(examples.fixed_seed)
    chunks = np.array_split(np.arange(len(examples)), len(examples) // 256 + 1)
    return torch.cat([statistic(examples.sensed(chunk, generator)) for chunk in chunks]).double().numpy()


def without_extras(examples: Examples) -> Examples:
    """Without the columns of `dataset.audit` and `dataset.comparator`."""
    layout = replace(examples.data.layout, audited=(), comparator=None)
    return replace(examples, data=replace(examples.data, layout=layout))
