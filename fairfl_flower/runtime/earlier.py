"""The run that `model.continue_from` names, as the server reads it."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import safetensors

from fairfl_flower.clients.earlier import carried_over
from fairfl_flower.clients.personal import site_model_file
from fairfl_flower.clients.protocol import Briefing
from fairfl_flower.config import Experiment
from fairfl_flower.datasets.extension import KEY, additions, losses
from fairfl_flower.datasets.names import some
from fairfl_flower.datasets.schema import Description, Schema
from fairfl_flower.datasets.suitability import shifts
from fairfl_flower.errors import UserError
from fairfl_flower.protocol.rule import Rule
from fairfl_flower.provenance import Lineage, read_provenance
from fairfl_flower.runtime.experiments import load_without_method
from fairfl_flower.runtime.run_folder import IDENTITY, RunFolder, resume_command
from fairfl_flower.storage import RUN_VERSION, load_state, require_version
from fairfl_flower.trees import Tree, Weights


@dataclass(frozen=True)
class EarlierRun:
    folder: RunFolder
    summary: Tree
    schema: Schema

    @classmethod
    def open(cls, path: Path) -> Self:
        """Raises UserError unless it holds a trained model."""
        identity = load_state(path / IDENTITY, "experiment") if (path / IDENTITY).is_file() else {}
        if not (path / "config.yaml").is_file():
            raise UserError(f"{KEY}: {path} is not a run folder. Give the --out folder of a run.")
        folder = RunFolder(path, load_without_method([path / "config.yaml"]), identity.get("id", ""))
        if (summary := folder.summary) is None:
            raise UserError(f"The run in {path} has not finished. If it was stopped: {resume_command(path)}")
        require_version(path / "summary.json", summary.get("format_version", 0), RUN_VERSION)
        try:
            return cls(folder, summary, Schema.model_validate_json((path / "schema.json").read_bytes()))
        except (OSError, ValueError) as error:
            raise UserError(
                f"{path / 'schema.json'} is missing or damaged. Restore it from a copy."
            ) from error

    @classmethod
    def continued_by(cls, experiment: Experiment) -> Self | None:
        if (path := experiment.model.continue_from) is None:
            return None
        if experiment.dataset.folds:
            raise UserError(
                f"{KEY} cannot go with dataset.folds: each fold would start from a model that has trained on "
                "its test patients. Remove dataset.folds to test on those whom no model has trained on."
            )
        earlier = cls.open(path)
        if not earlier.folder.completed:
            raise UserError(f"{KEY}: the run in {path} failed. {earlier.folder.how_to_resume}")
        if tested := earlier.summary.get("evaluation"):
            raise UserError(f"{KEY}: {path} is an evaluation. Name the run that it tested, {tested['run']}.")
        names = earlier.folder.experiment.model.name, experiment.model.name
        # A user's builder may have moved.
        if names[0] != names[1] and not all(":" in name for name in names):
            raise UserError(
                f"{KEY}: {path} trained '{names[0]}', and model.name is '{names[1]}'. Give the same, or "
                "leave model.name out."
            )
        return earlier

    @property
    def path(self) -> Path:
        return self.folder.path

    @property
    def has_global_model(self) -> bool:
        return self.summary.get("has_global_model", True)

    @property
    def is_unprotected(self) -> bool:
        """Whether it, or any run behind it, trained without `privacy.epsilon`."""
        behind = self.summary.get("continues", {}).get("without_epsilon", False)
        return self.folder.experiment.privacy.epsilon is None or behind

    @cached_property
    def lineage(self) -> Lineage:
        if provenance := read_provenance(self.path):
            return provenance.lineage
        return Lineage(last_runs=dict.fromkeys(self.summary["sites"], self.folder.experiment_id))

    def require_heir(self, experiment: Experiment, personal: tuple[str, ...]) -> None:
        """Where the sites trained layers for themselves, the global model alone is no model."""
        then, now = self.folder.experiment.strategy, experiment.strategy
        kept = {then.name, *then.parts} & {now.name, *now.parts}
        if not (self.has_global_model or (personal and kept)):
            raise UserError(
                f"{KEY}: in {self.path} each site trained some or all layers for itself, so there is no one "
                f"model to go on from. Keep its method, {' with '.join([then.name, *then.parts])}."
            )

    def weights(self, schema: Schema, experiment: Experiment, site: str | None = None) -> Weights:
        """For the new schema: the site's own if the folder has them, or else the global ones."""
        own = self.path / site_model_file(site or "")
        file = own if site and own.exists() else self.path / "model.safetensors"
        try:
            return carried_over(file, self.schema, schema, experiment)
        except (OSError, safetensors.SafetensorError) as error:
            raise UserError(f"{file} is missing or damaged. Restore it from a copy.") from error
        except UserError as error:
            raise UserError(f"{KEY}: {self.path} cannot be continued: {error}") from error

    def as_used_at(self, site: str, schema: Schema, experiment: Experiment, common: Weights) -> Tree | None:
        """What the site would go on using if the model were not replaced. `common` are the global weights."""
        entry = self.summary["sites"].get(site)
        if entry is None and not self.has_global_model:
            return None
        has_own = (self.path / site_model_file(site)).exists()
        added = len(schema.classes) - len(self.schema.classes)
        offsets = (entry or {}).get("logit_offsets")
        rule = (entry or {}).get("decision") or (self.summary.get("decision") or {}).get("rule")
        if rule and rule.get("findings"):
            rule = rule | {
                "findings": [*rule["findings"], *[Rule(positive=rule["positive"]).model_dump()] * added]
            }
        return {
            "model": self.weights(schema, experiment, site) if has_own else common,
            "offsets": offsets and [*offsets, *[0.0] * added],
            "rule": rule,
            # A deployed site has kept it.
            "is_personal": bool(
                entry and (self.summary.get("personal") or entry.get("adapted")) and not has_own
            ),
        }

    def notes(self, schema: Schema, descriptions: Mapping[str, Description]) -> Iterator[str]:
        before = self.summary["sites"]
        changes = [
            f"{title} {some(names)}."
            for title, names in (
                ("New to it:", list(additions(self.schema, schema))),
                ("Joined:", [site for site in descriptions if site not in before]),
                ("Left:", [site for site in before if site not in descriptions]),
            )
            if names
        ]
        yield " ".join([f"This run continues the model of {self.path}, with its scaling.", *changes])
        told = [
            view.history.records for view in descriptions.values() if view.history and view.history.listed
        ]
        if told and None not in told:
            yield f"{sum(filter(None, told)):,} records were in an earlier run, and have kept their splits."

    def warnings(
        self, schema: Schema, descriptions: Mapping[str, Description], experiment: Experiment, deployed: bool
    ) -> Iterator[str]:
        if unlisted := unlisted_sites(self.lineage, descriptions, deployed):
            yield (
                f"{some(unlisted)} cannot tell which patients the model of {self.path} trained on. "
                f"{WHY_UNLISTED} The splits there are drawn afresh, so test patients may have trained it. "
                "That flatters both models, and the verdict leaves them out."
            )
        yield from losses(self.schema, schema, descriptions)
        yield from shifts(self.folder.descriptions, descriptions)
        if experiment.privacy.epsilon is not None and self.is_unprotected:
            yield (
                f"The model of {self.path} has trained without privacy.epsilon, and this one carries what it "
                "learned. Epsilon covers only what this run adds, so it does not protect those patients."
            )


