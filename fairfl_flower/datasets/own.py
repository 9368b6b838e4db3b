"""A user's loader, `my.module:name`. From `dataset.path` it makes a DataFrame, arrays or a Dataset."""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from torch.utils.data import Dataset

from fairfl_flower import plugins
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.reading import FILE_KEYS
from fairfl_flower.datasets.in_memory import arrays_of, as_loaded
from fairfl_flower.datasets.keys import KEYS, unused_keys
from fairfl_flower.datasets.limits import MAX_MAGNITUDE
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.readers import table
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.source import Kind, Source
from fairfl_flower.datasets.tables.columns import labels_of
from fairfl_flower.datasets.tables.files import Cells
from fairfl_flower.datasets.tables.own_table import corrected, labelled
from fairfl_flower.errors import UserError

FORMS = (
    "uint8 or float images (examples x channels x height x width), float signals (examples x channels x "
    "time), or numbers (examples x features)"
)


def read_with(loader: Callable[[Path | None], Any], settings: DatasetSettings) -> Source:
    name, loaded = settings.name, _call(loader, settings.name, settings.path)
    if isinstance(loaded, Source):
        return loaded
    with Problems() as problems:
        if isinstance(loaded, pd.DataFrame):
            problems += unused_keys(settings, tuple(key for key in KEYS["csv"] if key not in FILE_KEYS))
            return table.noted_source(labelled(_cells(loaded, name), settings, name, ["id"]), settings, name)
        problems += unused_keys(settings, ())
        inputs = _inputs(loaded, name, required=("inputs", "labels"))
        whole = ("inputs", "kind") if _stated_kind(loaded, name) else ("inputs",)
        columns = {key: np.asarray(values) for key, values in loaded.items() if key not in whole}
        if wrong := {key: each.shape for key, each in columns.items() if each.shape != (len(inputs),)}:
            raise UserError(
                "\n".join(
                    f"{name}: '{key}' has shape {shape}. Give {len(inputs):,} values, one for each input."
                    for key, shape in wrong.items()
                )
            )
        details = corrected(_cells(pd.DataFrame(columns), name), settings, name, ["id"]).frame
        source = Source(inputs, *labels_of(details["labels"], name), details=details)
        return _with_remarks(source, name, is_stated="kind" in whole)


def read_new(settings: DatasetSettings, schema: Schema, path: Path) -> tuple[list[str], Any]:
    """What the loader makes of `path`. It need not return labels, and may return an `id` for each example."""
    loaded = _call(plugins.resolve("dataset.name", settings.name, {}), settings.name, path)
    return _new_examples(loaded, settings, schema, settings.name, path)


def read_given(settings: DatasetSettings, schema: Schema, data: Any) -> tuple[list[str], Any]:
    """The same for examples in memory, which may be one bare array."""
    is_array = hasattr(data, "__array__") and not isinstance(data, pd.DataFrame)
    loaded = {"inputs": data} if is_array else as_loaded(data, "inputs")
    ids, inputs = _new_examples(loaded, settings, schema, "the data", "inputs")
    # An array's columns have no names, so one too many may shift all the others.
    numbered = schema.kind == "table" and not isinstance(loaded, pd.DataFrame)
    if numbered and (last := inputs.columns[-1]) not in [feature.name for feature in schema.features]:
        raise UserError(f"inputs: the model does not take the last of these columns, {last}. Remove it.")
    return ids, inputs


def _new_examples(
    loaded: Any, settings: DatasetSettings, schema: Schema, name: str, origin: object
) -> tuple[list[str], Any]:
    if isinstance(loaded, pd.DataFrame):
        if schema.kind != "table":
            raise UserError(f"{name} is a table, and the model was trained on {schema.kind}s.")
        return table.new_cells(_cells(loaded, name), settings, schema, origin)
    inputs = _inputs(loaded, name, required=("inputs",), trained_on=schema.kind)
    if schema.kind == "table" and inputs.ndim == 2:
        table.new_rows(inputs, schema, origin)
    elif inputs.shape[1:] != schema.shape:
        raise UserError(
            f"{name}: an example has shape {inputs.shape[1:]}, and the model takes {schema.shape}."
        )
    ids = [str(each) for each in loaded.get("id", range(len(inputs)))]
    if len(ids) != len(inputs):
        raise UserError(f"{name}: there are {len(ids):,} ids for {len(inputs):,} inputs.")
    return ids, inputs


