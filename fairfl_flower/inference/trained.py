"""A run's model, with the preprocessing that it was trained with."""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import safetensors
import safetensors.numpy
from pydantic import ValidationError
from torch import Tensor, nn

from fairfl_flower.clients.personal import PERSONAL_MODEL, read_mark, site_model_file
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.schema import Schema
from fairfl_flower.errors import UserError, suggestion
from fairfl_flower.models import build_model, set_weights
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.provenance import model_name
from fairfl_flower.report.summary import read_summary
from fairfl_flower.runtime.experiments import load_without_method
from fairfl_flower.tasks import task_of


@dataclass(frozen=True)
class TrainedModel:
    experiment: Experiment
    schema: Schema
    model: nn.Module
    # The model adds them to its logits already.
    offsets: list[float]
    rule: Rule | None
    weights_file: Path

    @property
    def name(self) -> str:
        return model_name(self.weights_file)

    def probabilities(self, logits: Tensor) -> Tensor:
        return task_of(self.schema).probabilities(self.rule.calibrated(logits) if self.rule else logits)

    @classmethod
    def load(cls, folder: Path, site: str | None = None) -> Self:
        """The site's own model where the method keeps one, or else the global one; with any offsets."""
        weights, site, offsets, rule = _whose(folder, site)
        experiment = load_without_method([folder / "config.yaml"])
        try:
            schema = Schema.model_validate_json((folder / "schema.json").read_bytes())
        except (OSError, ValidationError) as error:
            raise UserError(
                f"{folder / 'schema.json'} is missing or damaged. Restore it from a copy."
            ) from error
        model = build_model(
            experiment.model, schema.shape, len(schema.classes), experiment.seed, task=schema.task
        )
        try:
            set_weights(model, safetensors.numpy.load_file(weights))
        except (OSError, KeyError, RuntimeError, safetensors.SafetensorError) as error:
            raise UserError(
                f"{weights} is missing, damaged, or not for '{experiment.model.name}' as it now is: "
                + " ".join(str(error).split())[:300]
            ) from error
        if site is not None and experiment.training.site_offsets:
            if len(offsets) != len(schema.classes):
                raise UserError(
                    f"--site: this run holds no logit offsets for {site}, which must have missed the final "
                    "test. Leave out --site to use the global model as it is."
                )
            model.register_forward_hook(lambda _, __, logits: logits + logits.new_tensor(offsets))
        return cls(experiment, schema, model.eval(), offsets, rule, weights)


def _whose(folder: Path, site: str | None) -> tuple[Path, str | None, list[float], Rule | None]:
    """The file of weights, the site, its offsets and its rule. `folder` may be a site's personal model."""
    common = folder / "model.safetensors"
    if mark := read_mark(folder):
        if site not in (None, mark.site):
            raise UserError(f"--site: {folder} holds the model of {mark.site}, not of '{site}'.")
        return common, mark.site, mark.logit_offsets or [], mark.decision
    summary = read_summary(folder)
    shared = summary.decision.rule if summary.decision else None
    if site is None:
        if not summary.has_global_model:
            raise UserError(
                "This run has no global model to use: each site trained some or all layers for itself. "
                f"Add --site with one of {some(summary.sites)}."
            )
        return common, None, [], shared
    if site not in summary.sites:
        raise UserError(f"--site: this run has no site '{site}'. {suggestion(site, summary.sites)}")
    own = folder / site_model_file(site)
    if site in summary.with_own_model and not own.exists():
        raise UserError(
            f"--site: the model of {site} is not in this run folder. A deployed site keeps its own: there, "
            f"give the folder state/RUN_ID/{PERSONAL_MODEL} of its bundle instead. A site that missed the "
            "final test has none."
        )
    entry = summary.sites[site]
    return own if own.exists() else common, site, entry.logit_offsets or [], entry.decision or shared


def shared_model_warnings(folder: Path, site: str | None) -> list[str]:
    """The run's report says nothing of how the global model does at a site that has its own."""
    if site is not None or read_mark(folder) or not (owners := read_summary(folder).with_own_model):
        return []
    return [
        f"This is the shared model, but the run's results at {some(owners)} are of the site's own model. "
        "To use that one, add --site."
    ]


def require_new_file(path: Path) -> None:
    if path.exists():
        raise UserError(f"{path} already exists, and is never overwritten. Choose another --out.")