WHY_UNLISTED = (
    "That takes the run's list of its patients. A missing list can be made again only while that run's data "
    "is unchanged. Without dataset.patient, the rows must also differ from each other and still have "
    "the model's columns."
)


def unlisted_sites(lineage: Lineage, descriptions: Mapping[str, Description], deployed: bool) -> list[str]:
    """Those that cannot tell which of their patients the model trained on."""

    def can_tell(site: str, listed: str | None) -> bool:
        if site not in lineage.last_runs:
            # A file under a new name may hold anybody's patients. A new deployed site holds its own.
            return deployed or bool(listed and not lineage.unlisted)
        return site not in lineage.unlisted and (
            listed == lineage.last_runs[site] if deployed else bool(listed)
        )

    return [
        site
        for site, view in descriptions.items()
        if not can_tell(site, view.history.listed if view.history else None)
    ]


def briefing_of(folder: RunFolder, **fields: Any) -> Briefing:
    """A deployed site finds its list of patients by the id of an earlier run."""
    path, runs = folder.experiment.model.continue_from, tuple[str, ...]()
    if folder.is_deployed and path and (path / "summary.json").exists():
        runs = EarlierRun.open(path).lineage.runs
    return Briefing(
        experiment_id=folder.experiment_id, experiment=folder.experiment, earlier_runs=runs, **fields
    )
