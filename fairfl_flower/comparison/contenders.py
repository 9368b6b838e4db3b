"""The entries of `--strategies`, and which of the given strategy parameters each one takes."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from fairfl_flower.config import StrategySettings
from fairfl_flower.config.layers import Layer, read_file, validate
from fairfl_flower.errors import UserError, suggestion
from fairfl_flower.strategies import BUILT_IN, find_method
from fairfl_flower.trees import Tree

# Methods that differed in these would not have the same examples.
SHARED_SECTIONS = ("seed", "dataset", "clients")


@dataclass(frozen=True)
class Contender:
    label: str
    method: str
    preset: Layer
    # The names of the method's parameters.
    parameters: frozenset[str]


def read_contender(entry: str | Path | type) -> Contender:
    if isinstance(entry, type):
        name = _named_method(Layer("--strategies", {"strategy": {"name": entry}})) or ""
        entry = next((short for short, full in BUILT_IN.items() if full == name), name)
    if not isinstance(entry, str | Path):
        raise UserError(f"--strategies: give a name, a preset file or a Method's class, not {entry!r}.")
    is_file = isinstance(entry, Path) or entry.lower().endswith((".yaml", ".yml"))
    preset = read_file(Path(entry)) if is_file else Layer("--strategies", {"strategy": {"name": entry}})
    if not (method := _named_method(preset)):
        raise UserError(f"{preset.origin} names no method. Add 'strategy: {{name: ...}}' to it.")
    if shared := [key for key in SHARED_SECTIONS if key in preset.values]:
        raise UserError(
            f"{preset.origin} sets {' and '.join(shared)}, which all methods must share. "
            "Move that to an experiment file."
        )
    parameters = frozenset([*find_method(method).Settings.model_fields, "with"])
    return Contender(Path(entry).stem if is_file else method, method, preset, parameters)


def layers_for(
    contender: Contender, everyone: Sequence[Contender], files: Sequence[Layer], flags: Sequence[Layer]
) -> list[Layer]:
    """The files, then the contender's preset, then the flags, without other methods' parameters."""
    for layer in flags:
        if (named := _named_method(layer)) and all(each.method != named for each in everyone):
            raise UserError(
                f"{layer.origin}: strategy.name: {named} is not compared. Add it to --strategies."
            )
    return [*_keep_own(contender, everyone, files), contender.preset, *_keep_own(contender, everyone, flags)]


def _keep_own(
    contender: Contender, everyone: Sequence[Contender], layers: Sequence[Layer]
) -> Iterator[Layer]:
    """Parameters belong to the method last named. With none named, they go to each that has them."""
    named = None
    for layer in layers:
        named = _named_method(layer) or named
        given = {key: value for key, value in _strategy_section(layer).items() if key != "name"}
        if named:
            own = given if named == contender.method else {}
        else:
            known = {key for each in everyone for key in each.parameters}
            if unknown := next((key for key in given if key not in known), None):
                raise UserError(
                    f"{layer.origin}: strategy.{unknown}: none of the methods has this parameter. "
                    f"{suggestion(str(unknown), sorted(known))}"
                )
            own = {key: value for key, value in given.items() if key in contender.parameters}
        yield Layer(layer.origin, layer.values | {"strategy": own | {"name": contender.method}})


def _strategy_section(layer: Layer) -> Tree:
    section = layer.values.get("strategy") or {}
    if not isinstance(section, Mapping):
        raise UserError(f"{layer.origin}: strategy: should be a section of 'key: value' settings.")
    return dict(section)


def _named_method(layer: Layer) -> str | None:
    name = _strategy_section(layer).get("name")
    if name is None:
        return None
    name = validate(StrategySettings, {"name": name}, [layer], ["strategy"]).name
    # Under a misspelt name, parameters would go to no method, unnoticed.
    try:
        find_method(name)
    except UserError as error:
        raise UserError(f"{layer.origin}: {error}") from error
    return name
