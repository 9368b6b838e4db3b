"""A run's network as an ONNX file, with its scaling built in."""

import logging
import warnings
from pathlib import Path

import numpy as np
import torch
from torch import nn

from fairfl_flower import plugins
from fairfl_flower.datasets.inputs import per_channel
from fairfl_flower.errors import RunFailed, UserError
from fairfl_flower.inference.trained import TrainedModel, require_new_file
from fairfl_flower.models.trees import BoostedTrees
from fairfl_flower.storage import write_atomically

TOLERANCE = 1e-3


class _Scaled(nn.Module):
    mean: torch.Tensor
    std: torch.Tensor

    def __init__(self, trained: TrainedModel) -> None:
        super().__init__()
        batch = torch.empty(0, *trained.schema.shape)
        self.register_buffer("mean", per_channel(trained.schema.mean, batch))
        self.register_buffer("std", per_channel(trained.schema.std, batch))
        self.model = trained.model.to(memory_format=torch.contiguous_format)

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return self.model((inputs - self.mean) / self.std).softmax(dim=1)


def export(folder: str | Path, *, site: str | None = None, out: str | Path | None = None) -> Path:
    """Writes an ONNX file, by default model.onnx in the run folder, once onnxruntime agrees with PyTorch."""
    runtime, _ = plugins.optional("onnxruntime", "onnx"), plugins.optional("onnxscript", "onnx")
    path = Path(folder) / "model.onnx" if out is None else Path(out)
    require_new_file(path)
    trained = TrainedModel.load(Path(folder), site)
    if isinstance(trained.model, BoostedTrees):
        raise UserError("Only networks export to ONNX. For an xgboost model, use `fairfl predict`.")
    network = _Scaled(trained).eval()
    noise = torch.randn(5, *trained.schema.shape, generator=torch.Generator().manual_seed(0))
    samples = network.mean + network.std * noise
    content = _to_onnx(network, samples[:2], {"fairfl.schema": trained.schema.model_dump_json()})

    runtime.disable_telemetry_events()
    session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    with torch.no_grad():
        gap = np.abs(session.run(None, {"inputs": samples.numpy()})[0] - network(samples).numpy()).max()
    if not gap <= TOLERANCE:
        raise RunFailed(
            f"The ONNX model's probabilities differ from PyTorch's by {gap:.2g}, so it was not written."
        )
    write_atomically(path, content)
    return path


def _to_onnx(network: nn.Module, samples: torch.Tensor, metadata: dict[str, str]) -> bytes:
    chatter = logging.getLogger("torch.onnx")
    level = chatter.level
    chatter.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program = torch.onnx.export(
                network,
                (samples,),
                input_names=["inputs"],
                output_names=["probabilities"],
                dynamic_shapes=({0: "batch"},),
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise UserError(f"PyTorch cannot export this model to ONNX: {cause}") from error
    finally:
        chatter.setLevel(level)
    assert program is not None
    proto = program.model_proto
    # The exporter notes the source file and line of every node, which would give away the machine's paths.
    for node in proto.graph.node:
        del node.metadata_props[:]
    for key, value in metadata.items():
        proto.metadata_props.add(key=key, value=value)
    return proto.SerializeToString()
