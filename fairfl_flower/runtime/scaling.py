"""The scaling of a run's images: chosen when it begins, and kept to its end."""

from pathlib import Path

import yaml

from fairfl_flower.config import Experiment
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.models.expectations import expected_scaling
from fairfl_flower.trees import Tree


def scaled_for_model(schema: Schema, experiment: Experiment, checkpoint: Tree | None) -> Schema:
    """A checkpoint of release 0.1.0 names no scaling: those runs all used the data's own."""
    if schema.kind != "image" or experiment.model.continue_from:
        return schema
    scaling = checkpoint.get("scaling") if checkpoint else expected_scaling(experiment.model, schema.shape[0])
    return (
        schema.model_copy(update={"mean": tuple(scaling[0]), "std": tuple(scaling[1])}) if scaling else schema
    )


def scaling_to_keep(schema: Schema) -> list[list[float]] | None:
    """For the checkpoint: the file that it came from may have moved by the time the run is resumed."""
    return [list(schema.mean), list(schema.std)] if schema.kind == "image" else None


def scaled_like_earlier_runs(folder: Path, experiments: dict[str, Experiment]) -> dict[str, Experiment]:
    """The runs that are added to a comparison from release 0.1.0 scale as its own did."""
    earlier = {
        run
        for run, experiment in experiments.items()
        if experiment.model.pretrained or experiment.model.weights
        if (file := folder / run / "config.yaml").is_file()
        if "scaling" not in yaml.safe_load(file.read_bytes())["model"]
    }
    return {
        run: each.model_copy(update={"model": each.model.model_copy(update={"scaling": "data"})})
        if earlier and run not in earlier and each.model.scaling == "auto"
        else each
        for run, each in experiments.items()
    }
