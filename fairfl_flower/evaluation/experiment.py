"""The experiment of an evaluation: the finished run's, changed by the user's settings."""

import logging
from collections.abc import Mapping, Sequence
from pathlib import Path

from fairfl_flower.config import Experiment
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.layers import Layer, merge, validate
from fairfl_flower.datasets import KEYS
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.inference.reading import as_at_site
from fairfl_flower.inference.trained import TrainedModel
from fairfl_flower.trees import Tree

# They say which data is read.
WHERE = ("name", "path", "sites", "table")
# They made the model, so they stay as they were.
FINISHED = ("model", "training", "strategy", "decision")


def given_dataset(layers: Sequence[Layer]) -> Tree:
    section = merge(layers).get("dataset")
    return dict(section) if isinstance(section, Mapping) else {}


def names_other_data(run: Experiment, layers: Sequence[Layer]) -> bool:
    given, own = given_dataset(layers), run.dataset.model_dump(mode="json", exclude_defaults=True)
    return any(given[key] != ({"name": run.dataset.name} | own).get(key) for key in WHERE if key in given)


def on_same_data(run: Experiment, layers: Sequence[Layer], *, held_out: bool) -> Experiment:
    settings = run.model_dump(mode="json", exclude=None if held_out else {"dataset": {"folds", "fold"}})
    return validate(Experiment, _merged(settings, layers), layers)


def on_other_data(
    trained: TrainedModel, layers: Sequence[Layer], *, site: str | None, deployed: bool
) -> Experiment:
    """It is read as the run's data was, or as `site`'s, and all of it is tested."""
    run, schema = trained.experiment, trained.schema
    given, own = given_dataset(layers), run.dataset
    # In another folder, the sites' files may have the same names.
    may_inherit = own.sites and not (deployed or "sites" in given)
    keeps_sites = may_inherit and _holds_files(given.get("path"), own)
    if may_inherit and not keeps_sites:
        own = as_at_site(own, site)
    left_out = {"folds", "fold", "rare_classes", "split"} | (set() if keeps_sites else {"sites"})
    if "sites" in given:
        left_out |= {"site"} | (set() if own.sites else {"path"})
    inherited: Tree = own.model_dump(mode="json", exclude=left_out) | {"test_share": 1}
    # A table's columns keep their roles, whether it is in a file or in memory.
    if schema.kind == "table" and own.is_own and ((name := str(given.get("name"))) == "csv" or ":" in name):
        inherited |= {"name": name, "path": None}
    values = _merged(run.model_dump(mode="json", exclude={"clients"}) | {"dataset": inherited}, layers)
    experiment = validate(Experiment, values, layers)
    dataset = _as_the_model_needs(experiment.dataset, schema, given, deployed=deployed)
    if own.split and deployed and dataset.name == "csv":
        dataset = dataset.model_copy(update={"drop": [*dataset.drop, own.split]})
    if not (deployed or experiment.clients.devices):
        dataset = _as_one_site(dataset)
    return experiment.model_copy(update={"dataset": dataset})


def _holds_files(folder: str | None, dataset: DatasetSettings) -> bool:
    relative = [each.path for each in dataset.site_sources.values() if not Path(each.path).is_absolute()]
    return folder is not None and any(Path(folder, path).exists() for path in relative)


def _merged(settings: Tree, layers: Sequence[Layer]) -> Tree:
    values = merge([Layer("", settings), *layers])
    if ignored := [key for key in FINISHED if values.get(key) != merge([Layer("", settings)]).get(key)]:
        logging.getLogger(__name__).warning(
            "Warning: the model is finished, so the settings under %s do not apply.", " and ".join(ignored)
        )
    values |= {key: settings.get(key) for key in FINISHED}
    privacy = values.get("privacy")
    if isinstance(privacy, Mapping) and privacy.get("epsilon") is not None:
        # Neither changes which weights there are, and a trained model's statistics are fixed already.
        values["training"] = values["training"] | {"precision": "float32"}
        if values["model"]["batch_norm"] == "keep":
            values["model"] = values["model"] | {"batch_norm": "frozen"}
    return values


def _as_the_model_needs(
    dataset: DatasetSettings, schema: Schema, given: Tree, *, deployed: bool
) -> DatasetSettings:
    """What a reader would choose from the data in front of it must be what it chose in training."""
    needed: Tree = {"image_size": schema.shape[-1]} if schema.kind == "image" else {}
    needed |= schema.preprocessing
    # Further columns then need no mention. A deployed site's own file may fix that list.
    if schema.features and not deployed:
        needed["features"] = [feature.name for feature in schema.features]
    taken = set(KEYS.get(dataset.name, ())) - given.keys()
    return dataset.model_copy(update={key: value for key, value in needed.items() if key in taken})


def _as_one_site(dataset: DatasetSettings) -> DatasetSettings:
    """A user's file or folder that names no sites is one site, named after it."""
    if dataset.sites or dataset.site or dataset.path is None or not dataset.is_own or ":" in dataset.name:
        return dataset
    name = dataset.path.name if dataset.path.is_dir() else dataset.path.name.partition(".")[0]
    return dataset.model_copy(update={"path": dataset.path.parent, "sites": {name: dataset.path.name}})
