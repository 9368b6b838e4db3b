"""The labels, findings or masks that a reader has found."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from fairfl_flower.config.targets import FINDINGS, TaskName


@dataclass(frozen=True)
class Targets:
    """What is predicted of a source's examples, whatever the task."""

    task: TaskName
    labels: np.ndarray
    classes: tuple[str, ...]
    values: Any = None
    notes: tuple[str, ...] = ()
    names_findings: bool = False

    @classmethod
    def of_findings(
        cls, names: tuple[str, ...], entries: np.ndarray, notes: tuple[str, ...] = (), are_named: bool = False
    ) -> Self:
        """An example is dealt and split by its rarest finding, and one without any by a key of its own."""
        present = entries == 1
        rarest = np.where(present, present.sum(axis=0), np.inf).argmin(axis=1)
        labels = np.where(present.any(axis=1), rarest, len(names))
        return cls(FINDINGS, labels, names, entries.astype(np.int8), notes, are_named)
