"""The experiment schema, one module for each larger section."""

from collections.abc import Mapping
from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, TypeAdapter, model_validator

from fairfl_flower.config.clients import ClientsSettings
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.decision import DecisionSettings
from fairfl_flower.config.model import ModelSettings
from fairfl_flower.config.privacy import PrivacySettings
from fairfl_flower.config.reading import if_given
from fairfl_flower.config.section import Name, Section, Share
from fairfl_flower.config.targets import FINDINGS, LABEL, MASKS
from fairfl_flower.config.training import TrainingSettings

_NAMES = TypeAdapter(list[Name])


MAX_THREADS = 1024


class StrategySettings(Section):
    """A method's name, and the parts that go `with` it. Each one's own `Settings` class checks its keys."""

    model_config = ConfigDict(extra="allow")

    name: Name = "mwr"
    """A built-in method, or your own as `my.module:Class`. The method's parameters go beside this key."""

    @property
    def parameters(self) -> dict[str, Any]:
        return {key: value for key, value in (self.model_extra or {}).items() if key != "with"}

    @property
    def parts(self) -> dict[str, dict[str, Any]]:
        """The keys of each part under `with`, in the order in which the parts run."""
        return dict(sorted((self.model_extra or {}).get("with", {}).items()))

    @model_validator(mode="before")
    @classmethod
    def _read_parts(cls, given: Any) -> Any:
        """Parts without settings may also be given as a list, or one alone by its name."""
        if not isinstance(given, Mapping) or "with" not in given:
            return given
        parts = given["with"] or {}
        if not isinstance(parts, Mapping):
            parts = dict.fromkeys(
                _NAMES.validate_python(parts if isinstance(parts, list | tuple) else [parts])
            )
        if not all(isinstance(keys, Mapping | None) for keys in parts.values()):
            raise ValueError("with should give each part its settings, as in 'with: {fedprox: {mu: 0.1}}'")
        named = dict(zip(_NAMES.validate_python(list(parts)), parts.values(), strict=True))
        others = {key: value for key, value in given.items() if key != "with"}
        return others | ({"with": {name: dict(keys or {}) for name, keys in named.items()}} if named else {})


class RuntimeSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """Where the sites train. `auto` takes CUDA when it is present."""
    threads: int = Field(default=1, ge=1, le=MAX_THREADS)
    """PyTorch's threads for each site. Another value changes the order of sums, and so the last bits of the
    results."""
    workers: PositiveInt | None = None
    """How many simulated sites train at once. By default, as many as the cores allow."""
    quorum: Share = 0.5
    """The share of the sites that must send a valid reply in each exchange. Below it, the run stops."""
    round_timeout: PositiveFloat = 12 * 3600
    """Seconds to wait for a site's reply. A simulation with one worker cannot interrupt a site."""
    connect_timeout: PositiveFloat = 300
    """Seconds to wait for all sites at the start, and for a quorum before each round."""
    approval_timeout: PositiveFloat = if_given(7 * 24 * 3600)
    """Seconds to wait for the operators of sites with `approval: manual`. The default is a week."""
    show_examples: bool | None = None
    """Whether the run folder and the report show six training images through each simulated sensor. By
    default they do only for the digit sets, `fashion-mnist` and `cifar10`, and never under
    `privacy.epsilon`."""


