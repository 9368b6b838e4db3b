"""The best-group floor: lifting a site's worst group must not cost its best too much."""

import numpy as np

from fairfl_flower.metrics.counts import GroupCounts
from fairfl_flower.metrics.intervals import least_fall
from fairfl_flower.protocol.payloads import Payload
from fairfl_flower.trees import Tree


class Breach(Payload):
    btpr: float
    floor: float


def paper_threshold(counts: GroupCounts, eta: float) -> float | None:
    """MWR's equation 5. It comes from the model that it judges, so it always holds."""
    return float(np.nanmax(counts.tpr)) - _paper_margin(counts, eta) if counts.held.any() else None


def best_group_floor(memory: Tree, validation: GroupCounts, eta: float, max_drop: float) -> Tree | None:
    """Keeps the site's record BTPR in `memory`, and returns the BTPR and the floor when it is breached.

    The floor is the record less the larger of equation 5's margin and `max_drop`. It is breached only if
    every group is under it by more than sampling noise explains.
    """
    cells = [
        (correct.item(), int(n)) for correct, n in zip(validation.correct, validation.n, strict=True) if n
    ]
    if not cells:
        return None
    # Among equal rates, the one with more examples is the firmer record.
    correct, n = memory.get("record", cells[0])
    record = max([*cells, (correct, n)], key=lambda cell: (cell[0] / cell[1], cell[1]))
    memory["record"] = record
    margin = max(_paper_margin(validation, eta), max_drop)
    if all(least_fall(record, cell, validation.noise) > margin for cell in cells):
        return {"btpr": float(np.nanmax(validation.tpr)), "floor": record[0] / record[1] - margin}
    return None


def breach_text(breach: Tree) -> str:
    return (
        f"its best group's TPR was {breach['btpr']:.1%}, under its floor of {breach['floor']:.1%}, "
        "so its group weights were eased"
    )


def _paper_margin(counts: GroupCounts, eta: float) -> float:
    return eta * float(np.ptp(counts.tpr[counts.held]))
