"""One file for each method: its settings, its half on the server and its half at a site."""

from typing import Any

from fairfl_flower import plugins
from fairfl_flower.config import StrategySettings
from fairfl_flower.config.layers import validate
from fairfl_flower.errors import UserError
from fairfl_flower.strategies.base import Method

BUILT_IN = {
    "fedavg": "fairfl_flower.strategies.fedavg:FedAvg",
    "mwr": "fairfl_flower.strategies.mwr:MWR",
}


def find_method(name: str) -> type[Method]:
    method = plugins.resolve("strategy.name", name, BUILT_IN)
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise UserError(f"strategy.name: '{name}' is not a subclass of fairfl_flower.Method.")
    return method


def method_and_settings(strategy: StrategySettings) -> tuple[type[Method], Any]:
    method = find_method(strategy.name)
    return method, validate(method.Settings, strategy.parameters, layers=[], under=["strategy"])
