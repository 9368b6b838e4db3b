"""What a site counts of the earlier model against the new one, before any privacy noise."""

from collections.abc import Sequence

import numpy as np
import torch

from fairfl_flower.clients.closing import questions
from fairfl_flower.config.targets import FINDINGS
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.metrics.changes import change_sums
from fairfl_flower.metrics.small_cells import too_small
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.tasks import task_of
from fairfl_flower.tasks.finding_names import ANSWERS

# A model's outputs, and the rule by which it decides.
Deciding = tuple[torch.Tensor, Rule | None]


def compared_groups(schema: Schema) -> tuple[Sequence[str], int]:
    """And the number of outcomes. A finding's absence counts too, or false alarms would be free."""
    if schema.task != FINDINGS:
        return schema.groups, len(task_of(schema).outcomes)
    outcomes = tuple(f"{finding} {answer}" for finding in schema.classes for answer in ANSWERS)
    return schema.with_classes(outcomes).groups, len(outcomes)


def changes_on(examples: Examples, old: Deciding, new: Deciding) -> np.ndarray:
    """The sums of `metrics.changes`, for each of the compared groups."""
    if examples.schema.task == FINDINGS:
        pairs = zip(questions(examples, *old)[:-1], questions(examples, *new)[:-1], strict=True)
        return np.hstack([changes_on(before[0], before[1:], after[1:]) for before, after in pairs])
    task, labels = task_of(examples.schema), torch.from_numpy(examples.labels)
    before, after = (
        task.scores(rule.deciding(outputs.double()) if rule else outputs, labels).numpy()
        for outputs, rule in (old, new)
    )
    return change_sums(before, after, examples.groups, task.group_count)


def small_groups(schema: Schema, sizes: np.ndarray, min_count: int) -> np.ndarray:
    """Those of the compared groups that the test results withhold too."""
    if schema.task != FINDINGS:
        return task_of(schema).small_groups(sizes, min_count)
    small = too_small(sizes, min_count).reshape(len(schema.classes), len(ANSWERS), -1)
    return np.broadcast_to(small.any(axis=1, keepdims=True), small.shape).ravel()
