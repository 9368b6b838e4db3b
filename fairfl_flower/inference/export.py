"""A run's model as an ONNX file."""

import logging
from pathlib import Path

import torch

from fairfl_flower import plugins
from fairfl_flower.inference.trained import TrainedModel, require_new_file, shared_model_warnings
from fairfl_flower.storage import write_atomically


def export(
    folder: str | Path, *, site: str | None = None, out: str | Path | None = None, raw: bool = False
) -> Path:
    """Writes an ONNX file, by default in the run folder, once onnxruntime agrees with `predict`.

    With `raw`, it takes a table's own columns or pictures of any size, and also names the predicted class.
    """
    for module in ("onnxruntime", "onnxscript"):
        plugins.optional(module, "onnx")
    from fairfl_flower.inference.onnx.model import checked_model

    _start_autograd()
    path = Path(folder) / ("model-raw.onnx" if raw else "model.onnx") if out is None else Path(out)
    require_new_file(path)
    write_atomically(path, checked_model(TrainedModel.load(Path(folder), site), site, raw))
    for text in shared_model_warnings(Path(folder), site):
        logging.getLogger(__name__).warning("Warning: %s", text)
    return path


def _start_autograd() -> None:
    """The exporter registers a stand-in CUDA device for good. If autograd first starts after that, it gives
    the device a thread, and no fork of this process can train."""
    with torch.enable_grad():
        torch.zeros(1, requires_grad=True).backward()
