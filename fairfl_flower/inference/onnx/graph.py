"""Steps put before an exported network."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

# The first with RegexFullMatch.
OPSET = 20
# The names that users see.
INPUTS, PROBABILITIES, PREDICTION = "inputs", "probabilities", "prediction"


class Steps:
    """Values go by name. Any operand but a name becomes a constant."""

    def __init__(self, prefix: str) -> None:
        self.prefix = prefix
        self.inputs: list[onnx.ValueInfoProto] = []
        self.nodes: list[onnx.NodeProto] = []
        self.constants: list[onnx.TensorProto] = []

    def input(self, name: str, kind: int, shape: Sequence[int | str]) -> str:
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        return name

    def __call__(self, operator: str, *operands: Any, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in operands]
        result = f"{self.prefix}/{operator}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, names, [result], **attributes))
        return result

    def _constant(self, value: Any) -> str:
        name = f"{self.prefix}/constant_{len(self.constants)}"
        self.constants.append(numpy_helper.from_array(np.asarray(value), name))
        return name

    def before(self, model: onnx.ModelProto, result: str) -> onnx.ModelProto:
        """The model, fed by `result` in place of its own input."""
        # A column may have any name, such as that of a layer.
        model = onnx.compose.add_prefix(model, "network/", rename_outputs=False, rename_functions=False)
        graph = model.graph
        join = helper.make_node("Identity", [result], [graph.input[0].name])
        nodes = [*self.nodes, join, *graph.node]
        del graph.node[:], graph.input[:]
        graph.node.extend(nodes)
        graph.input.extend(self.inputs)
        graph.initializer.extend(self.constants)
        return model