class Experiment(Section):
    seed: int = Field(default=0, ge=0)
    """Fixes the splits, the sensors' noise, the starting model and the batches, but no key or privacy
    noise."""
    dataset: DatasetSettings = DatasetSettings()
    """The data, and what is predicted from it."""
    clients: ClientsSettings = ClientsSettings()
    """The simulated sites: how the data is divided among them, their sensors and their behaviour."""
    model: ModelSettings = ModelSettings()
    """The network, and the weights that it starts from."""
    training: TrainingSettings = TrainingSettings()
    """The training recipe, which all methods share."""
    strategy: StrategySettings = StrategySettings()
    """The federated method. `with` adds other methods to it as parts, as in `with: {fedprox: {mu: 0.1}}`."""
    decision: DecisionSettings | None = if_given(None)
    """Calibration and a decision threshold, fitted on validation data after the last round."""
    privacy: PrivacySettings = PrivacySettings()
    """What the run hides from the server and from those who get the model."""
    runtime: RuntimeSettings = RuntimeSettings()
    """How the run is executed. Only these keys may change before `fairfl resume`."""
    only_evaluates: bool = if_given(False)
    """Set by `fairfl evaluate`, to tell a site that it will not be asked to train. The site enforces it."""

    @property
    def planned_rounds(self) -> int:
        """Those of every fold and of the last fit, together."""
        return self.training.rounds * (1 + (self.dataset.folds or 0) * self.dataset.cross_validates)

    @property
    def keys_for_one_class(self) -> list[str]:
        """The settings in use that have no meaning for findings or masks."""
        used = {
            "decision.positive": self.decision and self.decision.positive,
            "dataset.comparator": self.dataset.comparator,
            "dataset.rare_classes": self.dataset.rare_classes,
            "training.steer_by": self.training.steer_by == "attribute",
            "training.site_offsets": self.training.site_offsets,
            "privacy.likelihood_epsilon": self.privacy.likelihood_epsilon is not None,
        }
        return [key for key, value in used.items() if value]

    def in_fold(self, fold: int | None) -> Self:
        return self.model_copy(update={"dataset": self.dataset.model_copy(update={"fold": fold})})

    @model_validator(mode="after")
    def _keys_suit_the_task(self) -> Self:
        """In the settings, so that a site refuses them too."""
        if (task := self.dataset.predicts) != LABEL and (keys := self.keys_for_one_class):
            raise ValueError(
                f"{keys[0]} needs one class for each example, and this data has {task}. Remove it"
            )
        return self

    @model_validator(mode="after")
    def _folds_spend_no_budget(self) -> Self:
        """In the settings, so that a site refuses it too."""
        for key in ("epsilon", "likelihood_epsilon"):
            if self.dataset.folds and getattr(self.privacy, key) is not None:
                raise ValueError(
                    f"dataset.folds cannot go with privacy.{key}: each record would enter "
                    f"{self.dataset.folds + 1} runs, and every one would spend that much again. Remove "
                    "dataset.folds to test on one split, for which the stated epsilon is the total"
                )
        return self

    @model_validator(mode="after")
    def _privacy_covers_the_extras(self) -> Self:
        if self.privacy.epsilon is not None and (self.dataset.audit or self.dataset.comparator):
            raise ValueError(
                "dataset.audit and dataset.comparator cannot go with privacy.epsilon, which does not cover "
                "their counts. List an attribute in dataset.groups instead, which gives it a table too"
            )
        if self.privacy.likelihood_epsilon is not None and self.training.steer_by == "attribute":
            raise ValueError(
                "training.steer_by: attribute cannot go with privacy.likelihood_epsilon, whose noise is for "
                "one group a record. Use privacy.epsilon"
            )
        return self

    @model_validator(mode="after")
    def _decision_can_be_fitted(self) -> Self:
        if self.decision and self.dataset.predicts == MASKS:
            raise ValueError("decision does not apply to masks. Remove it")
        # A user's loader says only later what it gives.
        if (
            self.decision
            and not self.decision.positive
            and self.dataset.predicts != FINDINGS
            and ":" not in self.dataset.name
        ):
            raise ValueError("decision.positive is missing. Name the class that is looked for")
        if self.decision and self.decision.is_fitted:
            if self.training.site_offsets:
                raise ValueError("decision and training.site_offsets both move the threshold. Remove one")
            if self.decision.by == "site" and self.privacy.withhold_results:
                raise ValueError(
                    "decision.by: site needs each site's own scores, which privacy.withhold_results keeps "
                    "there. Remove one; a shared threshold is fitted on their sum"
                )
            if not (self.dataset.validation_share or self.dataset.split):
                raise ValueError("decision is fitted on validation examples. Raise dataset.validation_share")
        return self

    @model_validator(mode="after")
    def _batch_norm_suits_privacy(self) -> Self:
        """In the settings, so that the server, the sites and `predict` all build the same model."""
        model = self.model
        if self.privacy.epsilon is not None and model.batch_norm == "keep":
            # Weights that were learned elsewhere need the statistics that they were learned with.
            is_trained = model.pretrained or model.weights or model.continue_from or model.freeze
            stand_in = "frozen" if is_trained else "group"
            vars(self)["model"] = model.model_copy(update={"batch_norm": stand_in})
        return self
