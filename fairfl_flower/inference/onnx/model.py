"""The whole graph, put together and compared with PyTorch."""

import json
import logging
import sys
import warnings
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnxruntime
import torch
from torch import nn

from fairfl_flower import plugins
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.targets import LABEL
from fairfl_flower.datasets import BUILT_IN
from fairfl_flower.datasets.inputs import per_channel, unscaled
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.tables.files import Cells
from fairfl_flower.datasets.tables.own_table import corrected, with_users_keys
from fairfl_flower.errors import RunFailed, UserError
from fairfl_flower.inference.onnx import pictures, rows, trees
from fairfl_flower.inference.onnx.graph import INPUTS, OPSET, PREDICTION, PROBABILITIES, Steps
from fairfl_flower.inference.reading import as_at_site
from fairfl_flower.inference.trained import TrainedModel
from fairfl_flower.models.trees import BoostedTrees

TOLERANCE = 1e-3


class _Samples(NamedTuple):
    fed: dict[str, Any]
    # What `predict` would make of them.
    unscaled: torch.Tensor


class _Scaled(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, trained: TrainedModel, decides: bool) -> None:
        super().__init__()
        batch = torch.empty(0, *trained.schema.shape)
        self.register_buffer("mean", per_channel(trained.schema.mean, batch))
        self.register_buffer("std", per_channel(trained.schema.std, batch))
        self.model = trained.model.to(memory_format=torch.contiguous_format)
        self.probabilities, self.rule, self.decides = trained.probabilities, trained.rule, decides

    def forward(self, inputs: torch.Tensor) -> tuple[torch.Tensor, ...]:
        logits = self.model((inputs - self.mean) / self.std)
        predicted = self.rule.predicted(logits) if self.rule else logits.argmax(dim=1)
        return (self.probabilities(logits), predicted)[: 1 + self.decides]


def checked_model(trained: TrainedModel, site: str | None, raw: bool) -> bytes:
    schema, network = (
        trained.schema,
        _Scaled(trained, decides=trained.rule is not None or (raw and trained.schema.task == LABEL)).eval(),
    )
    steps, result = Steps("read"), None
    if raw and schema.kind == "table":
        result, samples = _from_rows(steps, schema, _reading(trained.experiment.dataset, site))
    elif raw and schema.kind == "image":
        result, (fed, pixels) = pictures.read_pictures(steps, schema), pictures.sample_pictures(schema)
        samples = _Samples(fed, unscaled(schema, pixels))
    else:
        noise = torch.randn(5, *schema.shape, generator=torch.Generator().manual_seed(0))
        values = network.mean + network.std * noise
        samples = _Samples({INPUTS: values.numpy()}, values)
    with torch.no_grad():
        expected = network(samples.unscaled)[0].numpy()

    model = _traced(network, samples.unscaled[:2])
    if trained.rule and trained.rule.findings:
        # True for each finding that is called.
        called = model.graph.output.pop().name
        model.graph.node.append(onnx.helper.make_node("Identity", [called], [PREDICTION]))
        shape: list[Any] = ["batch", len(schema.classes)]
        model.graph.output.append(
            onnx.helper.make_tensor_value_info(PREDICTION, onnx.TensorProto.BOOL, shape)
        )
    elif network.decides:
        _name_the_class(model, schema.classes)
    if result:
        model = steps.before(model, result)
    model.metadata_props.add(key="fairfl.schema", value=schema.model_dump_json())
    model.metadata_props.add(key="fairfl.classes", value=json.dumps(schema.classes))
    model.metadata_props.add(key="fairfl.model", value=trained.name)
    if trained.rule:
        model.metadata_props.add(key="fairfl.decision", value=trained.rule.model_dump_json())
    content = model.SerializeToString()

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    if not (gap := np.abs(session.run([PROBABILITIES], samples.fed)[0] - expected).max()) <= TOLERANCE:
        raise RunFailed(
            f"The ONNX model's probabilities differ from PyTorch's by {gap:.2g}, so it was not written."
        )
    return content


def _reading(dataset: DatasetSettings, site: str | None) -> DatasetSettings:
    """A named set's reader brings its own keys."""
    if dataset.name in BUILT_IN:
        reader = sys.modules[plugins.resolve("dataset.name", dataset.name, BUILT_IN).__module__]
        if isinstance(published := getattr(reader, "PUBLISHED", None), DatasetSettings):
            return with_users_keys(published, as_at_site(dataset, site))
    return as_at_site(dataset, site)


def _from_rows(steps: Steps, schema: Schema, reading: DatasetSettings) -> tuple[str, _Samples]:
    columns = rows.raw_columns(schema, reading)
    frame = rows.sample_rows(columns)
    fed = {each.name: frame[each.name].to_numpy(object if each.is_text else float) for each in columns}
    categorical = [feature.name for feature in schema.features if feature.categories]
    read, _ = corrected(Cells(frame), reading, "The sample rows", text=categorical)
    return rows.read_rows(steps, columns), _Samples(fed, unscaled(schema, read))


def _traced(network: _Scaled, samples: torch.Tensor) -> onnx.ModelProto:
    if isinstance(network.model, BoostedTrees):
        network.model.forward = trees.as_operator(network.model)  # type: ignore[method-assign, assignment]
    chatter = logging.getLogger("torch.onnx")
    level = chatter.level
    chatter.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                (samples,),
                input_names=[INPUTS],
                output_names=[PROBABILITIES, "predicted_index"][: 1 + network.decides],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(f"PyTorch cannot export this model to ONNX: {cause}") from error
    finally:
        chatter.setLevel(level)
    assert program is not None
    model = program.model_proto
    # The exporter notes the source file and line of every node, which would give away the machine's paths.
    for node in model.graph.node:
        del node.metadata_props[:]
    return model


def _name_the_class(model: onnx.ModelProto, classes: tuple[str, ...]) -> None:
    graph, index = model.graph, model.graph.output.pop().name
    graph.initializer.append(onnx.numpy_helper.from_array(np.array(classes), "class_names"))
    graph.node.append(onnx.helper.make_node("Gather", ["class_names", index], [PREDICTION]))
    graph.output.append(onnx.helper.make_tensor_value_info(PREDICTION, onnx.TensorProto.STRING, ["batch"]))
