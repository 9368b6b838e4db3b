"""Several findings an example. A group is a finding within a stratum, and its score is its sensitivity.

A target has an entry for each finding: 1, 0, or -1 where it is not known. That one enters no loss or count.
"""

import math
from collections.abc import Mapping, Sequence
from itertools import compress
from typing import Any

import numpy as np
import torch
from torch.nn.functional import softplus

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.diagnostic import RATES
from fairfl_flower.metrics.site_results import SiteResults
from fairfl_flower.tasks.classification import Classification
from fairfl_flower.tasks.finding_names import ANSWERS, NO_FINDING, SEPARATOR, UNKNOWN, means_healthy
from fairfl_flower.tasks.task import Task
from fairfl_flower.trees import Tree


class Findings(Task):
    @property
    def most_groups(self) -> int:
        return len(self.classes)

    def targets(self, own: np.ndarray, places: np.ndarray) -> np.ndarray:
        """A finding that the site does not label is unknown there. One that the model lacks is dropped."""
        targets = np.full((len(own), len(self.classes)), UNKNOWN, np.int8)
        targets[:, places[places >= 0]] = own[:, places >= 0]
        return targets

    def groups_of(self, targets: np.ndarray, strata: np.ndarray) -> np.ndarray:
        """An entry that names no group still keeps the stratum as its remainder, for `strata_of`."""
        return np.where(targets == 1, np.arange(len(self.classes)), -1) * len(self.strata) + strata[:, None]

    def strata_of(self, groups: np.ndarray) -> np.ndarray:
        return groups[:, 0] % len(self.strata)

    def blank_targets(self, outcomes: np.ndarray, input_shape: tuple[int, ...]) -> np.ndarray:
        return np.eye(len(self.classes), dtype=np.int8)[outcomes]

    def losses(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        """Binary cross-entropy. The divisor is fixed, so a label counts the same at every site."""
        each = softplus(torch.where(targets == 1, -outputs, outputs).float())
        return torch.where(targets == UNKNOWN, 0, each).mean(dim=1)

    @property
    def loss_cap(self) -> float:
        return 2 + math.log(2)

    def scores(self, outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
        return outputs > 0

    def probabilities(self, outputs: torch.Tensor) -> torch.Tensor:
        return outputs.sigmoid()

    def predictions(self, probabilities: torch.Tensor) -> list[dict[str, Any]]:
        columns = [f"p_{name}" for name in self.classes]
        return [
            {"prediction": self.named(called), **dict(zip(columns, row, strict=True))}
            for called, row in zip((probabilities > 0.5).tolist(), probabilities.tolist(), strict=True)
        ]

    def named(self, predicted: Any) -> str:
        return SEPARATOR.join(compress(self.classes, predicted)) or NO_FINDING

    def questions(self, outputs: torch.Tensor, targets: np.ndarray) -> tuple[torch.Tensor, np.ndarray]:
        """The log-odds and the truth of each finding, and last of whether the example has any."""
        ill = [k for k, name in enumerate(self.classes) if not means_healthy(name)]
        ill = ill or list(range(len(self.classes)))
        return (
            torch.column_stack([outputs, outputs[:, ill].amax(dim=1)]),
            np.column_stack([targets, targets[:, ill].max(axis=1)]),
        )

    def with_questions(self, answers: Sequence[SiteResults], losses: np.ndarray) -> SiteResults:
        """The test results, from those of each question and each group's summed loss."""
        present = slice(len(self.strata), None)
        counts = [each.counts for each in answers[:-1]]
        hidden = np.concatenate(
            [(each.n < 0 if each.withheld is None else each.withheld)[present] for each in counts]
        )
        n, correct = np.hstack([(each.n[present], each.correct[present]) for each in counts])
        whole = GroupCounts(n, correct, losses, counts[0].noise).withholding(hidden)
        return SiteResults(whole, findings=tuple(answers))

    def summary(
        self, results: SiteResults, attributes: Mapping[str, Sequence[str]], positive: int | None
    ) -> Tree:
        found, question = super().summary(results, attributes, positive), Classification(ANSWERS, self.strata)
        answers = [question.summary(each, attributes, 1) for each in results.findings]
        nothing = dict.fromkeys(("auc", "fpr", "ppv", "npv"))
        for number, cell in enumerate(found["groups"].values()):
            finding, stratum = divmod(number, len(self.strata))
            own = answers[finding]["groups"][question.groups[len(self.strata) + stratum]] if answers else {}
            cell |= {key: own.get(key) for key in nothing} | {"intervals": own.get("intervals", nothing)}
        if not answers:
            return found
        *each, any_finding = answers
        for key in ("auc", "brier", *RATES):
            defined = [(one[key], *one["ci"][key]) for one in each if one[key] is not None]
            # The mean of the bounds is wide enough, however the findings covary.
            value, *bounds = np.mean(defined, axis=0).tolist() if defined else [None]
            found[key], found["ci"][key] = value, bounds or None
        return found | {
            "n": any_finding["n"],
            "findings": dict(zip(self.classes, each, strict=True)),
            "any_finding": _without_risks(any_finding),
            "underdiagnosis": _missed(any_finding, any_finding["groups"], question.groups[len(self.strata) :])
            | {
                "attributes": {
                    name: {
                        key: _missed(level, level["classes"], ANSWERS[1:]) for key, level in levels.items()
                    }
                    for name, levels in any_finding["attributes"].items()
                }
            },
        }


def _missed(figures: Tree, cells: Tree, ill: Sequence[str]) -> Tree:
    """Of the examples with a finding, those that the model calls free of all."""
    if figures["sensitivity"] is None:
        return dict.fromkeys(("n", "missed", "rate", "ci"))
    n, found = (sum(cells[name][key] for name in ill) for key in ("n", "correct"))
    low, high = figures["ci"]["sensitivity"]
    return {"n": n, "missed": n - found, "rate": 1 - figures["sensitivity"], "ci": [1 - high, 1 - low]}


def _without_risks(figures: Tree) -> Tree:
    """The highest of several probabilities ranks examples, but is not the probability of any finding."""
    for levels in (*figures.get("attributes", {}).values(), figures.get("strata", {})):
        for level in levels.values():
            _without_risks(level)
    figures["brier"] = figures["calibration"] = figures["ci"]["brier"] = None
    return figures
