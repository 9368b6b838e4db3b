"""The model that a run continues: its weights, fitted to the run's schema."""

from pathlib import Path

import safetensors.numpy

from fairfl_flower.clients.personal import PERSONAL_MODEL, site_model_file
from fairfl_flower.config import Experiment
from fairfl_flower.config.layers import read_as_typed
from fairfl_flower.config.targets import FINDINGS
from fairfl_flower.datasets.extension import input_places
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.models import build_model
from fairfl_flower.models.growth import Growth
from fairfl_flower.trees import Weights


def carried_over(file: Path, old: Schema, new: Schema, experiment: Experiment) -> Weights:
    """The weights in the file, for the new schema."""
    growth = Growth(
        lambda shape, classes: build_model(experiment.model, shape, classes, experiment.seed, task=new.task),
        old.shape,
        len(old.classes),
        len(new.classes),
        new.task != FINDINGS,
        *(input_places(old, new) if old.features else ()),
    )
    return growth.of(safetensors.numpy.load_file(file))


def own_earlier_weights(experiment: Experiment, site: str, schema: Schema) -> Weights | None:
    """Of the site's own model, if the earlier run left one: in the site's folder, or in a simulation's."""
    if (folder := experiment.model.continue_from) is None:
        return None
    for home, name in ((folder / PERSONAL_MODEL, "model.safetensors"), (folder, site_model_file(site))):
        if (home / name).exists():
            was_private = (read_as_typed(home / "config.yaml").get("privacy") or {}).get("epsilon")
            # No noise bounds what a model that never left the site has kept of a record.
            if experiment.privacy.epsilon is not None and not was_private:
                return None
            old = Schema.model_validate_json((home / "schema.json").read_bytes())
            return carried_over(home / name, old, schema, experiment)
    return None
