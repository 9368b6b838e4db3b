"""An XGBoost booster as ONNX's own operator for forests."""

from collections.abc import Callable
from typing import Any

import torch

from fairfl_flower.models.trees import BoostedTrees, trees_of

LEAF = -1


def as_operator(model: BoostedTrees) -> Callable[[torch.Tensor], torch.Tensor]:
    """A `forward` for the exporter alone. It omits the base score, which is the same for every class."""
    nodes, leaves = [], []
    for number, tree in enumerate(trees_of({"booster": model.booster.numpy()})):
        waiting = [0]
        # From the root, since pruning leaves unused nodes behind.
        while waiting:
            node = waiting.pop()
            left, right = tree["left_children"][node], tree["right_children"][node]
            value, feature = float(tree["split_conditions"][node]), tree["split_indices"][node]
            if left == LEAF:
                nodes.append((number, node, "LEAF", 0, 0.0, 0, 0))
                leaves.append((number, node, number % model.classes, value))
            else:
                nodes.append((number, node, "BRANCH_LT", feature, value, left, right))
                waiting += [right, left]
    attributes = {
        "n_targets": model.classes,
        **_by_field("nodes", "treeids nodeids modes featureids values truenodeids falsenodeids", nodes),
        **_by_field("target", "treeids nodeids ids weights", leaves),
    }

    def forward(inputs: torch.Tensor) -> torch.Tensor:
        shape = (inputs.shape[0], model.classes)
        return torch.onnx.ops.symbolic(
            "ai.onnx.ml::TreeEnsembleRegressor",
            [inputs],
            attributes,
            dtype=inputs.dtype,
            shape=shape,
            version=3,
        )

    return forward if nodes else model.forward


def _by_field(prefix: str, fields: str, rows: list[Any]) -> dict[str, Any]:
    return {f"{prefix}_{field}": [row[k] for row in rows] for k, field in enumerate(fields.split())}
