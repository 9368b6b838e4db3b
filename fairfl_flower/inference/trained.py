"""A run's model, with the preprocessing that it was trained with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors
import safetensors.numpy
from pydantic import ValidationError
from torch import nn

from fairfl_flower.config import Experiment
from fairfl_flower.config.layers import merge, read_file, validate
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.errors import UserError, suggestion
from fairfl_flower.models import build_model, set_weights
from fairfl_flower.report.summary import read_summary
from fairfl_flower.runtime.results import site_model_file


@dataclass(frozen=True)
class TrainedModel:
    experiment: Experiment
    schema: Schema
    model: nn.Module

    @classmethod
    def load(cls, folder: Path, site: str | None = None) -> Self:
        """The site's own model where the method keeps one, or else the global one; with any offsets."""
        sites = read_summary(folder).sites
        if site is not None and site not in sites:
            raise UserError(f"--site: this run has no site '{site}'. {suggestion(site, sites)}")
        own = folder / site_model_file(site or "")
        weights = own if own.exists() else folder / "model.safetensors"
        # The method is left unresolved: a user's strategy module need not be at hand.
        layers = [read_file(folder / "config.yaml")]
        experiment = validate(Experiment, merge(layers), layers)
        try:
            schema = Schema.model_validate_json((folder / "schema.json").read_bytes())
        except (OSError, ValidationError) as error:
            raise UserError(
                f"{folder / 'schema.json'} is missing or damaged. Restore it from a copy."
            ) from error
        model = build_model(experiment.model, schema.shape, len(schema.classes), experiment.seed)
        try:
            set_weights(model, safetensors.numpy.load_file(weights))
        except (OSError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
            raise UserError(
                f"{weights} is missing, damaged, or not for '{experiment.model.name}' as it now is: "
                + " ".join(str(error).split())[:300]
            ) from error
        if site is not None and experiment.training.site_offsets:
            offsets = sites[site].logit_offsets or []
            if len(offsets) != len(schema.classes):
                raise UserError(
                    f"--site: this run holds no logit offsets for {site}, which must have missed the final "
                    "test. Leave out --site to use the global model as it is."
                )
            model.register_forward_hook(lambda _, __, logits: logits + logits.new_tensor(offsets))
        return cls(experiment, schema, model.eval())


def require_new_file(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} already exists, and is never overwritten. Choose another --out.")
