"""One file for each method: its settings, its half on the server and its half at a site."""

import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from fairfl_flower import plugins
from fairfl_flower.config import StrategySettings
from fairfl_flower.config.former import former_defaults
from fairfl_flower.config.layers import Layer, validate
from fairfl_flower.config.section import Section
from fairfl_flower.errors import UserError
from fairfl_flower.federation.composition import Choice, Composition
from fairfl_flower.federation.method import Method
from fairfl_flower.trees import Tree

BUILT_IN = {
    "fedavg": "fairfl_flower.strategies.fedavg:FedAvg",
    "mwr": "fairfl_flower.strategies.mwr:MWR",
    "mwr-plus": "fairfl_flower.strategies.mwr_plus_v2.server_half:MWRPlusV2",
    "afl": "fairfl_flower.strategies.afl:AFL",
    "balanced": "fairfl_flower.strategies.balanced:Balanced",
    "bounded-group-loss": "fairfl_flower.strategies.bounded_group_loss:BoundedGroupLoss",
    "drfa": "fairfl_flower.strategies.drfa:DRFA",
    "fairfed": "fairfl_flower.strategies.fairfed:FairFed",
    "fedminmax": "fairfl_flower.strategies.fedminmax:FedMinMax",
    "fedntd": "fairfl_flower.strategies.fedntd:FedNTD",
    "fedprox": "fairfl_flower.strategies.fedprox:FedProx",
    "fedrobust": "fairfl_flower.strategies.fedrobust:FedRobust",
    "gifair": "fairfl_flower.strategies.gifair:GIFAIR",
    "incentive": "fairfl_flower.strategies.incentive:Incentive",
    "long-term-fairness": "fairfl_flower.strategies.long_term_fairness:LongTermFairness",
    "qfedavg": "fairfl_flower.strategies.qfedavg:QFedAvg",
    "reputation": "fairfl_flower.strategies.reputation:Reputation",
    "scaffold": "fairfl_flower.strategies.scaffold:Scaffold",
    "term": "fairfl_flower.strategies.term:TERM",
    "fedadam": "fairfl_flower.strategies.fedadam:FedAdam",
    "trimmed-mean": "fairfl_flower.strategies.trimmed_mean:TrimmedMean",
    "fedbn": "fairfl_flower.strategies.fedbn:FedBN",
    "ditto": "fairfl_flower.strategies.ditto:Ditto",
    "alone": "fairfl_flower.strategies.alone:Alone",
    "pooled": "fairfl_flower.strategies.pooled:Pooled",
    "xgboost-bagging": "fairfl_flower.strategies.boosting:Bagging",
    "xgboost-cyclic": "fairfl_flower.strategies.boosting:Cyclic",
}

# A method that began as a copy of a released one imports the engine from here.
for _old, _new in {"base": "method", "federation": "members"}.items():
    sys.modules[f"{__name__}.{_old}"] = import_module(f"fairfl_flower.federation.{_new}")
for _same in ("averaging", "exchange", "requirements", "round", "spool", "updates"):
    sys.modules[f"{__name__}.{_same}"] = import_module(f"fairfl_flower.federation.{_same}")


def find_method(name: str, key: str = "strategy.name") -> type[Method]:
    method = plugins.resolve(key, name, BUILT_IN)
    if not (isinstance(method, type) and issubclass(method, Method)):
        raise UserError(f"{key}: '{name}' is not a subclass of fairfl_flower.Method.")
    if not issubclass(method.Settings, Section):
        raise UserError(f"{key}: the Settings of '{name}' must extend Method.Settings.")
    return method


def method_and_settings(strategy: StrategySettings, layers: Sequence[Layer] = ()) -> tuple[type[Method], Any]:
    method = find_method(strategy.name)
    settings = _settings_of(method, strategy.parameters, layers, ["strategy"])
    return method.version_for(settings), settings


def composition_of(strategy: StrategySettings, layers: Sequence[Layer] = ()) -> Composition:
    """`layers` let an error name the file that it is in."""
    chosen = [Choice(strategy.name, *method_and_settings(strategy, layers))]
    for name, keys in strategy.parts.items():
        part = find_method(name, "strategy.with")
        settings = _settings_of(part, keys, layers, ["strategy", "with", name])
        chosen.append(Choice(name, part.version_for(settings), settings))
    return Composition(tuple(chosen))


def _settings_of(method: type[Method], keys: Tree, layers: Sequence[Layer], under: list[str]) -> Any:
    """A new run's experiment has every key, so one that lacks a key was stored before the key existed."""
    return validate(method.Settings, former_defaults(method.Settings) | keys, layers, under)
