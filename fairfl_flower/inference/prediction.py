"""Predictions for new images, records or rows."""

import logging
from collections.abc import Iterator, Mapping
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import torch

from fairfl_flower.clients.compute import pick_device
from fairfl_flower.config import RuntimeSettings
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.targets import MASKS
from fairfl_flower.datasets.drift.checks import Checked
from fairfl_flower.datasets.inputs import model_inputs
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.errors import UserError
from fairfl_flower.inference.masks import mask_rows, places_for
from fairfl_flower.inference.reading import as_at_site, suggesting_site, with_settings
from fairfl_flower.inference.trained import TrainedModel, require_new_file, shared_model_warnings
from fairfl_flower.plugins import IN_MEMORY
from fairfl_flower.runtime.training_inputs import what_training_saw
from fairfl_flower.spreadsheet import write_csv
from fairfl_flower.tasks import task_of

# The module whose `read_new` takes unlabelled input: by data set, or else by its kind.
_READERS = {
    "adult": "readers.adult",
    "mimic": "readers.mimic",
    "heart-disease": "readers.heart_disease",
    "eicu": "readers.eicu",
    "fastmri": "readers.fastmri",
    "table": "readers.table",
    "signal": "readers.wfdb_records",
    "image": "readers.new_images",
}


def predict(
    folder: str | Path,
    inputs: Any,
    *,
    site: str | None = None,
    out: str | Path | None = None,
    settings: Mapping[str, Any] | None = None,
) -> list[dict[str, Any]]:
    """One row for each example in `inputs`: `id`, `prediction`, `p_<class>` for each class, `model`, `flags`.

    `model` names the weights by their hash. `flags` is empty unless the example is far out of range, has an
    unseen category or is mostly missing. A column that has shifted as a whole is logged as a warning.

    `inputs` is a path, or examples in memory. With `out`, the rows are also written to that new CSV file.
    A table is read as `site`'s own was, with any changes in `settings`, such as {"dataset.sheet": "May"}.

    A model of masks gives `id`, `mask` and `share_<class>`. `mask` is an array of the image's own size or,
    with `out`, a PNG file: in the folder `out`, or for new.csv in the folder new-masks beside it.
    """
    if out is not None:
        require_new_file(Path(out))
    # A WFDB record is named without its header's ending.
    if isinstance(inputs, str | PathLike) and not (Path(inputs).exists() or Path(f"{inputs}.hea").exists()):
        raise UserError(f"There is no file or folder {inputs}.")
    trained = TrainedModel.load(Path(folder), site)
    dataset = with_settings(as_at_site(trained.experiment.dataset, site), settings or {})
    schema = trained.schema
    with suggesting_site(trained.experiment.dataset, site):
        ids, raw = _read(dataset, schema, inputs)
    if schema.task == MASKS:
        rows = _masks(trained, dataset, inputs, ids, raw, None if out is None else Path(out))
    else:
        rows = _classes(trained, ids, raw)
    usual, lacking = what_training_saw(Path(folder), trained.experiment, schema)
    checked, name = Checked.of(schema, usual, raw), trained.name
    warnings = shared_model_warnings(Path(folder), site) + checked.warnings
    for kind, texts in (("Note", lacking + checked.notes), ("Warning", warnings)):
        for text in texts:
            logging.getLogger(__name__).warning("%s: %s", kind, text)
    for row, flags in zip(rows, checked.flags, strict=True):
        row |= {"model": name, "flags": flags}
    if out is not None:
        write_csv(places_for(Path(out))[0] if schema.task == MASKS else Path(out), list(rows[0]), rows)
    return rows


def _classes(trained: TrainedModel, ids: list[str], raw: Any) -> list[dict[str, Any]]:
    schema, logits = trained.schema, torch.cat(list(_logits(trained, raw)))
    predictions = task_of(schema).predictions(trained.probabilities(logits))
    if trained.rule:
        for each, place in zip(predictions, trained.rule.predicted(logits).tolist(), strict=True):
            each["prediction"] = task_of(schema).named(place)
    return [{"id": name, **each} for name, each in zip(ids, predictions, strict=True)]


def _masks(
    trained: TrainedModel, dataset: DatasetSettings, inputs: Any, ids: list[str], raw: Any, out: Path | None
) -> list[dict[str, Any]]:
    from fairfl_flower.datasets.readers.new_images import original_sizes

    for path in places_for(out) if out else ():
        require_new_file(path)
    are_files = isinstance(inputs, str | PathLike) and ":" not in dataset.name
    sizes = original_sizes(dataset, Path(inputs)) if are_files else [raw.shape[:1:-1]] * len(ids)
    logits = (each for batch in _logits(trained, raw) for each in batch)
    return list(mask_rows(task_of(trained.schema), ids, logits, sizes, out))


def _read(dataset: DatasetSettings, schema: Schema, inputs: Any) -> tuple[list[str], Any]:
    if not isinstance(inputs, str | PathLike):
        return resolve_name("fairfl_flower.datasets.own:read_given")(dataset, schema, inputs)
    if dataset.name in (f"{IN_MEMORY}images", f"{IN_MEMORY}signals"):
        raise UserError("This run took arrays from memory, so give arrays or a Dataset, in Python.")
    has_loader = ":" in dataset.name and dataset.name != f"{IN_MEMORY}table"
    reader = "own" if has_loader else _READERS.get(dataset.name, _READERS[schema.kind])
    return resolve_name(f"fairfl_flower.datasets.{reader}:read_new")(dataset, schema, Path(inputs))


def _logits(trained: TrainedModel, raw: Any) -> Iterator[torch.Tensor]:
    device, size = pick_device(RuntimeSettings()), trained.experiment.training.batch_size
    if trained.schema.kind == "table":
        # At once, so that one message names every bad cell.
        batches = iter(model_inputs(trained.schema, raw).split(size))
    else:
        batches = (
            model_inputs(trained.schema, raw[start : start + size]) for start in range(0, len(raw), size)
        )
    model = trained.model.to(device)
    for batch in batches:
        with torch.no_grad():
            logits = model(batch.to(device))
        yield logits.cpu().double()
