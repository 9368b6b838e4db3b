"""Data, builders and classes given as objects. Each gets a name by which the experiment finds it."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, Self
from urllib.parse import quote

from fairfl_flower.config import Experiment
from fairfl_flower.config.layers import from_settings
from fairfl_flower.config.section import import_name
from fairfl_flower.errors import UserError
from fairfl_flower.plugins import IN_MEMORY
from fairfl_flower.trees import Tree

_ARGUMENTS = {"dataset": "data", "model": "model", "strategy": "strategy"}


@dataclass
class Given:
    # Section of the experiment -> its `name`.
    names: dict[str, str] = field(default_factory=dict)
    # Name -> function or class.
    code: dict[str, Any] = field(default_factory=dict)
    # Name -> a loader of the data in memory. Apart from `code`, since a result need not keep the data alive.
    data: dict[str, Any] = field(default_factory=dict)
    # Site -> the path by which that loader knows it.
    sites: dict[str, str] = field(default_factory=dict)

    @classmethod
    def of(cls, data: Any = None, model: Any = None, strategy: Any = None, files: Sequence[Any] = ()) -> Self:
        if wrong := [type(each).__name__ for each in files if not isinstance(each, str | PathLike)]:
            raise UserError(f"A {wrong[0]} is no experiment file. Name the argument, as in data=... .")
        given = cls()
        if data is not None:
            given.names["dataset"] = given._data_name(data)
        if model is not None:
            if hasattr(model, "state_dict") and not isinstance(model, type):
                raise UserError(
                    "model: give a function that builds it, as in model=lambda shape, classes: Net(). "
                    "Each seed and site needs a network of its own."
                )
            given.names["model"] = given.name(model, "model", "model")
        if strategy is not None:
            given.names["strategy"] = given.strategy_name(strategy)
        return given

    @property
    def objects(self) -> dict[str, Any]:
        return self.code | self.data

    def name(self, thing: Any, argument: str, stand_in: str) -> str:
        """Its `my.module:name` if that finds it, so that the command line can go on with the run."""
        if isinstance(thing, str):
            return thing
        if not callable(thing):
            raise UserError(f"{argument}: give a name, a class or a function, not a {type(thing).__name__}.")
        name = IN_MEMORY + stand_in
        with suppress(ValueError, TypeError, ImportError, AttributeError):
            if resolve_name(import_name(thing)) is thing:
                name = import_name(thing)
        if self.code.setdefault(name, thing) is not thing:
            raise UserError(f"{argument}: two are named {stand_in}. Give each a name of its own.")
        return name

    def strategy_name(self, strategy: Any) -> str:
        from fairfl_flower.strategies import BUILT_IN

        if isinstance(strategy, type) and strategy.__module__.startswith("fairfl_flower.flower."):
            raise UserError('strategy: that class is for a Flower app of your own. Here, give "mwr".')
        if not isinstance(strategy, str | type):
            raise UserError(
                "strategy: give a name or a subclass of fairfl_flower.Method, not an instance. Its "
                'parameters go in settings, as in {"strategy.eta": 0.01}.'
            )
        name = self.name(strategy, "strategy", getattr(strategy, "__name__", ""))
        return next((short for short, full in BUILT_IN.items() if full == name), name)

    def _data_name(self, data: Any) -> str:
        from fairfl_flower.datasets.in_memory import as_loaded, kind_of

        if isinstance(data, Path) or (isinstance(data, str) and Path(data).suffix and ":" not in data):
            raise UserError("data: for a file, set dataset.name and dataset.path, or read it with pandas.")
        if isinstance(data, str) or callable(data):
            return self.name(data, "data", "loader")
        if isinstance(data, Mapping) and data and not {"inputs", "labels"} & set(data):
            self.sites = {str(site): f"site={quote(str(site), safe='')}" for site in data}
            loaded = {
                self.sites[str(site)]: as_loaded(each, f"data[{site!r}]") for site, each in data.items()
            }
        else:
            loaded = {"": as_loaded(data, "data")}
        name = IN_MEMORY + kind_of(next(iter(loaded.values())))
        self.data[name] = lambda path: loaded[path.name if path else ""]
        return name

    def settings(self, settings: Mapping[str, Any] | None) -> Tree:
        """The user's settings, with the names of what was given."""
        tree = from_settings(settings or {}).values
        for section, name in self.names.items():
            if not isinstance(keys := tree.get(section) or {}, Mapping) or "name" in keys:
                raise UserError(f"{_ARGUMENTS[section]} is given, so remove {section}.name from settings.")
            tree[section] = {**keys, "name": name}
        if self.data:
            dataset = tree["dataset"]
            own = dataset.get("sites") or {}
            if dataset.get("path") or not set(own) <= set(self.sites):
                raise UserError(
                    "data is in memory, so dataset.path does not apply, and dataset.sites may name only the "
                    "keys of data={site: ...}."
                )
            sites = {site: {**own.get(site, {}), "path": path} for site, path in self.sites.items()}
            dataset |= {"path": Path.cwd().anchor, "sites": sites} if sites else {"path": None, "sites": None}
        return tree

    def require_part_of(self, experiment: Experiment) -> None:
        for section, name in self.names.items():
            if (stored := getattr(experiment, section).name) != name:
                raise UserError(f"{_ARGUMENTS[section]}: this run began with '{stored}', not '{name}'.")
