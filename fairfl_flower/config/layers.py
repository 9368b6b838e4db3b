"""Experiment files and `--set` values, merged left to right."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

import yaml
from pydantic import BaseModel, ValidationError

from fairfl_flower.errors import UserError
from fairfl_flower.trees import Tree

MAX_FILE_BYTES = 1 << 20
MAX_VALUES = 200_000
# Settings that hold a path, which is relative to the file that gives it.
PATH_KEYS = (("dataset", "path"), ("model", "weights"), ("model", "continue_from"))
# A layer that renames a section starts it afresh, except for these keys.
_OUTLAST_RENAMING = ("validation_share", "test_share")

Model = TypeVar("Model", bound=BaseModel)


@dataclass(frozen=True)
class Layer:
    origin: str
    values: Tree


class _Loader(yaml.SafeLoader):
    """Keeps keys as typed (`no:` and `010:` are names), and refuses one given twice."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode) and key.value != "<<":
                if key.value in seen:
                    raise yaml.MarkedYAMLError(
                        problem=f"'{key.value}' is given twice", problem_mark=key.start_mark
                    )
                seen.add(key.value)
                key.tag = "tag:yaml.org,2002:str"
        return super().construct_mapping(node, deep)

    def construct_as_typed(self, node: yaml.ScalarNode) -> Any:
        """YAML 1.1 would make 8 of `010`, 202401 of `2024_01` and true of `yes`, though they may be names.

        They stay text, and a setting that wants a number or a switch reads that.
        """
        value = yaml.SafeLoader.yaml_constructors[node.tag](self, node)
        return value if str(value).lower() == node.value.lower() else node.value


_Loader.add_constructor("tag:yaml.org,2002:int", _Loader.construct_as_typed)
_Loader.add_constructor("tag:yaml.org,2002:bool", _Loader.construct_as_typed)
_Loader.add_constructor("tag:yaml.org,2002:timestamp", lambda _, node: node.value)


def read_file(path: Path) -> Layer:
    return Layer(str(path), anchor_paths(read_as_typed(path), path.parent))


def read_as_typed(path: Path) -> Tree:
    try:
        with path.open("rb") as file:
            content = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise UserError(f"Cannot read the experiment file {path}: {error.strerror}.") from error
    if len(content) > MAX_FILE_BYTES:
        raise UserError(f"{path} is over 1 MiB, the limit for an experiment file. Is it a data file?")
    values = _parse(content, str(path))
    if values is not None and not isinstance(values, dict):
        raise UserError(f"{path} should hold settings such as 'training: {{rounds: 12}}'.")
    # A section whose keys are all commented out changes nothing.
    return {key: value for key, value in (values or {}).items() if value is not None}


def parse_assignments(assignments: Sequence[str]) -> Tree:
    """`KEY=VALUE` strings as a dict from dotted keys to YAML values."""
    settings = {}
    for assignment in assignments:
        key, equals, value = assignment.partition("=")
        if not equals or not key.strip():
            raise UserError(f"--set {assignment}: write KEY=VALUE, as in --set training.rounds=20.")
        settings[key.strip()] = _parse(value, f"--set {assignment}")
    return settings


def from_settings(settings: Mapping[str, Any], origin: str = "--set") -> Layer:
    """A layer from dotted keys. Its paths are relative to the current folder."""
    values: Tree = {}
    for dotted, value in settings.items():
        *sections, key = dotted.split(".")
        node = values
        for section in sections:
            node[section] = dict(node[section]) if isinstance(node.get(section), Mapping) else {}
            node = node[section]
        node[key] = value
    return Layer(origin, anchor_paths(values, Path.cwd()))


def merge(layers: Sequence[Layer]) -> Tree:
    merged: Tree = {}
    for layer in layers:
        merged = _overlay(_with_room_for_site_keys(merged, layer.values), layer.values)
    return merged


