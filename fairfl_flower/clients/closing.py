"""What a site counts at the close of a run, before any privacy noise."""

from dataclasses import replace

import numpy as np
import torch

from fairfl_flower.config.decision import DecisionSettings
from fairfl_flower.config.targets import LABEL
from fairfl_flower.datasets.examples import Examples
from fairfl_flower.datasets.names import places
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.errors import UserError, suggestion
from fairfl_flower.metrics.histograms import ANY_SCALE
from fairfl_flower.metrics.scores import ScoreCounts
from fairfl_flower.metrics.site_results import Audit, Compared, SiteResults
from fairfl_flower.metrics.small_cells import too_small, with_complements
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.tasks import task_of
from fairfl_flower.tasks.finding_names import ANSWERS, UNKNOWN
from fairfl_flower.tasks.findings import Findings
from fairfl_flower.tasks.task import Task

# The query that a `decision` is fitted by. No method's can have this name.
VALIDATION_SCORES = "validation-scores"


def positive_of(settings: DecisionSettings, schema: Schema) -> int:
    """Of a class; or for findings, the place of `present` in each one's answers."""
    if schema.task != LABEL:
        return len(ANSWERS) - 1
    if settings.positive is None:
        raise UserError("decision.positive is missing. Name the class that is looked for.")
    if (place := places([settings.positive], schema.classes)[0]) < 0:
        hint = suggestion(settings.positive, schema.classes)
        raise UserError(f"decision.positive: there is no class '{settings.positive}'. {hint}")
    return place


def tested(examples: Examples, outputs: torch.Tensor, rule: Rule | None, min_count: int) -> SiteResults:
    if not isinstance(task := task_of(examples.schema), Findings):
        return _tested(examples, outputs, rule, min_count)
    # The other findings tell how many a stratum holds, so its absent are withheld with its present.
    answers = [_tested(*each, min_count, whole_strata=True) for each in questions(examples, outputs, rule)]
    return task.with_questions(answers, task.tally(outputs, examples.labels, examples.groups).loss)


def questions(
    examples: Examples, outputs: torch.Tensor, rule: Rule | None = None
) -> list[tuple[Examples, torch.Tensor, Rule | None]]:
    """Findings as several tasks of two classes, each with the examples for which its answer is known."""
    task, schema, outputs = task_of(examples.schema), examples.schema.with_classes(ANSWERS), outputs.double()
    assert isinstance(task, Findings)
    (odds, truths), strata, found = (
        task.questions(outputs, examples.labels),
        task.strata_of(examples.groups),
        [],
    )
    rules: list[Rule | None] = [None] * len(task.classes)
    if rule:
        # Whether there is any finding follows from each one's own threshold.
        odds[:, -1], rules = (
            task.questions(rule.deciding(outputs), examples.labels)[0][:, -1],
            [*rule.findings],
        )
    for own, truth, its_rule in zip(odds.T, truths.T.astype(np.int64), [*rules, None], strict=True):
        known = truth != UNKNOWN
        groups = task_of(schema).groups_of(truth[known], strata[known])
        asked = replace(
            examples, schema=schema, rows=examples.rows[known], labels=truth[known], groups=groups
        )
        found.append((asked, torch.column_stack([torch.zeros_like(own), own])[known], its_rule))
    return found


def _tested(
    examples: Examples, outputs: torch.Tensor, rule: Rule | None, min_count: int, whole_strata: bool = False
) -> SiteResults:
    task, layout = task_of(examples.schema), examples.data.layout
    deciding = rule.deciding(outputs.double()) if rule else outputs
    scored = (rule.calibrated(outputs.double()) if rule else outputs).numpy()
    other = None if layout.comparator is None else layout.comparator[examples.rows]

    def results(task: Task, groups: np.ndarray, hidden: np.ndarray) -> SiteResults:
        if whole_strata:
            hidden = np.tile(hidden.reshape(len(task.outcomes), -1).any(axis=0), len(task.outcomes))
        counts, shown = task.tally(deciding, examples.labels, groups), ~task.in_any(hidden, groups)
        scores = task.score_counts(scored[shown], groups[shown], deciding.numpy()[shown])
        compared = (
            None if other is None else _compared(task, scored[shown], other[shown], groups[shown], min_count)
        )
        return SiteResults(counts.withholding(hidden), scores, compared)

    sizes, audits = examples.group_sizes, {}
    hidden = task.small_groups(sizes, min_count)
    # An audit tells each class's total, from which a withheld group's size would follow.
    telling = too_small(np.bincount(task.outcome_of_group, sizes * hidden), min_count)
    for attribute, codes in layout.audited:
        table = replace(task, strata=(*attribute.levels, ""))
        groups = table.groups_of(examples.labels, codes[examples.rows] % len(table.strata))
        cells = table.group_sizes(groups).reshape(len(telling), -1)
        withheld = with_complements(cells, min_count) | telling[:, None]
        # The model's and the comparator's counts on a subset would be one more table to subtract.
        found = results(table, groups, withheld.ravel())
        audits[attribute.name] = Audit(
            attribute.levels, replace(found, compared=None) if min_count else found
        )
    return replace(results(task, examples.groups, hidden), audits=audits)


def _compared(
    task: Task, logits: np.ndarray, other: np.ndarray, groups: np.ndarray, min_count: int
) -> Compared | None:
    known, strata = ~np.isnan(other), len(task.strata)
    if too_small(task.group_sizes(groups[known]), min_count).any():
        return None
    logits, groups = logits[known], groups[known]
    bins = np.broadcast_to(np.searchsorted(ANY_SCALE, other[known])[:, None], logits.shape)
    # Only the ranking is compared, so no prediction is counted as wrong.
    labels = groups // strata
    return Compared(
        ScoreCounts.tally(logits, groups, strata, predicted=labels),
        ScoreCounts.of(bins, labels, groups, strata, 1),
    )
