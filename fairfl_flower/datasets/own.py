"""A user's loader, `my.module:name`. It takes `dataset.path` and returns a DataFrame or a dict of arrays."""

from collections import Counter
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from fairfl_flower import plugins
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.datasets import KEYS, unused_keys
from fairfl_flower.datasets.columns import labels_of, typed
from fairfl_flower.datasets.limits import MAX_MAGNITUDE
from fairfl_flower.datasets.names import fold, some
from fairfl_flower.datasets.problems import Problems
from fairfl_flower.datasets.readers import table
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.datasets.source import Source
from fairfl_flower.errors import UserError

FORMS = (
    "uint8 images (examples x channels x height x width, or examples x height x width), float signals "
    "(examples x channels x time), or numbers (examples x features)"
)


def read_with(loader: Callable[[Path | None], Any], settings: DatasetSettings) -> Source:
    name, loaded = settings.name, _call(loader, settings.name, settings.path)
    if isinstance(loaded, Source):
        return loaded
    with Problems() as problems:
        if isinstance(loaded, pd.DataFrame):
            problems += unused_keys(settings, KEYS["csv"])
            return table.source_of(_frame(loaded, settings), settings, name)
        problems += unused_keys(settings, ())
        inputs = _inputs(loaded, name, required=("inputs", "labels"))
        columns = {key: np.asarray(values) for key, values in loaded.items() if key != "inputs"}
        if wrong := {key: each.shape for key, each in columns.items() if each.shape != (len(inputs),)}:
            raise UserError(
                "\n".join(
                    f"{name}: '{key}' has shape {shape}. Give {len(inputs):,} values, one for each input."
                    for key, shape in wrong.items()
                )
            )
        details = _frame(pd.DataFrame(columns), settings)
        return Source(inputs, *labels_of(details["labels"], name), details=details)


def read_new(settings: DatasetSettings, schema: Schema, path: Path) -> tuple[list[str], Any]:
    """What the loader makes of `path`. It need not return labels, and may return an `id` for each example."""
    loaded = _call(plugins.resolve("dataset.name", settings.name, {}), settings.name, path)
    if isinstance(loaded, pd.DataFrame):
        return table.new_rows(_frame(loaded, settings), schema, path, ids=["id", settings.patient])
    inputs = _inputs(loaded, settings.name, required=("inputs",))
    ids = [str(each) for each in loaded.get("id", range(len(inputs)))]
    if len(ids) != len(inputs):
        raise UserError(f"{settings.name}: there are {len(ids):,} ids for {len(inputs):,} inputs.")
    return ids, inputs


def _call(loader: Callable[[Path | None], Any], name: str, path: Path | None) -> Any:
    try:
        return loader(path)
    except UserError:
        raise
    except Exception as error:
        raise UserError(
            f"dataset.name: {name}({str(path) if path else None!r}) failed ({type(error).__name__}: {error})."
        ) from error


def _frame(frame: pd.DataFrame, settings: DatasetSettings) -> pd.DataFrame:
    if frame.empty:
        raise UserError(f"{settings.name} returned no rows.")
    frame = frame.reset_index(drop=not any(frame.index.names)).rename(columns=lambda name: str(name).strip())
    if twice := [name for name, count in Counter(map(fold, frame.columns)).items() if count > 1]:
        raise UserError(f"{settings.name} returned more than one column named {some(twice)}.")
    text = {fold(name) for name in ("id", settings.patient, settings.site, *settings.categorical) if name}
    return typed(frame, text, settings.name, decimal_commas=False)


def _inputs(loaded: Any, name: str, required: tuple[str, ...]) -> Any:
    if not isinstance(loaded, Mapping) or not set(required) <= set(loaded):
        found = f"the keys {some(loaded)}" if isinstance(loaded, Mapping) else f"a {type(loaded).__name__}"
        raise UserError(f"{name} returned {found}. Return a DataFrame, or a dict with {some(required)}.")
    try:
        inputs = np.asarray(loaded["inputs"])
    except (ValueError, TypeError, RuntimeError) as error:
        raise UserError(f"{name}: 'inputs' is not one array ({error}). Return {FORMS}.") from error
    if inputs.size and inputs.dtype == np.uint8 and inputs.ndim in (3, 4):
        images = inputs[:, None] if inputs.ndim == 3 else inputs
        if images.shape[1] > 4 >= images.shape[3]:
            raise UserError(f"{name}: 'inputs' has its channels last. Return inputs.transpose(0, 3, 1, 2).")
        return images
    if inputs.size and inputs.dtype.kind == "f" and inputs.ndim == 3:
        # One at a time, as it may be a memory map.
        if bad := [k for k, signal in enumerate(inputs) if not float(np.abs(signal).max()) <= MAX_MAGNITUDE]:
            raise UserError(f"{name}: signal {some(bad)} holds NaN or an infinity. Fill the gaps.")
        return inputs
    if inputs.size and inputs.dtype.kind in "biuf" and inputs.ndim == 2:
        if (bad_rows := (np.abs(inputs.astype(float)) > MAX_MAGNITUDE).any(axis=1)).any():
            raise UserError(f"{name}: row {some(np.flatnonzero(bad_rows))} holds an infinity. Use NaN.")
        return pd.DataFrame(inputs, dtype=float).add_prefix("feature ")
    raise UserError(f"{name}: 'inputs' is {inputs.dtype} of shape {inputs.shape}. Return {FORMS}.")