def validate(schema: type[Model], values: Tree, layers: Sequence[Layer], under: Sequence[str] = ()) -> Model:
    """`values` as a `schema`, or one error that names each bad key and the layer that set it."""
    try:
        return schema.model_validate(values)
    except ValidationError as error:
        lines = []
        for problem in error.errors():
            path = [*under, *map(str, problem["loc"])]
            message = problem["msg"].removeprefix("Value error, ").removeprefix("Input ")
            if problem["type"] == "model_type":
                message = "should be a section of 'key: value' settings"
            if problem["type"] not in ("unknown_key", "missing") and not isinstance(problem["input"], dict):
                message += f", but is {str(problem['input'])[:60]!r}"
            if problem["type"] == "string_type" and isinstance(problem["input"], bool):
                message += ". Put it in quotes"
            lines.append(": ".join(filter(None, [origin_of(path, layers), ".".join(path), message])))
        raise UserError("\n".join(lines)) from None


def origin_of(path: Sequence[str], layers: Sequence[Layer]) -> str:
    """The last of the layers that say most about a key."""

    def depth(layer: Layer) -> int:
        node: Any = layer.values
        for found, key in enumerate(path):
            if not isinstance(node, Mapping) or key not in node:
                return found
            node = node[key]
        return len(path)

    deepest = max(reversed(layers), key=depth, default=None)
    return deepest.origin if deepest and depth(deepest) else ""


def _with_room_for_site_keys(below: Tree, above: Tree) -> Tree:
    """`south: south.csv` becomes `south: {path: south.csv}` where a later layer adds keys to that site."""
    given, added = (
        sites if isinstance(each, Mapping) and isinstance(sites := each.get("sites"), Mapping) else {}
        for each in (below.get("dataset"), above.get("dataset"))
    )
    plain = [name for name, path in given.items() if not isinstance(path, Mapping)]
    opened = {name: {"path": given[name]} for name in plain if isinstance(added.get(name), Mapping)}
    return below | {"dataset": below["dataset"] | {"sites": {**given, **opened}}} if opened else below


def _overlay(below: Tree, above: Mapping[str, Any]) -> Tree:
    renamed = any(
        key in below and key in above and str(below[key]).lower() != str(above[key]).lower()
        for key in ("name", "kind")
    )
    merged = {key: value for key, value in below.items() if not renamed or key in _OUTLAST_RENAMING}
    for key, value in above.items():
        if value is None:
            merged.pop(key, None)
        elif isinstance(value, Mapping) and value:
            merged[key] = _overlay(merged[key] if isinstance(merged.get(key), dict) else {}, value)
        else:
            merged[key] = value
    return merged


def _parse(content: bytes | str, origin: str) -> Any:
    try:
        values = yaml.load(content, _Loader)
        # Aliases let a small file stand for an endless one.
        if any(count > MAX_VALUES for count, _ in enumerate(_walk(values))):
            raise UserError(f"{origin} holds more than {MAX_VALUES:,} values.")
    except yaml.MarkedYAMLError as error:
        line = f", line {error.problem_mark.line + 1}" if error.problem_mark else ""
        hint = " Indent with spaces, not tabs." if "'\\t'" in str(error.problem) else ""
        if "another document" in str(error.problem):
            hint = " Remove that '---', or give two files."
        raise UserError(f"{origin}{line} is not valid YAML: {error.problem}.{hint}") from None
    except yaml.YAMLError:
        raise UserError(f"{origin} is not UTF-8 text. Save it as UTF-8.") from None
    except (ValueError, TypeError, RecursionError) as error:
        raise UserError(f"{origin} is not valid YAML: {error}.") from None
    return values


def _walk(node: Any) -> Iterator[Any]:
    yield node
    if isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _walk(child)


def anchor_paths(values: Tree, folder: Path) -> Tree:
    for section, key in PATH_KEYS:
        settings = values.get(section)
        if isinstance(settings, Mapping) and isinstance(settings.get(key), str | int | Path):
            path = (folder / Path(str(settings[key])).expanduser()).resolve()
            values[section] = {**settings, key: str(path)}
    return values