def _call(loader: Callable[[Path | None], Any], name: str, path: Path | None) -> Any:
    try:
        loaded = loader(path)
        return arrays_of(loaded, name) if isinstance(loaded, Dataset) else loaded
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"dataset.name: {name}({str(path) if path else None!r}) failed ({type(error).__name__}: {error})."
        ) from error


def _cells(frame: pd.DataFrame, loader: str) -> Cells:
    if frame.empty:
        raise UserError(f"{loader} returned no rows.")
    levels = [name for name in frame.index.names if name and name not in frame.columns]
    frame = frame.reset_index(levels).reset_index(drop=True).rename(columns=lambda name: str(name).strip())
    if twice := [name for name, count in Counter(map(fold, frame.columns)).items() if count > 1]:
        raise UserError(f"{loader} returned more than one column named {some(twice)}.")
    return Cells(frame)


def _inputs(loaded: Any, name: str, required: tuple[str, ...], trained_on: Kind | None = None) -> Any:
    if not isinstance(loaded, Mapping) or not set(required) <= set(loaded):
        found = f"the keys {some(loaded)}" if isinstance(loaded, Mapping) else f"a {type(loaded).__name__}"
        raise UserError(f"{name} returned {found}. Return a DataFrame, or a dict with {some(required)}.")
    try:
        inputs = np.asarray(loaded["inputs"])
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{name}: 'inputs' is not one array ({error}). Return {FORMS}.") from error
    stated = _stated_kind(loaded, name)
    if stated and inputs.ndim not in {"image": (3, 4), "signal": (3,)}[stated]:
        raise UserError(f"{name}: 'inputs' has shape {inputs.shape}, which is no {stated}. Return {FORMS}.")
    is_float = inputs.dtype.kind == "f"
    if inputs.size and inputs.ndim in (3, 4) and (is_float or inputs.dtype == np.uint8):
        kind = stated or trained_on or ("signal" if is_float and inputs.ndim == 3 else "image")
        # One at a time, as it may be a memory map.
        bad = (k for k, each in enumerate(inputs) if not float(np.abs(each).max()) <= MAX_MAGNITUDE)
        if is_float and (rows := some(bad)):
            raise UserError(f"{name}: {kind} {rows} holds NaN or an infinity. Fill the gaps.")
        if kind != "image":
            return inputs
        images = inputs[:, None] if inputs.ndim == 3 else inputs
        if images.shape[1] > 4 >= images.shape[3]:
            raise UserError(f"{name}: 'inputs' has its channels last. Return inputs.transpose(0, 3, 1, 2).")
        return images
    if inputs.size and inputs.dtype.kind in "biuf" and inputs.ndim == 2:
        if (bad_rows := (np.abs(inputs.astype(float)) > MAX_MAGNITUDE).any(axis=1)).any():
            raise UserError(f"{name}: row {some(np.flatnonzero(bad_rows))} holds an infinity. Use NaN.")
        return pd.DataFrame(inputs, dtype=float).add_prefix("feature ")
    raise UserError(f"{name}: 'inputs' is {inputs.dtype} of shape {inputs.shape}. Return {FORMS}.")


def _stated_kind(loaded: Mapping[str, Any], name: str) -> str | None:
    """One word under `kind`. With a value for each example, it is a column like any other."""
    if not isinstance(kind := loaded.get("kind"), str):
        return None
    if (word := fold(kind).removesuffix("s")) not in ("image", "signal"):
        raise UserError(f"{name}: 'kind' is '{kind}'. Write image or signal.")
    return word


def _with_remarks(source: Source, name: str, is_stated: bool) -> Source:
    if source.kind == "signal" and not is_stated:
        _, channels, samples = source.inputs.shape
        note = (
            f"The floats from {name} are read as signals of {channels:,} channels and {samples:,} samples. "
            'Have it return "kind": "image" if they are grey images, or "kind": "signal" to confirm.'
        )
        return replace(source, notes=(note,))
    if source.kind == "image" and source.inputs.dtype.kind == "f":
        if 0 <= source.inputs.min() <= source.inputs.max() <= 1:
            return source
        note = (
            f"The images from {name} have values outside 0 to 1. Rescale them to that range before using "
            "pretrained weights, privacy.epsilon or mwr-plus, which all take 0 as black and 1 as white."
        )
        return replace(source, notes=(note,), has_pixel_range=False)
    return source
