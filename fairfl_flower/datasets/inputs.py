"""From what a reader returns to what a model takes: the same steps in training and afterwards."""

from functools import lru_cache
from typing import Any

import numpy as np
import torch

from fairfl_flower.datasets.schema import Schema
from fairfl_flower.errors import UserError


def model_inputs(schema: Schema, raw: Any) -> torch.Tensor:
    """A float32 batch from images, signals or a DataFrame."""
    return scaled(schema, unscaled(schema, raw))


def unscaled(schema: Schema, raw: Any) -> torch.Tensor:
    """Pixels in [0, 1], a signal's own values, or a table's encoded rows."""
    if schema.kind == "table":
        from fairfl_flower.datasets.tables.encoding import encode

        return torch.from_numpy(encode(schema.features, raw))
    if raw.shape[1:] != schema.shape:
        raise UserError(f"The model takes inputs of shape {schema.shape}, but these have {raw.shape[1:]}.")
    values = torch.from_numpy(np.array(raw, np.float32, order="C"))
    return values.div_(255) if schema.kind == "image" and raw.dtype == np.uint8 else values


def scaled(schema: Schema, values: torch.Tensor) -> torch.Tensor:
    return (values - per_channel(schema.mean, values)) / per_channel(schema.std, values)


def per_channel(numbers: tuple[float, ...], batch: torch.Tensor) -> torch.Tensor:
    """Shaped to broadcast over the batch."""
    return _shaped(numbers, batch.ndim, batch.device)


@lru_cache(maxsize=8)
def _shaped(numbers: tuple[float, ...], axes: int, device: torch.device) -> torch.Tensor:
    return torch.tensor(numbers, device=device).view(-1, *[1] * (axes - 2))
