"""Data that a program holds, in the forms that a loader returns: a DataFrame, or a dict of arrays."""

from collections.abc import Mapping, Sequence, Sized
from typing import Any

import numpy as np
import pandas as pd
import torch
from PIL import Image
from torch.utils.data import DataLoader, Dataset, IterableDataset

from fairfl_flower.errors import UserError

ITEMS = '(input, label), (input, label, {"sex": ...}), or a dict with "inputs" and "labels"'


def as_loaded(data: Any, name: str) -> Any:
    if isinstance(data, Dataset):
        return arrays_of(data, name)
    if isinstance(data, tuple) and len(data) == 2:
        if isinstance(data[0], pd.DataFrame):
            raise UserError(
                f"{name}: put the labels in the DataFrame, and name their column in dataset.label."
            )
        return {"inputs": data[0], "labels": data[1]}
    if isinstance(data, pd.DataFrame | Mapping):
        return data
    if isinstance(data, DataLoader):
        raise UserError(f"{name} is a DataLoader. Give its .dataset: each site draws its own batches.")
    raise UserError(
        f"{name} is a {type(data).__name__}. Give a DataFrame, a torch Dataset, (inputs, labels), or a dict "
        "with 'inputs' and 'labels'."
    )


def kind_of(loaded: Any) -> str:
    """Only to name the data and choose a default model. Reading it judges it."""
    if isinstance(loaded, pd.DataFrame):
        return "table"
    inputs = loaded.get("inputs")
    axes = getattr(inputs, "ndim", 2)
    is_signal = axes == 3 and "float" in str(inputs.dtype) and "image" not in str(loaded.get("kind")).lower()
    return "table" if axes == 2 else "signals" if is_signal else "images"


def arrays_of(dataset: Any, name: str) -> dict[str, Any]:
    """Each item is read once. PyTorch's random transforms are seeded, so every reading is the same."""
    if isinstance(dataset, IterableDataset) or not isinstance(dataset, Sized) or not len(dataset):
        raise UserError(f"{name}: a Dataset needs a length above 0, and items by number.")
    inputs, columns = np.empty(0), []
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(0)
        for number in range(len(dataset)):
            item = _entries(dataset[number], f"{name}: item {number}")  # type: ignore[index]
            example = _array(item.pop("inputs"))
            if not number:
                inputs = np.empty((len(dataset), *example.shape), example.dtype)
            if (example.shape, example.dtype) != (inputs.shape[1:], inputs.dtype):
                raise UserError(
                    f"{name}: item {number} is {example.dtype} of shape {example.shape}, and item 0 is "
                    f"{inputs.dtype} of shape {inputs.shape[1:]}. Make them alike in the Dataset's transform."
                )
            inputs[number] = example
            columns.append({key: _value(each) for key, each in item.items()})
    details = {key: [row.get(key) for row in columns] for key in columns[0]}
    if "labels" in details:
        details["labels"] = _named(details["labels"], dataset)
    return {"inputs": inputs, **details}


def _entries(item: Any, name: str) -> dict[str, Any]:
    match item:
        case {"inputs": _}:
            return dict(item)
        case [inputs, label, Mapping() as details]:
            return {**details, "inputs": inputs, "labels": label}
        case [inputs, label]:
            return {"inputs": inputs, "labels": label}
        case [inputs] | (torch.Tensor() | np.ndarray() | Image.Image() as inputs):
            return {"inputs": inputs}
    raise UserError(f"{name} should be {ITEMS}.")


def _array(values: Any) -> np.ndarray:
    if isinstance(values, Image.Image):
        # A palette's indexes are not pixel values.
        pixels = np.asarray(values.convert("RGB") if values.mode in ("P", "CMYK") else values)
        return np.atleast_3d(pixels).transpose(2, 0, 1)
    return values.numpy(force=True) if isinstance(values, torch.Tensor) else np.asarray(values)


def _value(value: Any) -> Any:
    array = _array(value)
    return array.item() if array.size == 1 else array


def _named(labels: list[Any], dataset: Any) -> list[Any]:
    """By the `classes` that torchvision's sets have, also behind a Subset."""
    while isinstance(dataset, torch.utils.data.Subset):
        dataset = dataset.dataset
    classes = getattr(dataset, "classes", None)
    # After a target_transform the numbers no longer point into `classes`.
    if not isinstance(classes, Sequence) or getattr(dataset, "target_transform", None):
        return labels
    if len(set(classes)) == len(classes) and all(type(y) is int and 0 <= y < len(classes) for y in labels):
        return [classes[y] for y in labels]
    return labels
