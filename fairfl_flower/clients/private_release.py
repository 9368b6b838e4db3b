"""The way out for a site's statistics under `privacy.epsilon`: each is noised, and charged."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NoReturn

import numpy as np
import torch

from fairfl_flower.clients.changes import changes_on, compared_groups
from fairfl_flower.clients.closing import questions
from fairfl_flower.clients.release import Logits, Model, Release, Statistic, rows_of
from fairfl_flower.clients.stand_ins import only, stand_ins
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.metrics.changes import Changes, Comparison
from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.privacy.accounting import Split
from fairfl_flower.privacy.apart import without_failures
from fairfl_flower.privacy.curator import Curator
from fairfl_flower.privacy.failures import Refusal
from fairfl_flower.privacy.plan import CHANGES, DECISION_SCORES, GROUP_SIZES, counts_of
from fairfl_flower.privacy.scores import as_score_counts, binned, summed_losses
from fairfl_flower.privacy.units import Owners, group_sizes
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.tasks import task_of
from fairfl_flower.tasks.findings import Findings

# A noised count under so many standard deviations may be an empty group's.
STANDS_OUT = 3
# At the close, a site whose budget is nearly spent tries so many times the planned noise.
COARSER = tuple(1.5**k for k in range(12))


class Guarded:
    """Stands in for a split in a private site's hooks, so that none reads a record by mistake."""

    def __init__(self, split: Split, schema: Schema, size: int | None = None) -> None:
        self.split, self.schema, self._size = split, schema, size

    def __len__(self) -> int:
        """The noised size of the training split."""
        return self.__getattr__("size") if self._size is None else self._size

    def __getattr__(self, name: str) -> NoReturn:
        raise Refusal(
            f"The method reads `{name}` of the {self.split} split, which privacy.epsilon would not cover. "
            "Use `measure` or `release`."
        )


