"""Examples that are nobody's, so that whether a private site fails is decided by no record."""

from dataclasses import replace

import numpy as np

from fairfl_flower.datasets.examples import Examples
from fairfl_flower.tasks import task_of


def stand_ins(examples: Examples) -> Examples:
    """Two blank examples, of the first and the last group. Work that fails on these may say so."""
    data, schema = examples.data, examples.schema
    if schema.kind == "table":
        blank = data.source.inputs.iloc[:0].reindex(range(2))
    else:
        blank = np.zeros((2, *schema.shape), data.source.inputs.dtype)
    labels, groups = task_of(schema).blank_examples(np.array([0, len(schema.groups) - 1]), schema.shape)
    return replace(
        examples,
        data=replace(data, source=replace(data.source, inputs=blank), resident={}),
        rows=np.arange(2),
        labels=labels,
        groups=groups,
    )


def only(examples: Examples, positions: np.ndarray) -> Examples:
    rows, labels, groups = (each[positions] for each in (examples.rows, examples.labels, examples.groups))
    return replace(examples, rows=rows, labels=labels, groups=groups)
