"""The experiment schema, one module for each larger section."""

from typing import Any, Literal, Self

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

from fairfl_flower.config.clients import ClientsSettings
from fairfl_flower.config.dataset import DatasetSettings
from fairfl_flower.config.model import ModelSettings
from fairfl_flower.config.privacy import PrivacySettings
from fairfl_flower.config.section import Name, Section, Share
from fairfl_flower.config.training import TrainingSettings


class StrategySettings(Section):
    """A method's name. Its own `Settings` class checks the other keys."""

    model_config = ConfigDict(extra="allow")

    name: Name = "mwr"

    @property
    def parameters(self) -> dict[str, Any]:
        return dict(self.model_extra or {})


class RuntimeSettings(Section):
    device: Literal["auto", "cpu", "cuda"] = "auto"
    # For each site. Fixed, because the order of floating-point sums depends on it.
    threads: int = Field(default=1, ge=1, le=1024)
    # Sites that train at once in simulation. By default, as many as the cores allow.
    workers: PositiveInt | None = None
    # The share of the sites that must answer soundly in each exchange.
    quorum: Share = 0.5
    round_timeout: PositiveFloat = 12 * 3600
    connect_timeout: PositiveFloat = 300
    # Whether the report shows training images through each simulated sensor. By default, only public ones.
    show_examples: bool | None = None


class Experiment(Section):
    seed: int = Field(default=0, ge=0)
    dataset: DatasetSettings = DatasetSettings()
    clients: ClientsSettings = ClientsSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    strategy: StrategySettings = StrategySettings()
    privacy: PrivacySettings = PrivacySettings()
    runtime: RuntimeSettings = RuntimeSettings()

    @model_validator(mode="after")
    def _batch_norm_suits_privacy(self) -> Self:
        """In the settings, so that the server, the sites and `predict` all build the same model."""
        model = self.model
        if self.privacy.epsilon is not None and model.batch_norm == "keep":
            # Weights that were learned elsewhere need the statistics that they were learned with.
            stand_in = "frozen" if model.pretrained or model.weights or model.freeze else "group"
            vars(self)["model"] = model.model_copy(update={"batch_norm": stand_in})
        return self