@dataclass(kw_only=True)
class PrivateRelease(Release):
    """Takes the `Guarded` splits that the hooks hold. What it says of a record holds for a patient too."""

    private: ClassVar[bool] = True
    curator: Curator
    splits: dict[Split, Examples]

    def counts(self, examples: Any, logits: Logits, what: str | None = None) -> GroupCounts:
        what = what or counts_of(examples.split)
        return self._noised_counts(what, self._unguarded(examples, what), logits)

    def _noised_counts(
        self, what: str, examples: Examples, logits: Logits, coarser: float = 1
    ) -> GroupCounts:
        """A record adds 1 to each of its groups' hits and misses, and up to 1 to their loss over the cap."""
        task = task_of(examples.schema)
        cap, sensitivity = task.loss_cap, math.sqrt(2 * task.most_groups)

        def tally(part: Examples) -> np.ndarray:
            found, labels = logits(part), torch.from_numpy(part.labels)
            losses = (task.losses(found, labels) / cap).nan_to_num(1).clamp(0, 1)
            true = task.tally(found, labels, part.groups, losses)
            return np.array([true.correct, true.n - true.correct, true.loss])

        sums = self._total(examples, tally)
        (hits, misses, loss), std = self.curator.noised(what, sums, sensitivity, coarser=coarser)
        return self._rounded(hits, misses, cap * loss, std, cap)

    def _rounded(
        self, hits: np.ndarray, misses: np.ndarray, loss: np.ndarray, std: float, cap: float
    ) -> GroupCounts:
        faint = hits + misses < max(least_shown(std / math.sqrt(2)), self.min_count, 1)
        correct, wrong = np.rint([hits, misses]).clip(0).astype(np.int64)
        n = correct + wrong
        # Rounding adds a variance of 1/12.
        return GroupCounts(n, correct, loss.clip(0, cap * n), math.sqrt(std**2 + 1 / 12)).withholding(faint)

    def closing_counts(self, examples: Any, logits: Logits) -> GroupCounts:
        """As fine as the budget still allows. If it allows nothing, every group is withheld."""
        what = counts_of(examples.split)
        if coarser := self._finest(what):
            return self._noised_counts(what, self._unguarded(examples, what), logits, coarser)
        nothing = np.zeros(len(examples.schema.groups), np.int64)
        return GroupCounts(nothing, nothing, nothing.astype(float), withheld=nothing == 0)

    def test_results(self, examples: Any, logits: Logits, rule: Rule | None = None) -> SiteResults:
        """With two classes, a record's part in the losses goes to one bin of a histogram instead."""
        task, what = task_of(examples.schema), counts_of(examples.split)
        if isinstance(task, Findings) and (coarser := self._finest(what)):
            return self._of_findings(task, self._unguarded(examples, what), logits, rule, coarser)
        decide = rule.deciding if rule else lambda found: found
        if not (len(task.classes) == 2 and task.has_scores and (coarser := self._finest(what))):
            return SiteResults(self.closing_counts(examples, lambda part: decide(logits(part).double())))

        sums = self._total(
            self._unguarded(examples, what), lambda part: _two_class_sums(part, logits(part), rule)
        )
        noised, std = self.curator.noised(what, sums, math.sqrt(2), coarser=coarser)
        return self._of_two_classes(noised, std, task.loss_cap)

    def _of_findings(
        self, task: Findings, examples: Examples, logits: Logits, rule: Rule | None, coarser: float
    ) -> SiteResults:
        """For each finding, and for whether it has any, a record adds 1 to a hit or miss and 1 to a bin."""

        def tally(part: Examples) -> np.ndarray:
            return np.array([_two_class_sums(*each) for each in questions(part, logits(part), rule)])

        sums = self._total(examples, tally)
        noised, std = self.curator.noised(counts_of("test"), sums, math.sqrt(2 * len(sums)), coarser=coarser)
        answers = [self._of_two_classes(each, std, task.loss_cap) for each in noised]
        losses = [each.counts.loss[len(task.strata) :] for each in answers[:-1]]
        return task.with_questions(answers, np.concatenate(losses))

    def _of_two_classes(self, noised: np.ndarray, std: float, cap: float) -> SiteResults:
        bins = noised[:, 2:]
        counts = self._rounded(noised[:, 0], noised[:, 1], summed_losses(bins, cap), std, cap)
        return SiteResults(
            counts, None if self.min_count and not counts.whole else as_score_counts(bins, std)
        )

    def comparison(self, examples: Any, old: Model, new: Model) -> Comparison:
        """In each of its groups, a record adds 1 to what both models, one alone or neither get right."""
        schema, what = examples.schema, CHANGES.what
        if not (coarser := self._finest(what)):
            return Comparison(Changes.none(len(compared_groups(schema)[0]), withheld=True))

        def tally(part: Examples) -> np.ndarray:
            return changes_on(part, (old[0](part), old[1]), (new[0](part), new[1]))[:4]

        sums = self._total(self._unguarded(examples, what), tally)
        noised, std = self.curator.noised(what, sums, math.sqrt(task_of(schema).most_groups), coarser=coarser)
        faint = noised.sum(axis=0) < max(STANDS_OUT * 2 * std, self.min_count, 1)
        # No change exceeds 1, so their sizes bound their squares.
        return Comparison(Changes.of(np.vstack([noised, noised[1] + noised[2]]), faint, std))

    def unknown_categories(self, examples: Any) -> dict[str, int]:
        return {}

    def decision_scores(self, examples: Any, logits: Logits, rule: Rule) -> ScoreCounts | None:
        def tally(part: Examples) -> np.ndarray:
            return binned(rule.log_odds(logits(part).double()).numpy(), 1 * (part.labels == rule.positive), 2)

        what = DECISION_SCORES.what
        if not (coarser := self._finest(what)):
            return None
        bins, std = self.curator.noised(
            what, self._total(self._unguarded(examples, what), tally), 1, coarser=coarser
        )
        return (
            None if self.min_count and bins.sum(axis=1).min() < self.min_count else as_score_counts(bins, std)
        )

    def finding_scores(self, examples: Any, logits: Logits) -> list[ScoreCounts | None]:
        """A record adds 1 to a bin of each finding."""

        def tally(part: Examples) -> np.ndarray:
            return np.array(
                [
                    binned(found[:, 1].numpy(), asked.labels, 2)
                    for asked, found, _ in questions(part, logits(part))[:-1]
                ]
            )

        what, count = DECISION_SCORES.what, len(examples.schema.classes)
        if not (coarser := self._finest(what)):
            return [None] * count
        sums = self._total(self._unguarded(examples, what), tally)
        noised, std = self.curator.noised(what, sums, math.sqrt(count), coarser=coarser)
        return [
            None if self.min_count and bins.sum(axis=1).min() < self.min_count else as_score_counts(bins, std)
            for bins in noised
        ]

    def _finest(self, what: str) -> float | None:
        return next((each for each in COARSER if self.curator.allows(what, coarser=each)), None)

    def group_sizes(self, examples: Any) -> np.ndarray:
        what = GROUP_SIZES.what
        sensitivity = math.sqrt(task_of(examples.schema).most_groups)
        sums = group_sizes(self._unguarded(examples, what), self.curator.unit)
        sizes, std = self.curator.noised(what, sums, sensitivity)
        return np.rint(sizes * (sizes >= max(STANDS_OUT * std, self.min_count))).astype(np.int64)

    def mean(self, what: str, examples: Any, statistic: Statistic) -> np.ndarray:
        def centred(part: Examples) -> np.ndarray:
            """So a row is at most half as long, and the noised size's error counts for less."""
            return np.nan_to_num(rows_of(part, statistic) - 0.5).clip(-0.5, 0.5).sum(axis=0)

        sums = self._total(self._unguarded(examples, what), centred)
        total, _ = self.curator.noised(what, sums, math.sqrt(len(sums)) / 2)
        return (total / len(examples) + 0.5).clip(0, 1)

    def settle(self) -> None:
        self.curator.settle()

    def owners(self, examples: Examples) -> Owners:
        return Owners.of(examples.data, examples.rows, self.curator.unit)

    def _total(self, examples: Examples, sums: Callable[[Examples], np.ndarray]) -> np.ndarray:
        """Of the records on which `sums` works. Its shape, and whether it raises, come from stand-ins."""
        total = np.zeros(sums(stand_ins(examples)).shape)
        for share, positions in self.owners(examples).by_share():
            total += share * sum(without_failures(lambda chosen: sums(only(examples, chosen)), positions))
        return total

    def _unguarded(self, examples: Guarded, what: str) -> Examples:
        if (split := self.curator.planned(what).split) != examples.split:
            raise Refusal(f"'{what}' was planned for the {split} split, not the {examples.split} split.")
        return self.splits[split]


def _two_class_sums(part: Examples, logits: torch.Tensor, rule: Rule | None) -> np.ndarray:
    """A row for each group: its hits, its misses, and its histogram."""
    task, found = task_of(part.schema), logits.double()
    true = task.tally(rule.deciding(found) if rule else found, part.labels, part.groups)
    odds = (rule.calibrated(found) if rule else found).diff(dim=1)[:, 0].numpy()
    return np.c_[true.correct, true.n - true.correct, binned(odds, part.groups, task.group_count)]


def least_shown(noise_multiplier: float) -> float:
    """Of a group's noised examples. Its hits and misses each have noise of root 2 times the multiplier."""
    return STANDS_OUT * 2 * noise_multiplier
