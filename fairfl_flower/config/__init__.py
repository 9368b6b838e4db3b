"""The experiment schema, one module for each larger section."""

from typing import Any, Literal

from pydantic import ConfigDict, Field, PositiveFloat, PositiveInt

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
    threads: PositiveInt = 1
    # Sites that train at once in simulation. By default, as many as the cores allow.
    workers: PositiveInt | None = None
    # The share of the sites that must answer soundly in each exchange.
    quorum: Share = 0.5
    round_timeout: PositiveFloat = 12 * 3600
    connect_timeout: PositiveFloat = 300


class Experiment(Section):
    seed: int = Field(default=0, ge=0)
    dataset: DatasetSettings = DatasetSettings()
    clients: ClientsSettings = ClientsSettings()
    model: ModelSettings = ModelSettings()
    training: TrainingSettings = TrainingSettings()
    strategy: StrategySettings = StrategySettings()
    privacy: PrivacySettings = PrivacySettings()
    runtime: RuntimeSettings = RuntimeSettings()
